#include "client/src/patience.h"

#include <algorithm>

#include "client/src/retry.h"

namespace telemat::detail {

Status Patience::recover(const Status& cause, Lease& lease, const std::stop_token& stop) {
  const std::uint64_t before = std::exchange(arrived_bytes_, cargo_.arrived_bytes());
  // A call that stood for all the time allowed was waiting for a long job, and not failing.
  if (!trouble_start_ || arrived_bytes_ > before || Clock::now() - attempt_start_ >= limit_) {
    trouble_start_ = Clock::now();
    pause_ = {};
  }
  const Time end = later_by(*trouble_start_, limit_);
  while (true) {
    const Duration pause =
        std::max<Duration>(pause_, retry_delay_of(cause).value_or(std::chrono::milliseconds{}));
    pause_ = longer_pause(pause_);
    if (!pause_until(Clock::now() + pause, stop) ||
        !lease.connection().await_connection(end, stop)) {
      if (!stop.stop_requested()) return as_final(cause);
      return error(reason::kCallCancelled, "the transfer was cancelled");
    }
    const Status status = lease.renew_by(end, stop);
    attempt_start_ = Clock::now();
    if (absl::IsDeadlineExceeded(status)) return as_final(cause);
    if (!has_reason(status, reason::kNoConnection)) return status;
  }
}

}  // namespace telemat::detail
