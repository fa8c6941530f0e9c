#include "server/engine/bindings.h"

#include <algorithm>
#include <set>

#include "server/engine/admission.h"
#include "server/plan/tiler.h"

namespace telemat {
namespace {

const LeasedId* leased_id(const Input& input) {
  const auto* ref = std::get_if<TensorRef>(&input);
  return ref != nullptr ? std::get_if<LeasedId>(&ref->id) : nullptr;
}

StatusOr<ValueType> look_up(EngineState& state, JobRecord& job, std::size_t input) {
  const Input& source = job.program.inputs[input];
  if (const auto* scalar = std::get_if<Scalar>(&source)) return ValueType::of(*scalar);
  if (const auto* tensor = std::get_if<InlineTensor>(&source)) return ValueType{tensor->type};
  const auto& ref = std::get<TensorRef>(source);
  Resident resident;
  if (const auto* name = std::get_if<NamedId>(&ref.id)) {
    ASSIGN_OR_RETURN(resident, state.names.find(job.sender.tenant, *name));
    job.inputs[input] = resident.value;
  } else {
    const auto& id = std::get<LeasedId>(ref.id);
    ASSIGN_OR_RETURN(const SlotRef slot, state.leases.find(job.sender.tenant, id, job.accepted));
    if (slot == nullptr || !slot->content) {
      if (ref.type && job.program.explain) {
        job.inputs[input] = state.scheduler->imagine(*ref.type, job.program.device);
      }
      if (ref.type) return ValueType{*ref.type};
      return error(reason::kBadRequest, "id ", id.id, " holds nothing yet, so the job must give ",
                   "its type and shape");
    }
    RETURN_IF_ERROR(slot->content->status());
    resident = **slot->content;
    if (job.program.explain) job.inputs[input] = resident.value;
  }
  RETURN_IF_ERROR(check_expected(ref.type, resident.info));
  return ValueType{resident.info.type};
}

}  // namespace

StatusOr<std::vector<ValueType>> look_up_inputs(EngineState& state, JobRecord& job) {
  job.inputs.resize(job.program.inputs.size());
  std::vector<ValueType> types(job.program.inputs.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    ASSIGN_OR_RETURN(types[i], look_up(state, job, i));
  }
  return types;
}

Status link_slots(EngineState& state, JobRecord& job) {
  Leases& leases = state.leases;
  job.input_slots.reserve(job.program.inputs.size());
  for (const Input& input : job.program.inputs) {
    SlotRef& slot = job.input_slots.emplace_back();
    if (const LeasedId* id = leased_id(input)) {
      ASSIGN_OR_RETURN(slot, leases.find_or_await(job.sender.tenant, *id, job.accepted));
    }
  }
  std::set<LeasedId> written;
  for (const Output& output : job.program.outputs) {
    SlotRef& slot = job.output_slots.emplace_back();
    const auto* id = std::get_if<LeasedId>(&output.destination);
    if (id == nullptr) continue;
    ASSIGN_OR_RETURN(slot, leases.find_or_await(job.sender.tenant, *id, job.accepted));
    if (slot->failed()) {  // So that a job that was refused can be sent again.
      leases.release(job.sender.tenant, *id, job.accepted).IgnoreError();
      ASSIGN_OR_RETURN(slot, leases.find_or_await(job.sender.tenant, *id, job.accepted));
    }
    if (!slot->awaited() || !written.insert(*id).second) {
      return error(reason::kIdInUse, "id ", id->id, " is in use; pick another or release it");
    }
  }
  if (written.empty()) return OkStatus();
  RETURN_IF_ERROR(check_no_cycle(job.input_slots, job.output_slots));
  const auto inputs = std::make_shared<Slot>();
  inputs->needs = job.input_slots;
  for (const SlotRef& slot : job.output_slots) {
    if (slot == nullptr) continue;
    slot->promised = true;
    slot->needs = {inputs};
  }
  return OkStatus();
}

void fail_outputs(EngineState& state, const Tenant& tenant, std::span<const Output> outputs,
                  const Status& status) {
  for (const Output& output : outputs.first(std::min(outputs.size(), state.limits.max_nodes))) {
    const auto* id = std::get_if<LeasedId>(&output.destination);
    if (id == nullptr) continue;
    const StatusOr<SlotRef> slot = state.leases.find_or_await(tenant, *id, state.loop.now());
    if (slot.ok() && (*slot)->awaited()) state.leases.settle(**slot, status);
  }
}

void show_output(EngineState& state, const JobRecord& job, std::size_t output,
                 const ValueRef& value) {
  const SlotRef& slot = job.output_slots[output];
  if (slot == nullptr) return;
  const TensorType& type = job.recipe->types[job.program.outputs[output].value].tensor;
  state.leases.show(*slot, {{.type = type, .shards = shards_of(type, value->extents())}, value});
}

StatusOr<JobResult> commit(EngineState& state, const JobRecord& job, JobOutcome outcome) {
  RETURN_IF_ERROR(state.names.check(job.sender.tenant, name_writes(job.program)));
  JobResult result{{}, std::move(outcome.report), std::move(outcome.explanation)};
  for (std::size_t i = 0; i < job.program.outputs.size(); ++i) {
    const Output& output = job.program.outputs[i];
    const TensorType& type = job.recipe->types[output.value].tensor;
    JobResult::Item& item = result.items.emplace_back(JobResult::Item{{type}});
    if (job.program.explain) continue;
    const auto& [value, bytes, lent] = outcome.outputs[i];
    if (value != nullptr) item.shards = shards_of(type, value->extents());
    const Resident resident{{.type = type, .shards = item.shards}, value};
    if (const auto* write = std::get_if<NameWrite>(&output.destination)) {
      item.generation = state.names.write(job.sender.tenant, write->name, resident);
    } else if (const SlotRef& slot = job.output_slots[i]) {
      state.leases.settle(*slot, resident);
    } else if (bytes != nullptr) {
      item.tensor = {type, std::as_bytes(std::span{*bytes}), bytes};
      item.as_numbers = std::get<Reply>(output.destination).as_numbers;
    }
  }
  return result;
}

}  // namespace telemat
