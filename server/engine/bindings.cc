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
    if (resident.file != nullptr) resident.file->last_use = job.accepted;
    if (resident.value != nullptr && resident.value->failure().ok()) {
      job.inputs[input] = resident.value;
    } else if (job.program.explain) {
      job.inputs[input] = state.scheduler->imagine(resident.info.type, job.program.device);
    }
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

const TensorType& output_type(const JobRecord& job, std::size_t output) {
  return job.recipe->types[job.program.outputs[output].value].tensor;
}

Resident resident_of(const TensorType& type, const ValueRef& value) {
  if (value == nullptr) return {{.type = type}, nullptr};
  return {{.type = type, .shards = shards_of(type, value->extents())}, value};
}

/// `outcome` is null before the job has run.
NamedResults named_results(const JobRecord& job, const JobOutcome* outcome) {
  NamedResults results;
  for (std::size_t i = 0; i < job.program.outputs.size(); ++i) {
    const auto* write = std::get_if<NameWrite>(&job.program.outputs[i].destination);
    if (write == nullptr) continue;
    results.writes.push_back(*write);
    results.residents.push_back(
        resident_of(output_type(job, i), outcome != nullptr ? outcome->outputs[i].value : nullptr));
  }
  return results;
}

/// Writes the job's ids, once its `names` are written.
JobResult settle_outputs(EngineState& state, const JobRecord& job, JobOutcome& outcome,
                         std::span<TensorInfo> names) {
  JobResult result{{}, std::move(outcome.report), std::move(outcome.explanation)};
  auto name = names.begin();
  for (std::size_t i = 0; i < job.program.outputs.size(); ++i) {
    const Destination& destination = job.program.outputs[i].destination;
    const TensorType& type = output_type(job, i);
    JobResult::Item& item = result.items.emplace_back(JobResult::Item{{type}});
    if (job.program.explain) continue;
    const JobOutcome::Output& output = outcome.outputs[i];
    if (std::holds_alternative<NameWrite>(destination)) {
      item.generation = name->generation;
      item.durable = name->durable;
      item.shards = std::move((name++)->shards);
    } else if (const SlotRef& slot = job.output_slots[i]) {
      Resident resident = resident_of(type, output.value);
      item.shards = resident.info.shards;
      state.leases.settle(*slot, std::move(resident));
    } else if (output.bytes != nullptr) {
      item.tensor = {type, std::as_bytes(std::span{*output.bytes}), output.bytes};
      item.as_numbers = std::get<Reply>(destination).as_numbers;
    }
  }
  return result;
}

Status link_leased(EngineState& state, JobRecord& job) {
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

}  // namespace

StatusOr<std::vector<ValueType>> look_up_inputs(EngineState& state, JobRecord& job) {
  job.inputs.resize(job.program.inputs.size());
  std::vector<ValueType> types(job.program.inputs.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    ASSIGN_OR_RETURN(types[i], look_up(state, job, i));
  }
  return types;
}

Status link_to_store(EngineState& state, JobRecord& job) {
  std::uint64_t disk_bytes = 0;
  if (const NamedResults results = named_results(job, nullptr); !results.writes.empty()) {
    ASSIGN_OR_RETURN(disk_bytes, state.durables.check(job.sender.tenant, results));
  }
  if (job.program.explain) return OkStatus();
  RETURN_IF_ERROR(link_leased(state, job));
  job.disk_bytes = disk_bytes;
  state.durables.reserve(job.sender.tenant, disk_bytes);
  return OkStatus();
}

void release_disk(EngineState& state, JobRecord& job) {
  state.durables.release(job.sender.tenant, std::exchange(job.disk_bytes, 0));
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
  state.leases.show(*slot, resident_of(output_type(job, output), value));
}

void commit(EngineState& state, const RecordRef& job, JobOutcome outcome,
            Completion<JobResult> done) {
  NamedResults results = job->program.explain ? NamedResults{} : named_results(*job, &outcome);
  if (results.writes.empty()) return done(settle_outputs(state, *job, outcome, {}));
  auto written = [&state, job, outcome = std::make_shared<JobOutcome>(std::move(outcome)),
                  done = std::move(done)](StatusOr<std::vector<TensorInfo>> names) {
    if (!names.ok()) return done(names.status());
    done(settle_outputs(state, *job, *outcome, *names));
  };
  state.durables.write(job->sender.tenant, std::move(results), std::exchange(job->disk_bytes, 0),
                       std::move(written));
}

}  // namespace telemat
