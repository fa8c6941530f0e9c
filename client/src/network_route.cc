#include "client/src/network_route.h"

#include <algorithm>

#include "client/src/lane.h"

namespace telemat::detail {
namespace {

/// From this size on, a connection's two directions are worth a thread each.
constexpr std::uint64_t kDuplexBytes = std::uint64_t{16} << 20;

std::size_t lanes_for(std::uint64_t size_bytes, std::size_t most) {
  return std::clamp<std::size_t>(size_bytes / kShortestStripeBytes, 1, most);
}

}  // namespace

void Convoy::fail(const Status& status) {
  {
    const std::scoped_lock lock(mutex_);
    failure_.Update(status);
  }
  failed_ = true;
  wind_down();
}

void Convoy::note_failure(const Stream& stream, Lease& lease) {
  const Status status = stream.status();
  const bool misrouted =
      has_reason(status, reason::kLeaseGone) && stream.refuser() != lease.instance();
  if (!misrouted && !has_reason(status, reason::kNoConnection) &&
      !has_reason(status, reason::kBusy)) {
    return fail(status);
  }
  const std::scoped_lock lock(mutex_);
  if (misrouted) {
    setback_ = {status, &lease};
  } else {
    setback_.cause.Update(status);
  }
}

StatusOr<Setback> Convoy::outcome() {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(failure_);
  return setback_;
}

StatusOr<Setback> carry_over_network(Cargo& cargo, const Connection& connection, Crew& crew,
                                     bool sparing, const std::stop_token& stop) {
  const std::vector<Link*> links = connection.links();
  const std::size_t most = sparing ? 1 : links.size();
  const Progress progress = cargo.progress();
  const std::uint64_t to_send = progress.total_send_bytes - progress.sent_bytes;
  const std::uint64_t to_receive = progress.total_receive_bytes - progress.received_bytes;
  Convoy convoy(cargo, connection);
  convoy.senders = cargo.uploads_whole() ? 0 : lanes_for(to_send, most);
  convoy.receivers = cargo.downloads().empty() ? 0 : lanes_for(to_receive, most);
  convoy.downloads_wait = sparing;
  static const std::size_t cores = std::thread::hardware_concurrency();
  const bool duplex = !sparing && std::min(to_send, to_receive) >= kDuplexBytes &&
                      cores >= convoy.senders + convoy.receivers;
  const std::size_t first_receiver = duplex ? convoy.senders : 0;

  const std::stop_callback on_stop(
      stop, [&] { convoy.fail(error(reason::kCallCancelled, "the transfer was cancelled")); });
  const std::size_t lanes = std::max(convoy.senders, first_receiver + convoy.receivers);
  RETURN_IF_ERROR(crew.run(lanes, {}, [&](std::size_t index, const std::stop_token& /*stop*/) {
    const bool receives = index >= first_receiver && index < first_receiver + convoy.receivers;
    Link& link = *links[receives ? index - first_receiver : index];
    Lane(convoy, link, index < convoy.senders, receives).run();
    return OkStatus();
  }));
  return convoy.outcome();
}

}  // namespace telemat::detail
