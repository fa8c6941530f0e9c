// Gets a job's answer even if its call breaks.
#pragma once

#include "client/src/courier.h"
#include "client/src/patience.h"

namespace telemat::detail {

/// The server runs a job again if its first run has failed, and that run may have given rows.
enum class JobRuns : std::uint8_t { kOne, kPerhapsMore };

bool writes_a_name(const Program& program);

/// Waits for `job`, which has been sent. If its connection breaks and it writes no name, it is sent
/// again, and the ids that it keeps tell whether the first one had been accepted and is sound.
StatusOr<JobRuns> await_lasting(JobCall& job, const Program& program, const Connection& connection,
                                Lease& lease, Patience patience, const std::stop_token& stop);

}  // namespace telemat::detail
