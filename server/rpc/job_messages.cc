#include "server/rpc/job_messages.h"

#include "server/engine/admission.h"
#include "wire/jobs.h"
#include "wire/programs.h"
#include "wire/tensors.h"

namespace telemat::rpc {

void decode_job(const std::shared_ptr<const v1::ExecuteRequest>& request, Status status,
                const Limits& limits, JobOrder& order) {
  const Status releases = check_release_count(request->release_size());
  if (releases.ok()) {
    for (const v1::LeasedId& id : request->release()) order.release.push_back(wire::decode(id));
  }
  status.Update(releases);
  const v1::Program& message = request->program();
  std::size_t operands = 0;
  for (const v1::Node& node : message.nodes()) operands += node.operands_size();
  status.Update(check_counts(message.inputs_size(), message.nodes_size(), operands,
                             message.outputs_size(), limits));
  StatusOr<Program> program =
      status.ok() ? wire::decode(message, request) : StatusOr<Program>(status);
  if (program.ok()) {
    order.program = *std::move(program);
  } else {
    order.refusal = program.status();
    order.program.outputs = wire::decode_outputs(message, limits.max_nodes);
  }
  order.program.explain = request->explain();
}

void decode_deadline(const google::protobuf::Duration& timeout, Time start, JobOrder& order) {
  const StatusOr<Duration> allowed = wire::decode_timeout(timeout);
  order.refusal.Update(allowed.status());
  if (allowed.ok()) order.deadline = start + *allowed;
}

void encode_item(const JobResult::Item& item, v1::Result& out) {
  wire::encode(item.tensor, item.as_numbers, *out.mutable_data());
  out.set_generation(item.generation);
  wire::encode(item.shards, *out.mutable_shards());
  out.set_durable(item.durable);
}

void encode_result(const JobResult& result, v1::ExecuteResponse& response) {
  for (const JobResult::Item& item : result.items) encode_item(item, *response.add_results());
  if (result.explanation) return wire::encode(*result.explanation, *response.mutable_explanation());
  wire::encode(result.report, *response.mutable_report());
}

bool is_light(const JobResult& result) {
  std::size_t bytes = 0;
  for (const JobResult::Item& item : result.items) bytes += 64 + item.tensor.bytes.size();
  return !result.explanation && result.report.merged_jobs == 1 && bytes <= std::size_t{256} << 10;
}

}  // namespace telemat::rpc
