// `telemat jobs`, `cancel` and `wait`.
#pragma once

#include "telemat/client.h"

namespace telemat::cli {

void show_jobs(const Client& client, bool all_tenants, bool json);

/// Throws unless the job ends as cancelled.
void cancel_job(const Client& client, const std::string& id, const std::string& tenant);

/// Throws unless the job has succeeded within `timeout`.
void wait_for_job(const Client& client, const std::string& id,
                  std::optional<std::chrono::milliseconds> timeout);

}  // namespace telemat::cli
