#include "wire/jobs.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "wire/errors.h"

namespace telemat::wire {

void encode(const JobInfo& info, v1::JobInfo& out) {
  out.set_id(info.id);
  out.set_tenant(info.tenant);
  out.set_state(static_cast<v1::JobState>(info.state));
  out.set_priority(info.priority);
  out.set_summary(info.summary);
  *out.mutable_create_time() = google::protobuf::util::TimeUtil::MicrosecondsToTimestamp(
      info.create_time.time_since_epoch() / std::chrono::microseconds{1});
  out.set_elapsed_seconds(info.elapsed_seconds);
  if (!info.error) return;
  const Reason why{static_cast<absl::StatusCode>(info.error->code()), info.error->reason().c_str()};
  encode(make_error(why, info.error->message()), "", *out.mutable_error());
}

JobInfo decode(const v1::JobInfo& info) {
  // The clock's range is under 300 years.
  const std::chrono::seconds whole{
      std::clamp<std::int64_t>(info.create_time().seconds(), 0, std::int64_t{1} << 33)};
  const std::chrono::nanoseconds part{info.create_time().nanos()};
  std::optional<Error> failure;
  if (const v1::Error& why = info.error(); info.has_error()) {
    failure.emplace(static_cast<ErrorCode>(why.code()), why.reason(), why.message());
  }
  return {.id = info.id(),
          .tenant = info.tenant(),
          .state = static_cast<JobState>(info.state()),
          .priority = info.priority(),
          .summary = info.summary(),
          .create_time = std::chrono::system_clock::time_point{whole + part},
          .elapsed_seconds = info.elapsed_seconds(),
          .error = std::move(failure)};
}

StatusOr<Duration> decode_timeout(const google::protobuf::Duration& timeout) {
  if (timeout.seconds() < 0 || timeout.nanos() < 0 || timeout.nanos() >= 1'000'000'000) {
    return error(reason::kBadRequest, "a timeout must be 0 or more, with under a second in its ",
                 "nanos, and this has ", timeout.seconds(), " s and ", timeout.nanos(), " ns");
  }
  constexpr std::chrono::seconds kLongest = std::chrono::years{10};
  return Duration{std::min(std::chrono::seconds{timeout.seconds()}, kLongest) +
                  std::chrono::nanoseconds{timeout.nanos()}};
}

}  // namespace telemat::wire
