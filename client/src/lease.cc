#include "client/src/lease.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "telemat/v1/tensor_service.pb.h"

namespace telemat::detail {
namespace {

using namespace std::chrono_literals;

/// Gives the next job a chance to carry a release, and lets releases gather.
constexpr auto kReleaseDelay = 10ms;
constexpr auto kRetryDelay = 250ms;
constexpr auto kCloseDeadline = 1s;
constexpr auto kClosePause = 10ms;
/// With the retired ids that a job adds, this is well under the 65,536 that a server takes.
constexpr std::size_t kMostReleasesAtOnce = 8192;

}  // namespace

StatusOr<std::shared_ptr<Lease>> Lease::open(std::shared_ptr<const Connection> connection,
                                             std::chrono::milliseconds ttl,
                                             const std::stop_token& stop) {
  v1::OpenLeaseRequest request;
  *request.mutable_ttl() = google::protobuf::util::TimeUtil::MillisecondsToDuration(ttl.count());
  v1::OpenLeaseResponse response;
  RETURN_IF_ERROR(connection->call("TensorService/OpenLease", request, response, {stop}));
  std::optional<LocalAccess> local;
  if (response.has_local()) {
    local = {response.local().directory(), response.local().ticket(), response.local().proof()};
  }
  return std::make_shared<Lease>(std::move(connection), response.lease(), ttl, response.instance(),
                                 std::move(local));
}

Lease::Lease(std::shared_ptr<const Connection> connection, std::string id,
             std::chrono::milliseconds ttl, std::string instance, std::optional<LocalAccess> local)
    : connection_(std::move(connection)),
      id_(std::move(id)),
      ttl_(ttl),
      instance_(std::move(instance)),
      local_(std::move(local)),
      keeper_([this](const std::stop_token& stop) { keep(stop); }) {}

Lease::~Lease() {
  keeper_.request_stop();
  keeper_.join();
  close();
}

void Lease::close() {
  if (Fate open = Fate::kOpen; !fate_.compare_exchange_strong(open, Fate::kClosed)) return;
  v1::CloseLeaseRequest request;
  request.set_lease(id_);
  v1::CloseLeaseResponse response;
  // For a moment after a connection breaks, calls still go to it. Once a new one has failed too,
  // the server is gone, or else the lease lapses.
  const CallOptions options{.until = Clock::now() + kCloseDeadline};
  while (has_reason(connection_->call("TensorService/CloseLease", request, response, options),
                    reason::kNoConnection) &&
         connection_->control()->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE &&
         Clock::now() < options.until) {
    std::this_thread::sleep_for(kClosePause);
  }
}

std::string Lease::fate() const {
  if (fate_ == Fate::kClosed) return "the client was closed";
  if (fate_ == Fate::kRestarted) return "the server restarted, and only durable names outlast that";
  return absl::StrCat("its lease lapsed, since the server heard nothing from this client for ",
                      to_seconds(ttl_), " s (ClientOptions::lease_ttl)");
}

std::shared_ptr<LocalLink> Lease::local_link() {
  if (!local_ || gone()) return nullptr;
  std::call_once(local_tried_, [&] { local_link_ = LocalLink::connect(instance_, *local_); });
  return local_link_ != nullptr && local_link_->usable() ? local_link_ : nullptr;
}

void Lease::release(std::uint64_t id, std::size_t size_bytes) {
  const std::scoped_lock lock(mutex_);
  if (gone()) return;
  unconfirmed_.emplace(id, size_bytes);
  if (!gathering_) released_.notify_one();
}

std::vector<LeasedId> Lease::releases() {
  const std::scoped_lock lock(mutex_);
  std::vector<LeasedId> ids;
  for (const auto& [id, size_bytes] : unconfirmed_) {
    if (ids.size() == kMostReleasesAtOnce) break;
    ids.push_back({id_, id});
  }
  return ids;
}

void Lease::confirm(const std::vector<LeasedId>& released) {
  const std::scoped_lock lock(mutex_);
  for (const LeasedId& id : released) unconfirmed_.erase(id.id);
}

std::optional<std::size_t> Lease::releasing_bytes() {
  const std::scoped_lock lock(mutex_);
  if (unconfirmed_.empty()) return std::nullopt;
  std::size_t total = 0;
  for (const auto& [id, size_bytes] : unconfirmed_) total += size_bytes;
  return total;
}

Status Lease::renew_with(CallOptions options) {
  std::string refuser;
  options.refuser = &refuser;
  const std::vector<LeasedId> released = releases();
  v1::RenewLeaseRequest request;
  request.set_lease(id_);
  for (const LeasedId& id : released) request.add_release(id.id);
  v1::RenewLeaseResponse response;
  Status status = connection_->call("TensorService/RenewLease", request, response, options);
  if (status.ok()) confirm(released);
  if (Fate open = Fate::kOpen; has_reason(status, reason::kLeaseGone)) {
    fate_.compare_exchange_strong(open, refuser == instance_ ? Fate::kLapsed : Fate::kRestarted);
  }
  return status;
}

void Lease::keep(const std::stop_token& stop) {
  const auto never = [] { return false; };
  Status renewed;
  Time renew_at = Clock::now() + ttl_ / 4;
  while (!gone()) {
    std::unique_lock lock(mutex_);
    if (absl::IsUnauthenticated(renewed)) {
      released_.wait_until(lock, stop, renew_at, never);
    } else if (!renewed.ok()) {
      released_.wait_for(lock, stop, kRetryDelay, never);
    } else if (released_.wait_until(lock, stop, renew_at, [&] { return !unconfirmed_.empty(); })) {
      const auto due = unconfirmed_;
      gathering_ = true;
      released_.wait_for(lock, stop, kReleaseDelay, never);
      gathering_ = false;
      // A call would slow the next job. But those that took the releases may lie unread in their
      // stream, so they do not count as renewals.
      const auto is_left = [&](const auto& entry) { return unconfirmed_.contains(entry.first); };
      if (std::ranges::none_of(due, is_left) && Clock::now() < renew_at) continue;
    }
    lock.unlock();
    if (stop.stop_requested()) return;
    renew_at = Clock::now() + ttl_ / 4;
    renewed = renew(stop);
  }
}

}  // namespace telemat::detail
