// What a failure says about whether the server did as it was asked.
#pragma once

#include <string>

#include "core/error.h"

namespace telemat::detail {

/// Whether a call that ended so may have taken effect all the same.
bool leaves_doubt(const Status& failure);

/// Whether a Pipeline that ended so had answered every job that it accepted.
bool answered_all(const Status& ending);

/// Whether the same work might succeed with less of the server's memory in use.
bool lacks_room(const Status& failure);

enum class Change : std::uint8_t { kWrite, kDelete };

/// For a change to `name` that may have been made. `cause` lost its answer, and `retried` is what a
/// later try gave, if there was one.
Status outcome_unknown(Change change, const std::string& name, const Status& cause,
                       const Status& retried = OkStatus());

}  // namespace telemat::detail
