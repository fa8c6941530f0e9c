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
constexpr std::size_t kMostReleasesAtOnce = 8192;

}  // namespace

StatusOr<std::shared_ptr<Lease>> Lease::open(std::shared_ptr<const Connection> connection,
                                             std::chrono::milliseconds ttl,
                                             const std::stop_token& stop) {
  v1::OpenLeaseRequest request;
  *request.mutable_ttl() = google::protobuf::util::TimeUtil::MillisecondsToDuration(ttl.count());
  v1::OpenLeaseResponse response;
  RETURN_IF_ERROR(connection->call("TensorService/OpenLease", request, response, {stop}));
  return std::make_shared<Lease>(std::move(connection), response.lease(), ttl);
}

Lease::Lease(std::shared_ptr<const Connection> connection, std::string id,
             std::chrono::milliseconds ttl)
    : connection_(std::move(connection)),
      id_(std::move(id)),
      ttl_(ttl),
      keeper_([this](const std::stop_token& stop) { keep(stop); }) {}

Lease::~Lease() {
  keeper_.request_stop();
  keeper_.join();
  if (gone_) return;
  v1::CloseLeaseRequest request;
  request.set_lease(id_);
  v1::CloseLeaseResponse response;
  // If this fails, the lease lapses.
  connection_->call("TensorService/CloseLease", request, response, {{}, kCloseDeadline})
      .IgnoreError();
}

void Lease::release(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  if (gone_) return;
  unconfirmed_.insert(id);
  if (!gathering_) released_.notify_one();
}

std::vector<LeasedId> Lease::releases() {
  const std::scoped_lock lock(mutex_);
  std::vector<LeasedId> ids;
  for (const std::uint64_t id : unconfirmed_) {
    if (ids.size() == kMostReleasesAtOnce) break;
    ids.push_back({id_, id});
  }
  return ids;
}

void Lease::confirm(const std::vector<LeasedId>& released) {
  const std::scoped_lock lock(mutex_);
  for (const LeasedId& id : released) unconfirmed_.erase(id.id);
}

Status Lease::renew(const std::stop_token& stop) {
  const std::vector<LeasedId> released = releases();
  v1::RenewLeaseRequest request;
  request.set_lease(id_);
  for (const LeasedId& id : released) request.add_release(id.id);
  v1::RenewLeaseResponse response;
  Status status = connection_->call("TensorService/RenewLease", request, response, {stop, ttl_});
  if (status.ok()) confirm(released);
  if (has_reason(status, reason::kLeaseGone)) gone_ = true;
  return status;
}

void Lease::keep(const std::stop_token& stop) {
  const auto never = [] { return false; };
  bool failed = false;
  while (!gone_) {
    std::unique_lock lock(mutex_);
    if (failed) {
      released_.wait_for(lock, stop, kRetryDelay, never);
    } else if (released_.wait_for(lock, stop, ttl_ / 4, [&] { return !unconfirmed_.empty(); })) {
      const auto due = unconfirmed_;
      gathering_ = true;
      released_.wait_for(lock, stop, kReleaseDelay, never);
      gathering_ = false;
      // The jobs that carried them have renewed the lease too, and a call would slow the next.
      const auto is_left = [&](std::uint64_t id) { return unconfirmed_.contains(id); };
      if (std::ranges::none_of(due, is_left)) continue;
    }
    lock.unlock();
    if (stop.stop_requested()) return;
    failed = !renew(stop).ok();
  }
}

}  // namespace telemat::detail
