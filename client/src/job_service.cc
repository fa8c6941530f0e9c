#include "client/src/job_service.h"

#include <google/protobuf/util/time_util.h>

#include <random>

#include "absl/strings/str_format.h"
#include "client/src/outcome.h"
#include "client/src/retry.h"
#include "wire/jobs.h"
#include "wire/programs.h"

namespace telemat::detail {
namespace {

/// A long wait is many calls, so that each outage gets its own `resume_timeout`.
constexpr std::chrono::seconds kLongestWaitCall{10};

google::protobuf::Duration as_timeout(Duration time) {
  return google::protobuf::util::TimeUtil::NanosecondsToDuration(
      std::chrono::nanoseconds{std::max(time, {})}.count());
}

/// It also makes sure of the connection, so that a request which cannot leave raises no doubt.
StatusOr<std::string> answering_instance(const Connection& connection) {
  v1::ListJobsRequest request;
  request.set_page_size(1);
  v1::ListJobsResponse response;
  RETURN_IF_ERROR(connection.call("JobService/ListJobs", request, response));
  return response.instance();
}

StatusOr<JobInfo> wait_once(const Connection& connection, const std::string& id, Duration timeout,
                            const CallOptions& options) {
  v1::WaitJobRequest request;
  request.set_id(id);
  *request.mutable_timeout() = as_timeout(timeout);
  v1::WaitJobResponse response;
  RETURN_IF_ERROR(call_patiently(connection, "JobService/WaitJob", request, response, options));
  return wire::decode(response.job());
}

}  // namespace

std::string random_job_id() {
  std::random_device source("/dev/urandom");
  return absl::StrFormat("%08x%08x%08x", source(), source(), source());
}

StatusOr<JobInfo> offer_job(const Connection& connection, const Program& program,
                            const std::string& id,
                            std::optional<std::chrono::milliseconds> timeout) {
  v1::SubmitJobRequest request;
  wire::encode(program, *request.mutable_program());
  request.set_id(id);
  if (timeout) *request.mutable_timeout() = as_timeout(later_by({}, *timeout) - Time{});
  ASSIGN_OR_RETURN(const std::string instance, answering_instance(connection));
  Status lost;
  for (Retry retry(connection);;) {
    v1::SubmitJobResponse response;
    Status status =
        connection.call("JobService/SubmitJob", request, response, {.until = retry.deadline()});
    if (status.ok()) return wire::decode(response.job());
    if (lost.ok() && !leaves_doubt(status)) return status;
    lost.Update(status);
    if (!retry.again(status)) break;
    // The id guards against a second run only for as long as one process has the record.
    std::string refuser;
    const StatusOr<JobInfo> known =
        wait_once(connection, id, {}, {.until = retry.deadline(), .refuser = &refuser});
    if (known.ok()) return known;
    if (!has_reason(known.status(), reason::kJobNotFound) || refuser != instance) break;
  }
  const auto& write = std::get<NameWrite>(program.outputs.front().destination);
  return in_context("job " + id, outcome_unknown(Change::kWrite, write.name, lost));
}

StatusOr<JobInfo> wait_for_job(const Connection& connection, const std::string& id,
                               std::optional<std::chrono::milliseconds> timeout) {
  const Time deadline = connection.deadline_from_now();
  const Time end = timeout ? later_by(Clock::now(), *timeout) : Time::max();
  while (true) {
    const Duration left = std::min<Duration>(end - Clock::now(), kLongestWaitCall);
    ASSIGN_OR_RETURN(JobInfo job, wait_once(connection, id, left, {.until = deadline}));
    if (job.ended() || Clock::now() >= end) return job;
  }
}

StatusOr<JobInfo> cancel_job(const Connection& connection, const std::string& id,
                             const std::string& tenant) {
  v1::CancelJobRequest request;
  request.set_id(id);
  request.set_tenant(tenant);
  v1::CancelJobResponse response;
  RETURN_IF_ERROR(call_patiently(connection, "JobService/CancelJob", request, response));
  return wire::decode(response.job());
}

StatusOr<std::vector<JobInfo>> list_jobs(const Connection& connection, bool all_tenants) {
  std::vector<JobInfo> jobs;
  v1::ListJobsRequest request;
  request.set_all_tenants(all_tenants);
  for (std::string instance;;) {
    v1::ListJobsResponse response;
    RETURN_IF_ERROR(call_patiently(connection, "JobService/ListJobs", request, response));
    if (std::exchange(instance, response.instance()) != response.instance() &&
        !request.page_token().empty()) {
      // The pages so far, and their token, were another process's.
      jobs.clear();
      request.clear_page_token();
      continue;
    }
    for (const v1::JobInfo& job : response.jobs()) jobs.push_back(wire::decode(job));
    if (response.next_page_token().empty()) return jobs;
    request.set_page_token(response.next_page_token());
  }
}

}  // namespace telemat::detail
