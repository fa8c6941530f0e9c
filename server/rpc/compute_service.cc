#include <array>

#include "server/engine/admission.h"
#include "server/rpc/call.h"
#include "wire/programs.h"
#include "wire/tensors.h"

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
v1::Result& next_result(Response& response) {
  return *response.mutable_result();
}

v1::Result& next_result(v1::ExecuteResponse& response) { return *response.add_results(); }

template <class Response>
void describe(const JobResult& result, Response& response) {
  if constexpr (requires { response.explanation(); }) {
    if (result.explanation)
      return wire::encode(*result.explanation, *response.mutable_explanation());
  }
  wire::encode(result.report, *response.mutable_report());
}

bool is_small(const JobResult& result) {
  std::size_t bytes = 0;
  for (const JobResult::Item& item : result.items) bytes += 64 + item.tensor.bytes.size();
  return !result.explanation && bytes <= std::size_t{256} << 10;
}

template <class Request, class Response>
Task run_job(Call& call) {
  Request received;
  Status status = co_await call.receive(received);
  const auto request = std::make_shared<v1::ExecuteRequest>();
  expand(received, *request);
  std::vector<LeasedId> release;
  for (const v1::LeasedId& id : request->release()) release.push_back(wire::decode(id));
  const v1::Program& message = request->program();
  const Limits& limits = call.engine().limits();
  std::size_t operands = 0;
  for (const v1::Node& node : message.nodes()) operands += node.operands_size();
  status.Update(check_counts(message.inputs_size(), message.nodes_size(), operands,
                             message.outputs_size(), limits));
  const std::vector<Output> outputs = wire::decode_outputs(message, limits.max_nodes);
  StatusOr<Program> program =
      status.ok() ? wire::decode(message, request) : StatusOr<Program>(status);
  if (!program.ok()) {
    call.engine().jobs().reject(call.tenant(),
                                request->explain() ? std::span<const Output>() : outputs, release,
                                program.status());
    co_return program.status();
  }

  program->explain = request->explain();
  const Sender sender{call.tenant(), call.context().peer()};
  Pending<JobResult> pending = call.pending<JobResult>();
  call.engine().jobs().execute(sender, *std::move(program), release, pending.completion(is_small));
  CO_ASSIGN_OR_RETURN(const JobResult result, co_await pending);

  Response response;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto* reply = std::get_if<Reply>(&outputs[i].destination);
    v1::Result& item = next_result(response);
    wire::encode(result.items[i].tensor, reply != nullptr && reply->as_numbers,
                 *item.mutable_data());
    item.set_generation(result.items[i].generation);
    wire::encode(result.items[i].shards, *item.mutable_shards());
  }
  describe(result, response);
  co_return call.reply(response);
}

}  // namespace

std::span<const Method> compute_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"/telemat.v1.ComputeService/Add", run_job<v1::AddRequest, v1::AddResponse>},
      {"/telemat.v1.ComputeService/MatMul", run_job<v1::MatMulRequest, v1::MatMulResponse>},
      {"/telemat.v1.ComputeService/Reduce", run_job<v1::ReduceRequest, v1::ReduceResponse>},
      {"/telemat.v1.ComputeService/Execute", run_job<v1::ExecuteRequest, v1::ExecuteResponse>},
  });
  return kMethods;
}

}  // namespace telemat::rpc
