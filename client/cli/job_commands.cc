#include "client/cli/job_commands.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

nlohmann::ordered_json job_json(const JobInfo& job) {
  nlohmann::ordered_json json{
      {"id", job.id},
      {"tenant", job.tenant},
      {"state", std::string(name_of(job.state))},
      {"priority", job.priority},
      {"summary", job.summary},
      {"create_time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(job.create_time),
                                       absl::UTCTimeZone())},
      {"elapsed_seconds", job.elapsed_seconds}};
  if (job.error) {
    json["error"] = {{"code", static_cast<int>(job.error->code())},
                     {"reason", job.error->reason()},
                     {"message", job.error->message()}};
  }
  return json;
}

std::string outcome_of(const JobInfo& job) {
  const std::string subject = "job " + quote(job.id);
  const std::string why = job.error ? job.error->message() : "";
  if (job.state == JobState::kFailed) return subject + " failed: " + why;
  if (job.state == JobState::kCancelled) {
    // The server's words say who cancelled it.
    return why.starts_with(subject) ? why : subject + " was cancelled";
  }
  return subject + (job.ended() ? " " : " is still ") + std::string(name_of(job.state));
}

}  // namespace

void show_jobs(const Client& client, bool all_tenants, bool json) {
  const std::vector<JobInfo> jobs = client.jobs({.all_tenants = all_tenants});
  if (json) {
    auto all = nlohmann::ordered_json::array();
    for (const JobInfo& job : jobs) all.push_back(job_json(job));
    std::cout << all.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) << '\n';
    return;
  }
  for (const JobInfo& job : jobs) {
    std::cout << absl::StrFormat("%s\t%s\t%s\t%d\t%.3f s\t%s", job.id, job.tenant,
                                 std::string(name_of(job.state)), job.priority, job.elapsed_seconds,
                                 job.summary)
              << (job.state == JobState::kFailed && job.error ? "\t" + job.error->reason() : "")
              << '\n';
  }
}

void cancel_job(const Client& client, const std::string& id, const std::string& tenant) {
  const JobInfo job = client.cancel_job(id, tenant);
  if (job.state != JobState::kCancelled) throw std::runtime_error("too late: " + outcome_of(job));
}

void wait_for_job(const Client& client, const std::string& id,
                  std::optional<std::chrono::milliseconds> timeout) {
  const JobInfo job = client.wait_job(id, timeout);
  if (job.state != JobState::kSucceeded) throw std::runtime_error(outcome_of(job));
}

}  // namespace telemat::cli
