#include "wire/errors.h"

#include <google/protobuf/util/time_util.h>

namespace telemat::wire {

void encode(const Status& status, const std::string& instance, v1::Error& out) {
  // Metadata is limited to a few KiB, and the message travels in it twice.
  constexpr std::size_t kLongestMessage = 1500;
  const auto message = status.message();
  std::size_t length = std::min(message.size(), kLongestMessage);
  // Half a character would make the whole reply unreadable.
  while (length < message.size() && length > 0 && (message[length] & 0xc0) == 0x80) --length;
  out.set_code(static_cast<int>(status.code()));
  out.set_reason(reason_of(status));
  out.set_message(std::string(message.substr(0, length)));
  out.set_instance(instance);
  if (const auto delay = retry_delay_of(status)) {
    *out.mutable_retry_delay() =
        google::protobuf::util::TimeUtil::MillisecondsToDuration(delay->count());
  }
}

Status decode(const v1::Error& details) {
  using absl::StatusCode;
  const bool known =
      details.code() > 0 && details.code() <= static_cast<int>(StatusCode::kUnauthenticated);
  const auto& delay = details.retry_delay();
  const auto delay_ms = static_cast<int>(delay.seconds() * 1000 + delay.nanos() / 1'000'000);
  return make_error({known ? static_cast<StatusCode>(details.code()) : StatusCode::kUnknown,
                     details.reason().c_str(), delay_ms},
                    details.message());
}

}  // namespace telemat::wire
