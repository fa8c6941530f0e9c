#include <openssl/sha.h>

#include <array>

#include "server/rpc/call.h"
#include "server/rpc/job_messages.h"
#include "wire/jobs.h"

namespace telemat::rpc {
namespace {

/// A Program has no maps, so one build writes equal ones as equal bytes.
std::string digest_of_program(const v1::Program& program) {
  const std::string bytes = program.SerializeAsString();
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return {digest.begin(), digest.end()};
}

void encode_job_info(Call& call, const JobInfo& info, v1::JobInfo& out) {
  wire::encode(info, out);
  if (out.has_error()) out.mutable_error()->set_instance(call.engine().instance());
}

void end_wait_with_call(Call& call, WaitId wait) {
  call.on_cancel([&jobs = call.engine().jobs(), wait] { jobs.stop_waiting(wait); });
}

Task submit_job(Call& call) {
  v1::SubmitJobRequest request;
  const Status status = co_await call.receive(request);
  std::string digest = request.id().empty() ? "" : digest_of_program(request.program());
  auto execute = std::make_shared<v1::ExecuteRequest>();
  execute->mutable_program()->Swap(request.mutable_program());
  JobOrder order;
  decode_job(std::exchange(execute, nullptr), status, call.engine().limits(), order);
  if (request.has_timeout()) decode_deadline(request.timeout(), Clock::now(), order);
  const Sender sender{call.tenant(), call.context().peer()};
  CO_ASSIGN_OR_RETURN(
      const JobInfo info,
      call.engine().jobs().submit(sender, std::move(order), request.id(), std::move(digest)));
  v1::SubmitJobResponse response;
  encode_job_info(call, info, *response.mutable_job());
  co_return call.reply(response);
}

Task wait_job(Call& call) {
  v1::WaitJobRequest request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  Time until = Time::max();
  if (request.has_timeout()) {
    CO_ASSIGN_OR_RETURN(const Duration timeout, wire::decode_timeout(request.timeout()));
    until = Clock::now() + timeout;
  }
  Pending<JobView> pending = call.pending<JobView>();
  end_wait_with_call(
      call, call.engine().jobs().wait(call.tenant(), request.id(), until, pending.completion()));
  CO_ASSIGN_OR_RETURN(const JobView view, co_await pending);
  v1::WaitJobResponse response;
  encode_job_info(call, view.info, *response.mutable_job());
  if (view.result != nullptr) {
    for (const JobResult::Item& item : view.result->items)
      encode_item(item, *response.add_results());
    wire::encode(view.result->report, *response.mutable_report());
  }
  co_return call.reply(response);
}

Task cancel_job(Call& call) {
  v1::CancelJobRequest request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  Pending<JobView> pending = call.pending<JobView>();
  end_wait_with_call(call, call.engine().jobs().cancel(call.caller(), request.tenant(),
                                                       request.id(), pending.completion()));
  CO_ASSIGN_OR_RETURN(const JobView view, co_await pending);
  v1::CancelJobResponse response;
  encode_job_info(call, view.info, *response.mutable_job());
  co_return call.reply(response);
}

Status list_jobs(Call& call, const v1::ListJobsRequest& request, v1::ListJobsResponse& response) {
  ASSIGN_OR_RETURN(const JobPage page,
                   call.engine().jobs().list(call.caller(), request.all_tenants(),
                                             request.page_token(), request.page_size()));
  for (const JobInfo& info : page.jobs) encode_job_info(call, info, *response.add_jobs());
  response.set_next_page_token(page.next_token);
  return OkStatus();
}

}  // namespace

std::span<const Method> job_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"/telemat.v1.JobService/SubmitJob", submit_job},
      {.path = "/telemat.v1.JobService/WaitJob", .handler = wait_job, .notices_end = true},
      {.path = "/telemat.v1.JobService/CancelJob", .handler = cancel_job, .notices_end = true},
      {"/telemat.v1.JobService/ListJobs",
       immediate<v1::ListJobsRequest, v1::ListJobsResponse, list_jobs>},
  });
  return kMethods;
}

}  // namespace telemat::rpc
