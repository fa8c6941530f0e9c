#include "client/src/patience.h"

#include <algorithm>

namespace telemat::detail {
namespace {

constexpr std::chrono::milliseconds kShortestPause{10};
constexpr std::chrono::milliseconds kLongestPause{250};

bool pause_for(std::chrono::milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace

Status Patience::recover(const Status& cause, Lease& lease, const std::stop_token& stop) {
  const std::uint64_t before = std::exchange(arrived_bytes_, cargo_.arrived_bytes());
  // A call that stood for all the time allowed was waiting for a long job, and not failing.
  if (!trouble_start_ || arrived_bytes_ > before || Clock::now() - attempt_start_ >= limit_) {
    trouble_start_ = Clock::now();
    pause_ = {};
  }
  while (true) {
    if (!pause_for(std::max(pause_, retry_delay_of(cause).value_or(pause_)), stop)) {
      return error(reason::kCallCancelled, "the transfer was cancelled");
    }
    pause_ = std::clamp(2 * pause_, kShortestPause, kLongestPause);
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(*trouble_start_ + limit_ - Clock::now());
    if (left.count() <= 0) return cause;
    const Status status = lease.renew_within(left, stop);
    attempt_start_ = Clock::now();
    if (absl::IsDeadlineExceeded(status)) return cause;
    if (!has_reason(status, reason::kNoConnection)) return status;
  }
}

}  // namespace telemat::detail
