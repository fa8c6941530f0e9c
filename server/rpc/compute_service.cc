#include <array>

#include "server/rpc/call.h"
#include "server/rpc/job_messages.h"

namespace telemat::rpc {
namespace {

/// The operations on one or two operands are sugar for a program of one node.
template <class Request>
v1::Node& one_node(Request& request, v1::Program& program) {
  program.add_inputs()->Swap(request.mutable_a());
  if constexpr (requires { request.b(); }) program.add_inputs()->Swap(request.mutable_b());
  v1::Node& node = *program.add_nodes();
  for (int input = 0; input < program.inputs_size(); ++input) node.add_operands(input);
  v1::Output& output = *program.add_outputs();
  output.set_value(program.inputs_size());
  output.mutable_destination()->Swap(request.mutable_destination());
  if (request.has_device()) program.set_device(request.device());
  return node;
}

void expand(v1::AddRequest& request, v1::ExecuteRequest& out) {
  one_node(request, *out.mutable_program()).set_elementwise(v1::ELEMENTWISE_OP_ADD);
}

void expand(v1::MatMulRequest& request, v1::ExecuteRequest& out) {
  *one_node(request, *out.mutable_program()).mutable_matmul() = request.options();
}

void expand(v1::ReduceRequest& request, v1::ExecuteRequest& out) {
  v1::Reduction& reduction = *one_node(request, *out.mutable_program()).mutable_reduce();
  reduction.set_op(request.op());
  *reduction.mutable_options() = request.options();
}

void expand(v1::ExecuteRequest& request, v1::ExecuteRequest& out) { out.Swap(&request); }

template <class Response>
void contract(v1::ExecuteResponse& full, Response& out) {
  out.mutable_result()->Swap(full.mutable_results(0));
  out.mutable_report()->Swap(full.mutable_report());
}

void contract(v1::ExecuteResponse& full, v1::ExecuteResponse& out) { out.Swap(&full); }

Time deadline_of(Call& call) {
  using std::chrono::system_clock;
  const system_clock::time_point deadline = call.context().deadline();
  if (deadline == system_clock::time_point::max()) return Time::max();
  return Clock::now() + std::min<Duration>(deadline - system_clock::now(), std::chrono::years{10});
}

template <class Request, class Response>
Task run_job(Call& call) {
  Request received;
  const Status status = co_await call.receive(received);
  call.crew().expect_jobs();
  auto request = std::make_shared<v1::ExecuteRequest>();
  expand(received, *request);
  Pending<JobResult> pending = call.pending<JobResult>();
  JobOrder order{.done = pending.completion(is_light), .deadline = deadline_of(call)};
  decode_job(std::exchange(request, nullptr), status, call.engine().limits(), order);
  Jobs& jobs = call.engine().jobs();
  const JobNumber number = jobs.execute({call.tenant(), call.context().peer()}, std::move(order));
  call.on_cancel([&jobs, tenant = call.tenant(), number] { jobs.drop(tenant, number); });
  CO_ASSIGN_OR_RETURN(const JobResult result, co_await pending);

  call.crew().expect_jobs();
  v1::ExecuteResponse full;
  encode_result(result, full);
  Response response;
  contract(full, response);
  co_return call.reply(response);
}

}  // namespace

std::span<const Method> compute_methods() {
#define TELEMAT_UNARY_JOB(name)                                                    \
  {                                                                                \
    .path = "/telemat.v1.ComputeService/" #name,                                   \
    .handler = run_job<v1::name##Request, v1::name##Response>, .notices_end = true \
  }
  static constexpr auto kMethods = std::to_array<Method>({
      TELEMAT_UNARY_JOB(Add),
      TELEMAT_UNARY_JOB(MatMul),
      TELEMAT_UNARY_JOB(Reduce),
      TELEMAT_UNARY_JOB(Execute),
      {.path = "/telemat.v1.ComputeService/Pipeline",
       .handler = pipeline,
       .is_pipeline = true,
       .notices_end = true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
