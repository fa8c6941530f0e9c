#include "server/local/connection.h"

#include <algorithm>

#include "wire/programs.h"

namespace telemat::local {
namespace {

constexpr Duration kHelloTime = std::chrono::seconds{3};
/// Requests that have started and whose replies are not yet sent.
constexpr std::size_t kMostOpen = 256;
constexpr std::size_t kMostHeld = 768;
/// Each keeps a descriptor open until a worker has mapped it.
constexpr std::size_t kMostAttaches = 4;
constexpr int kPacketsPerTurn = 16;

Status parse_request(const Packet& packet, v1::LocalRequest& request) {
  if (packet.too_long) {
    return error(reason::kBadRequest, "a packet may have at most ", kLargestPacketBytes, " bytes");
  }
  if (request.ParseFromArray(packet.bytes.data(), static_cast<int>(packet.size_bytes))) {
    return OkStatus();
  }
  return error(reason::kBadRequest, "the packet is not a valid LocalRequest");
}

}  // namespace

Connection::Connection(Engine& engine, Mapper& mapper, Ration& seats, std::uint64_t client,
                       Descriptor socket, std::function<void()> wake)
    : timeout_(engine.limits().transfer_timeout),
      hello_deadline_(Clock::now() + kHelloTime),
      replies_(std::make_shared<Replies>(std::move(socket), engine.instance(), std::move(wake))),
      actions_(engine, mapper, seats, client, replies_) {}

std::optional<Connection::Wants> Connection::serve() {
  const Time now = Clock::now();
  if (!replies_->flush() || dismiss_if_revoked()) return std::nullopt;
  start_held();
  if (now >= patience_for_held()) {
    const Status busy = error(reason::kBusy, "none of this connection's ", kMostOpen,
                              " open requests was answered for ", to_seconds(timeout_),
                              " s (--transfer-timeout); send fewer at once");
    for (const auto& request : std::exchange(held_, {})) replies_->answer(request.tag(), busy);
  }

  for (int count = 0; count < kPacketsPerTurn && may_read(); ++count) {
    Packet packet;
    const Passage passage = receive_packet(socket(), packet);
    if (passage == Passage::kLater) break;
    if (passage == Passage::kClosed || dismiss_if_revoked() || !take(packet)) return std::nullopt;
    start_held();
  }

  if (!actions_.greeted() && now >= hello_deadline_) {
    dismiss(error(reason::kBadRequest, "no hello came within ", to_seconds(kHelloTime), " s"));
    return std::nullopt;
  }
  Wants wants{.read = may_read(),
              .deadline = actions_.greeted() ? patience_for_held() : hello_deadline_};
  if (const Time stalled = replies_->stalled_since(); stalled != Time::max()) {
    if (now > stalled + timeout_) return std::nullopt;
    wants.write = true;
    wants.deadline = std::min(wants.deadline, stalled + timeout_);
  }
  return wants;
}

/// While no more can be held nothing is read, and a cancel must not wait behind that for ever.
Time Connection::patience_for_held() const {
  return held_.size() == kMostHeld ? held_since_ + timeout_ : Time::max();
}

bool Connection::dismiss_if_revoked() {
  if (!actions_.revoked()) return false;
  dismiss(token_revoked());
  return true;
}

bool Connection::may_read() {
  return held_.size() < kMostHeld && replies_->check_or_watch([](const Replies::Load& load) {
    return load.unsent < kMostOpen && load.attaches < kMostAttaches;
  });
}

bool Connection::take(Packet& packet) {
  v1::LocalRequest request;
  Status sound = parse_request(packet, request);
  if (sound.ok() && !replies_->expect(request)) {
    sound = error(reason::kBadRequest, "two unanswered requests have the tag ", request.tag());
  }
  if (!sound.ok()) {
    // The client could not tell which request a reply was for, so the connection cannot go on.
    dismiss(sound);
    return false;
  }
  const std::uint64_t tag = request.tag();
  if (const Status status = admit(request, packet); !status.ok()) {
    packet.descriptors.clear();
    replies_->answer(tag, status);
  }
  return actions_.greeted();
}

Status Connection::admit(v1::LocalRequest& request, Packet& packet) {
  RETURN_IF_ERROR(wire::check_known(request));
  if (!request.has_attach() && (!packet.descriptors.empty() || packet.lost_descriptors)) {
    return error(reason::kBadDescriptor, "only an attach takes a descriptor; send none with this");
  }
  if (request.has_hello()) return actions_.hello(request.tag(), request.hello());
  if (!actions_.greeted()) return error(reason::kBadRequest, "the first request must be a hello");
  if (request.has_attach()) return actions_.attach(request.tag(), request.attach(), packet);
  // Only a copy's first cancel jumps the queue, so that their number is bounded.
  if (request.has_cancel() && !replies_->cancelled(request.cancel().tag())) return cancel(request);
  if (held_.empty()) held_since_ = Clock::now();
  held_.push_back(std::move(request));
  return OkStatus();
}

Status Connection::cancel(const v1::LocalRequest& request) {
  const std::uint64_t copy = request.cancel().tag();
  const auto found = std::ranges::find_if(held_, [&](const v1::LocalRequest& held) {
    return held.tag() == copy && (held.has_upload() || held.has_download());
  });
  if (found != held_.end()) {
    held_.erase(found);
    replies_->answer(copy, error(reason::kCallCancelled, "the copy was cancelled"));
  }
  return start(request);
}

void Connection::start_held() {
  const auto has_room = [&](const Replies::Load& load) {
    return load.unanswered + load.unsent < kMostOpen + held_.size();
  };
  while (!held_.empty() && replies_->check_or_watch(has_room)) {
    const v1::LocalRequest request = std::move(held_.front());
    held_.pop_front();
    if (!held_.empty()) held_since_ = Clock::now();
    if (const Status status = start(request); !status.ok()) replies_->answer(request.tag(), status);
  }
}

Status Connection::start(const v1::LocalRequest& request) {
  if (request.has_upload()) return actions_.upload(request.tag(), request.upload());
  if (request.has_download()) return actions_.download(request.tag(), request.download());
  if (request.has_detach()) return actions_.detach(request.tag(), request.detach());
  if (request.has_cancel()) return actions_.cancel(request.tag(), request.cancel());
  return error(reason::kBadRequest, "the request has no action");
}

}  // namespace telemat::local
