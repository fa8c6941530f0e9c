#include "client/src/retry.h"

#include <algorithm>
#include <condition_variable>

#include "absl/strings/cord.h"

namespace telemat::detail {
namespace {

constexpr const char* kFinalKey = "telemat/final";
constexpr std::chrono::milliseconds kShortestPause{10};
constexpr std::chrono::milliseconds kLongestPause{250};

}  // namespace

Status as_final(Status failure) {
  failure.SetPayload(kFinalKey, absl::Cord("1"));
  return failure;
}

bool is_worth_retrying(const Status& failure) {
  return absl::IsUnavailable(failure) && !failure.GetPayload(kFinalKey);
}

Duration longer_pause(Duration pause) {
  return std::clamp<Duration>(2 * pause, kShortestPause, kLongestPause);
}

bool pause_until(Time until, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, until, [] { return false; });
  return !stop.stop_requested();
}

void Retry::take_over(Time deadline, Time failed) {
  deadline_ = deadline;
  trouble_start_ = failed;
}

bool Retry::again(Status& failure, const std::stop_token& stop) {
  if (!is_worth_retrying(failure)) return false;
  if (!connection_.reached()) {
    connection_.reconnect_soon();
    return false;
  }
  const Time now = Clock::now();
  if (!trouble_start_) trouble_start_ = now;
  const Time end = std::min(later_by(*trouble_start_, connection_.resume_timeout()), deadline_);
  // The delay is the wish of the process that answered, and does not bind its successor.
  if (const auto delay = retry_delay_of(failure)) {
    connection_.await_disconnection(std::min(now + *delay, end), stop);
  }
  if (pause_until(std::min(now + pause_, end), stop) && connection_.await_connection(end, stop)) {
    pause_ = longer_pause(pause_);
    return true;
  }
  failure = stop.stop_requested() ? error(reason::kCallCancelled, "the call was cancelled")
                                  : as_final(failure);
  return false;
}

Status call_patiently(const Connection& connection, const char* method,
                      const Connection::Message& request, Connection::Message& response,
                      CallOptions options) {
  const Time until = options.until;
  for (Retry retry(connection);;) {
    options.until = std::min(until, retry.deadline());
    Status status = connection.call(method, request, response, options);
    if (status.ok() || !retry.again(status, options.stop)) return status;
  }
}

}  // namespace telemat::detail
