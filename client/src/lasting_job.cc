#include "client/src/lasting_job.h"

#include <algorithm>

#include "telemat/v1/tensor_service.pb.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

template <class Kind>
bool has_output(const Program& program) {
  return std::ranges::any_of(program.outputs, [](const Output& output) {
    return std::holds_alternative<Kind>(output.destination);
  });
}

/// Whether a second run could read other values than the first.
bool reads_a_changing_name(const Program& program) {
  return std::ranges::any_of(program.inputs, [](const Input& input) {
    const auto* ref = std::get_if<TensorRef>(&input);
    const auto* name = ref != nullptr ? std::get_if<NamedId>(&ref->id) : nullptr;
    return name != nullptr && !name->generation;
  });
}

/// The outcome of a job that was accepted on a call that has since broken.
Status follow_accepted(JobCall& job, const Program& program, const Connection& connection,
                       const std::stop_token& stop) {
  for (const Output& output : program.outputs) {
    const auto* id = std::get_if<LeasedId>(&output.destination);
    if (id == nullptr) continue;
    v1::GetTensorRequest request;
    wire::encode(*id, *request.mutable_tensor()->mutable_leased());
    v1::GetTensorResponse response;
    RETURN_IF_ERROR(connection.call("TensorService/GetTensor", request, response, {stop}));
  }
  if (!has_output<Reply>(program)) return OkStatus();
  job.send(JobCall::Outputs::kRepliesOnly);
  return job.await(stop);
}

}  // namespace

bool writes_a_name(const Program& program) { return has_output<NameWrite>(program); }

StatusOr<JobRuns> await_lasting(JobCall& job, const Program& program, const Connection& connection,
                                Lease& lease, Patience patience, const std::stop_token& stop) {
  Status status = job.await(stop);
  bool accepted = false;
  JobRuns runs = JobRuns::kOne;
  while (has_reason(status, reason::kNoConnection) && !writes_a_name(program)) {
    RETURN_IF_ERROR(patience.recover(status, lease, stop));
    if (!accepted) {
      job.send(JobCall::Outputs::kAll);
      const Status broken = std::exchange(status, job.await(stop));
      if (!has_reason(status, reason::kIdInUse)) {
        runs = JobRuns::kPerhapsMore;
        continue;
      }
      // All of a job's results must come from one snapshot of the names.
      if (has_output<Reply>(program) && reads_a_changing_name(program)) return broken;
      accepted = true;
    }
    status = follow_accepted(job, program, connection, stop);
  }
  RETURN_IF_ERROR(status);
  return runs;
}

}  // namespace telemat::detail
