// Gets a job's answer even if its call breaks.
#pragma once

#include "client/src/courier.h"
#include "client/src/patience.h"

namespace telemat::detail {

bool writes_a_name(const Program& program);

/// Waits for `job`, which has been sent. If its connection breaks and it writes no name, it is sent
/// again, and the ids that it keeps tell whether the first one had been accepted.
Status await_lasting(JobCall& job, const Program& program, const Connection& connection,
                     Lease& lease, Patience patience, const std::stop_token& stop);

}  // namespace telemat::detail
