#include "client/src/local_link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "telemat/v1/local.pb.h"
#include "wire/errors.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kLargestPacket = 4096;
/// The server takes 256 unanswered requests. The rest are for those that it answers promptly.
constexpr std::size_t kMostLocalCopies = 224;
constexpr std::chrono::seconds kHelloPatience{2};
/// For room in the socket, which only a server that hangs lets fill.
constexpr timeval kSendPatience{2, 0};
/// Registering many gigabytes with a GPU takes seconds.
constexpr std::chrono::seconds kRegionPatience{30};

/// The socket's name as sun_path holds it, or nothing if the server's words make no good one.
std::string local_socket_name(const std::string& instance, const std::string& directory) {
  if (instance.empty() || instance.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return {};
  }
  const std::string name = "telemat-" + instance;
  if (directory.empty()) return '\0' + name;
  if (directory[0] != '/' || directory.find('\0') != std::string::npos) return {};
  return directory + '/' + name + '\0';
}

/// Gives errno, or 0.
int send_packet(int socket, std::string packet, int descriptor) {
  iovec part{packet.data(), packet.size()};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (descriptor >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof(int));
  }
  while (sendmsg(socket, &message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

int poll_timeout_ms(Time until) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 3'600'000));
}

}  // namespace

std::shared_ptr<LocalLink> LocalLink::connect(const std::string& instance,
                                              const LocalAccess& access) {
  const std::string name = local_socket_name(instance, access.directory);
  sockaddr_un address{};
  if (name.empty() || name.size() > sizeof(address.sun_path) || access.proof.empty())
    return nullptr;
  address.sun_family = AF_UNIX;
  std::ranges::copy(name, std::begin(address.sun_path));
  // A blocking connect would wait for as long as the listener's backlog is full.
  auto link =
      std::make_shared<LocalLink>(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                  eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (link->socket_ < 0 || link->bell_ < 0 ||
      ::connect(link->socket_, reinterpret_cast<const sockaddr*>(&address),
                offsetof(sockaddr_un, sun_path) + name.size()) != 0 ||
      fcntl(link->socket_, F_SETFL, 0) != 0 ||
      setsockopt(link->socket_, SOL_SOCKET, SO_SNDTIMEO, &kSendPatience, sizeof(timeval)) != 0) {
    return nullptr;
  }
  v1::LocalRequest request;
  request.mutable_hello()->set_ticket(access.ticket);
  const std::optional<Reply> reply = link->ask(request, -1, kHelloPatience);
  return reply && reply->proof == access.proof ? link : nullptr;
}

LocalLink::~LocalLink() {
  if (socket_ >= 0) close(socket_);
  if (bell_ >= 0) close(bell_);
}

std::optional<std::uint64_t> LocalLink::attach(int descriptor, std::size_t size_bytes) {
  v1::LocalRequest request;
  request.mutable_attach()->set_size_bytes(size_bytes);
  const std::optional<Reply> reply = ask(request, descriptor, kRegionPatience);
  return reply ? std::optional(reply->region) : std::nullopt;
}

void LocalLink::detach(std::uint64_t region) {
  v1::LocalRequest request;
  request.mutable_detach()->set_region(region);
  ask(request, -1, kRegionPatience);
}

std::optional<LocalLink::Reply> LocalLink::ask(v1::LocalRequest& request, int descriptor,
                                               Duration patience) {
  if (!usable()) return std::nullopt;
  Mailbox mailbox(*this);
  mailbox.send(request, descriptor);
  std::optional<Reply> reply = mailbox.receive(Clock::now() + patience, {});
  if (!reply) unresponsive_ = true;
  return reply && reply->status.ok() ? reply : std::nullopt;
}

bool LocalLink::reserve(std::size_t copies) {
  if (reserved_.fetch_add(copies) + copies <= kMostLocalCopies) return true;
  unreserve(copies);
  return false;
}

void LocalLink::hang_up() {
  unresponsive_ = true;
  shutdown(socket_, SHUT_WR);
}

void LocalLink::mark_broken() {
  {
    const std::scoped_lock lock(mutex_);
    broken_ = true;
  }
  changed_.notify_all();
}

bool LocalLink::read_packet(const Mailbox& own) {
  std::array<char, kLargestPacket> packet;
  const ssize_t size = recv(socket_, packet.data(), packet.size(), MSG_DONTWAIT);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  v1::LocalResponse response;
  if (size <= 0) {
    mark_broken();
  } else if (!response.ParseFromArray(packet.data(), static_cast<int>(size))) {
    hang_up();
  } else {
    post({response.tag(), response.has_error() ? wire::decode(response.error()) : OkStatus(),
          response.proof(), response.region(), response.complete()},
         own);
  }
  return true;
}

void LocalLink::post(Reply reply, const Mailbox& own) {
  const std::scoped_lock lock(mutex_);
  const auto entry = unanswered_.extract(reply.tag);
  if (entry.empty()) return;
  Mailbox& mailbox = *entry.mapped();
  mailbox.replies_.push_back(std::move(reply));
  mailbox.filled_ = true;
  if (&mailbox != &own) changed_.notify_all();
}

void LocalLink::read_for(const Mailbox& own, Time spin_until, Time until,
                         const std::stop_token& stop) {
  const std::stop_callback ring(stop, [&] { eventfd_write(bell_, 1); });
  while (!own.filled_ && !broken_ && !stop.stop_requested()) {
    if (read_packet(own)) continue;
    const Time now = Clock::now();
    if (now >= until) return;
    if (now < spin_until) continue;
    std::array<pollfd, 2> watched{{{socket_, POLLIN, 0}, {bell_, POLLIN, 0}}};
    poll(watched.data(), watched.size(), poll_timeout_ms(until));
    eventfd_t rings = 0;
    if (watched[1].revents != 0) eventfd_read(bell_, &rings);
  }
}

LocalLink::Mailbox::~Mailbox() {
  const std::scoped_lock lock(link_.mutex_);
  std::erase_if(link_.unanswered_, [&](const auto& entry) { return entry.second == this; });
}

std::uint64_t LocalLink::Mailbox::send(v1::LocalRequest& request, int descriptor) {
  {
    const std::scoped_lock lock(link_.mutex_);
    request.set_tag(link_.next_tag_++);
    link_.unanswered_.emplace(request.tag(), this);
  }
  const int failure = send_packet(link_.socket_, request.SerializeAsString(), descriptor);
  if (failure == ETOOMANYREFS) {
    link_.post({request.tag(), error(reason::kBusy, "too many descriptors are in flight")}, *this);
  } else if (failure != 0) {
    link_.hang_up();
  }
  return request.tag();
}

std::optional<LocalLink::Reply> LocalLink::Mailbox::receive(Time until,
                                                            const std::stop_token& stop) {
  const Time spin_until = Clock::now() + wire::polling_time();
  std::unique_lock lock(link_.mutex_, std::defer_lock);
  while (!filled_) {
    const Time now = Clock::now();
    if (link_.broken_ || stop.stop_requested() || now >= until) return std::nullopt;
    if (!link_.has_reader_ && !link_.has_reader_.exchange(true)) {
      link_.read_for(*this, spin_until, until, stop);
      lock.lock();
      link_.has_reader_ = false;
      lock.unlock();
      link_.changed_.notify_all();
    } else if (now >= spin_until) {
      lock.lock();
      link_.changed_.wait_until(lock, stop, std::min(until, now + std::chrono::hours{1}),
                                [&] { return filled_ || !link_.has_reader_ || link_.broken_; });
      lock.unlock();
    }
  }
  lock.lock();
  Reply reply = std::move(replies_.front());
  replies_.pop_front();
  filled_ = !replies_.empty();
  return reply;
}

}  // namespace telemat::detail
