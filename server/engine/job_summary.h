#pragma once

#include <string>

#include "server/engine/job_record.h"

namespace telemat {

/// Such as `matmul, add -> float32 [8, 64] as "w"`. It is short however long the program is, and
/// never shows a lease.
std::string summary_of(const JobRecord& job);
/// The same from what outlasts a job.
std::string summary_of(const Recipe& recipe, bool explain, const Destination& first_output);

}  // namespace telemat
