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

/// Half the least time for which a server remembers a job's id.
constexpr std::chrono::minutes kLongestTrustInId{5};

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

StatusOr<JobInfo> look_up_job(const Connection& connection, const std::string& id,
                              const CallOptions& options) {
  v1::WaitJobRequest request;
  request.set_id(id);
  *request.mutable_timeout() = as_timeout({});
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
  // The steady clock stands still while this machine is suspended.
  const auto first_offer = std::chrono::system_clock::now();
  Status lost;
  Status refusal;
  for (Retry retry(connection);;) {
    v1::SubmitJobResponse response;
    Status status =
        connection.call("JobService/SubmitJob", request, response, {.until = retry.deadline()});
    if (status.ok()) return wire::decode(response.job());
    if (lost.ok() && !leaves_doubt(status)) return status;
    lost.Update(status);
    if (!absl::IsUnavailable(status) && !leaves_doubt(status)) refusal = status;
    if (!retry.again(status)) break;
    // The id guards against a second run only for as long as one process has the record.
    std::string refuser;
    const StatusOr<JobInfo> known =
        look_up_job(connection, id, {.until = retry.deadline(), .refuser = &refuser});
    if (known.ok()) return known;
    if (!has_reason(known.status(), reason::kJobNotFound) || refuser != instance) break;
    if (std::chrono::system_clock::now() - first_offer > kLongestTrustInId) break;
  }
  const auto& write = std::get<NameWrite>(program.outputs.front().destination);
  return in_context("job " + id, outcome_unknown(Change::kWrite, write.name, lost, refusal));
}

StatusOr<JobInfo> wait_for_job(const Connection& connection, const std::string& id,
                               std::optional<std::chrono::milliseconds> timeout) {
  const Time deadline = connection.deadline_from_now();
  const Time end = timeout ? later_by(Clock::now(), *timeout) : Time::max();
  v1::WaitJobRequest request;
  request.set_id(id);
  // One call lasts the whole wait, so that a server that is stopping has it open and answers it.
  for (Duration pause{};; pause = longer_pause(pause)) {
    if (timeout) *request.mutable_timeout() = as_timeout(end - Clock::now());
    v1::WaitJobResponse response;
    const Status status =
        connection.call("JobService/WaitJob", request, response, {.until = deadline});
    if (status.ok()) return wire::decode(response.job());
    if (!is_worth_retrying(status)) return status;
    // A short call finds the server again, so that each outage gets its own `resume_timeout`.
    ASSIGN_OR_RETURN(JobInfo job, look_up_job(connection, id, {.until = deadline}));
    if (job.ended()) return job;
    pause_until(std::min(Clock::now() + pause, end), {});
    if (Clock::now() >= end) return job;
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
