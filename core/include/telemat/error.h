#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace telemat {

/// gRPC's canonical codes, with their numbers.
enum class ErrorCode : std::uint8_t {
  kCancelled = 1,
  kUnknown,
  kInvalidArgument,
  kDeadlineExceeded,
  kNotFound,
  kAlreadyExists,
  kPermissionDenied,
  kResourceExhausted,
  kFailedPrecondition,
  kAborted,
  kOutOfRange,
  kUnimplemented,
  kInternal,
  kUnavailable,
  kDataLoss,
  kUnauthenticated,
};

/// What the client throws, whether it or the server found the fault.
class Error : public std::runtime_error {
 public:
  using Delay = std::optional<std::chrono::milliseconds>;

  Error(ErrorCode code, std::string reason, const std::string& message, Delay retry_delay = {})
      : std::runtime_error(message),
        code_(code),
        reason_(std::move(reason)),
        retry_delay_(retry_delay) {}

  ErrorCode code() const { return code_; }
  /// A stable word for programs to test, such as "SHAPE_MISMATCH".
  const std::string& reason() const { return reason_; }
  std::string message() const { return what(); }
  /// If set, the same request may succeed after this long.
  Delay retry_delay() const { return retry_delay_; }

 private:
  ErrorCode code_;
  std::string reason_;
  Delay retry_delay_;
};

}  // namespace telemat
