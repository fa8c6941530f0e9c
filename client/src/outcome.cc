#include "client/src/outcome.h"

#include "client/src/retry.h"

namespace telemat::detail {
namespace {

bool turned_away(const Status& failure) {
  return has_reason(failure, reason::kNoCredentials) ||
         has_reason(failure, reason::kBadCredentials);
}

}  // namespace

bool leaves_doubt(const Status& failure) {
  if (absl::IsUnavailable(failure)) return !has_reason(failure, reason::kStopping);
  // A call whose token is revoked is cut off, wherever it has got to.
  if (absl::IsUnauthenticated(failure)) return !turned_away(failure);
  return absl::IsDeadlineExceeded(failure) || absl::IsCancelled(failure) ||
         absl::IsUnknown(failure) || has_reason(failure, reason::kInternalError);
}

bool answered_all(const Status& ending) {
  return has_reason(ending, reason::kStopping) || has_reason(ending, reason::kBusy) ||
         turned_away(ending);
}

bool lacks_room(const Status& failure) {
  return has_reason(failure, reason::kOutOfMemory) || has_reason(failure, reason::kQuotaExceeded);
}

Status outcome_unknown(Change change, const std::string& name, const Status& cause,
                       const Status& retried) {
  const bool writes = change == Change::kWrite;
  std::string message = absl::StrCat(
      "the outcome is unknown: ", quote(name), " may or may not have been ",
      writes ? "written" : "deleted", ". Before you try again, see ",
      writes ? "that the job has ended (telemat jobs, Client::jobs) and " : "",
      "whether the name's generation has changed (telemat ls, Client::info). No answer came: ",
      cause.message());
  if (!retried.ok()) {
    absl::StrAppend(&message, ". A second try failed, perhaps because the first had succeeded: ",
                    retried.message());
  }
  Reason unknown = reason::kOutcomeUnknown;
  if (absl::IsDeadlineExceeded(cause) || absl::IsUnauthenticated(cause)) {
    unknown.code = cause.code();
  }
  return as_final(make_error(unknown, message));
}

}  // namespace telemat::detail
