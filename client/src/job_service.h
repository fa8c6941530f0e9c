// The calls of JobService.
#pragma once

#include "client/src/connection.h"

namespace telemat::detail {

std::string random_job_id();

/// `program` writes one name. Any error but OUTCOME_UNKNOWN means that the job was not accepted.
StatusOr<JobInfo> offer_job(const Connection& connection, const Program& program,
                            const std::string& id,
                            std::optional<std::chrono::milliseconds> timeout);

StatusOr<JobInfo> wait_for_job(const Connection& connection, const std::string& id,
                               std::optional<std::chrono::milliseconds> timeout);
StatusOr<JobInfo> cancel_job(const Connection& connection, const std::string& id,
                             const std::string& tenant);
StatusOr<std::vector<JobInfo>> list_jobs(const Connection& connection, bool all_tenants);

}  // namespace telemat::detail
