// Errors as absl::Status values that carry a stable reason. docs/protocol.md lists the reasons.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace telemat {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

struct Reason {
  absl::StatusCode code;
  const char* name;
  int retry_ms = 0;  ///< Nonzero if waiting may help.
};

namespace reason {
using enum absl::StatusCode;
inline constexpr Reason kBadRequest{kInvalidArgument, "BAD_REQUEST"};
inline constexpr Reason kUnknownField{kInvalidArgument, "UNKNOWN_FIELD"};
inline constexpr Reason kUnknownEnum{kInvalidArgument, "UNKNOWN_ENUM"};
inline constexpr Reason kBadShape{kInvalidArgument, "BAD_SHAPE"};
inline constexpr Reason kShapeMismatch{kInvalidArgument, "SHAPE_MISMATCH"};
inline constexpr Reason kSizeMismatch{kInvalidArgument, "SIZE_MISMATCH"};
inline constexpr Reason kBadAxis{kInvalidArgument, "BAD_AXIS"};
inline constexpr Reason kBadDType{kInvalidArgument, "BAD_DTYPE"};
inline constexpr Reason kBadValue{kInvalidArgument, "BAD_VALUE"};
inline constexpr Reason kBadName{kInvalidArgument, "BAD_NAME"};
inline constexpr Reason kBadDevice{kInvalidArgument, "BAD_DEVICE"};
inline constexpr Reason kEmptyReduction{kInvalidArgument, "EMPTY_REDUCTION"};
inline constexpr Reason kIndexOutOfRange{kInvalidArgument, "INDEX_OUT_OF_RANGE"};
inline constexpr Reason kIdInUse{kInvalidArgument, "ID_IN_USE"};
inline constexpr Reason kBadDescriptor{kInvalidArgument, "BAD_DESCRIPTOR"};
inline constexpr Reason kRegionNotFound{kNotFound, "REGION_NOT_FOUND"};
inline constexpr Reason kNameNotFound{kNotFound, "NAME_NOT_FOUND"};
inline constexpr Reason kIdNotFound{kNotFound, "ID_NOT_FOUND"};
inline constexpr Reason kJobNotFound{kNotFound, "JOB_NOT_FOUND"};
inline constexpr Reason kJobIdInUse{kAlreadyExists, "JOB_ID_IN_USE"};
inline constexpr Reason kNoCredentials{kUnauthenticated, "NO_CREDENTIALS"};
inline constexpr Reason kBadCredentials{kUnauthenticated, "BAD_CREDENTIALS"};
inline constexpr Reason kNotAdmin{kPermissionDenied, "NOT_ADMIN"};
inline constexpr Reason kQuotaExceeded{kResourceExhausted, "QUOTA_EXCEEDED"};
inline constexpr Reason kDiskFull{kResourceExhausted, "DISK_FULL"};
inline constexpr Reason kOutOfMemory{kResourceExhausted, "OUT_OF_MEMORY"};
inline constexpr Reason kResultTooLarge{kResourceExhausted, "RESULT_TOO_LARGE"};
inline constexpr Reason kLimitExceeded{kResourceExhausted, "LIMIT_EXCEEDED"};
inline constexpr Reason kBusy{kResourceExhausted, "BUSY", 100};
inline constexpr Reason kLeaseGone{kFailedPrecondition, "LEASE_GONE"};
inline constexpr Reason kGenerationMismatch{kFailedPrecondition, "GENERATION_MISMATCH"};
inline constexpr Reason kTypeMismatch{kFailedPrecondition, "TYPE_MISMATCH"};
inline constexpr Reason kUploadStalled{kFailedPrecondition, "UPLOAD_STALLED"};
inline constexpr Reason kNoDataDir{kFailedPrecondition, "NO_DATA_DIR"};
inline constexpr Reason kDamagedFile{kDataLoss, "DAMAGED_FILE"};
inline constexpr Reason kDiskError{kInternal, "DISK_ERROR"};
inline constexpr Reason kOutOfTime{kDeadlineExceeded, "DEADLINE_EXCEEDED"};
inline constexpr Reason kDeviceFault{kAborted, "DEVICE_FAULT"};
inline constexpr Reason kStopping{kUnavailable, "STOPPING", 1000};
inline constexpr Reason kNoConnection{kUnavailable, "NO_CONNECTION"};
inline constexpr Reason kOutcomeUnknown{kUnavailable, "OUTCOME_UNKNOWN"};
inline constexpr Reason kCallCancelled{kCancelled, "CANCELLED"};
inline constexpr Reason kInternalError{kInternal, "INTERNAL"};
}  // namespace reason

Status make_error(const Reason& reason, const std::string& message);

/// The message is the concatenation of `parts`.
template <class... Parts>
Status error(const Reason& reason, const Parts&... parts) {
  return make_error(reason, absl::StrCat(parts...));
}

/// The same error with `context` and a colon before its message.
Status in_context(const std::string& context, const Status& status);

/// The reason's name; for a status made elsewhere, the name of its code.
std::string reason_of(const Status& status);
bool has_reason(const Status& status, const Reason& reason);
std::optional<std::chrono::milliseconds> retry_delay_of(const Status& status);

/// A client's text in quotes, escaped and cut short, so that it is safe in a message or a log.
std::string quote(std::string_view text);

/// Such as "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace telemat

#define TELEMAT_JOIN_(a, b) a##b
#define TELEMAT_JOIN(a, b) TELEMAT_JOIN_(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TELEMAT_CHECK_(leave, expression) \
  if (::absl::Status checked = (expression); !checked.ok()) leave checked
#define TELEMAT_ASSIGN_(leave, holder, target, expression) \
  auto holder = (expression);                              \
  if (!holder.ok()) leave holder.status();                 \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define RETURN_IF_ERROR(expression) TELEMAT_CHECK_(return, expression)
#define ASSIGN_OR_RETURN(target, expression) \
  TELEMAT_ASSIGN_(return, TELEMAT_JOIN(result_, __LINE__), target, expression)
