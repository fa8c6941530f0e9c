#include "server/engine/jobs.h"

#include <algorithm>
#include <set>

#include "core/inference.h"
#include "server/engine/admission.h"
#include "server/plan/planner.h"
#include "server/plan/tiler.h"

namespace telemat {

struct Jobs::Record {
  Sender sender;
  Program program;
  Completion<JobResult> done;
  Time accepted;
  std::vector<ValueType> types{};
  std::vector<JobRequest::Input> inputs{};
  std::vector<SlotRef> input_slots{};   ///< By input; null unless it is leased.
  std::vector<SlotRef> output_slots{};  ///< By output; likewise.
  std::size_t inputs_ready = 0;
};

namespace {

const LeasedId* leased_id(const Input& input) {
  const auto* ref = std::get_if<TensorRef>(&input);
  return ref != nullptr ? std::get_if<LeasedId>(&ref->id) : nullptr;
}

}  // namespace

void Jobs::execute(const Sender& sender, Program program, std::span<const LeasedId> release,
                   Completion<JobResult> done) {
  const Loop::Turn turn(state_.loop);
  const Time now = state_.loop.now();
  release_all(sender.tenant, release);
  const auto job =
      std::make_shared<Record>(Record{sender, std::move(program), std::move(done), now});
  if (const Status status = accept(*job); !status.ok()) {
    if (!job->program.explain) fail_outputs(sender.tenant, job->program.outputs, status);
    return state_.loop.complete(std::move(job->done), status);
  }
  ++count_;
  bytes_ += queued_size(job->program);
  resume(job);
}

void Jobs::reject(const Tenant& tenant, std::span<const Output> outputs,
                  std::span<const LeasedId> release, const Status& status) {
  const Loop::Turn turn(state_.loop);
  release_all(tenant, release);
  fail_outputs(tenant, outputs, status);
}

void Jobs::release_all(const Tenant& tenant, std::span<const LeasedId> ids) {
  for (const LeasedId& id : ids) state_.leases.release(tenant, id, state_.loop.now()).IgnoreError();
}

Status Jobs::accept(Record& job) {
  const Limits& limits = state_.limits;
  RETURN_IF_ERROR(state_.accepting);
  RETURN_IF_ERROR(check_size(job.program, limits));
  RETURN_IF_ERROR(state_.scheduler->check_device(job.program.device));
  if (count_ >= limits.max_queued_jobs ||
      bytes_ + queued_size(job.program) > limits.max_queued_bytes) {
    return error(reason::kBusy, "the queue is full, with ", count_, " jobs in ",
                 format_bytes(bytes_), " (--max-queued-jobs, --max-queued-bytes); try again soon");
  }
  job.inputs.resize(job.program.inputs.size());
  std::vector<ValueType> types(job.program.inputs.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    ASSIGN_OR_RETURN(types[i], look_up(job, i));
  }
  ASSIGN_OR_RETURN(job.types, infer(job.program, std::move(types)));
  RETURN_IF_ERROR(check_reply(job.program, job.types, state_.devices.size()));
  RETURN_IF_ERROR(state_.names.check(job.sender.tenant, name_writes(job.program)));
  return job.program.explain ? OkStatus() : link(job);
}

/// Names are read here, all in one turn, so that the job sees one snapshot.
StatusOr<ValueType> Jobs::look_up(Record& job, std::size_t input) {
  const Input& source = job.program.inputs[input];
  if (const auto* scalar = std::get_if<Scalar>(&source)) return ValueType::of(*scalar);
  if (const auto* tensor = std::get_if<InlineTensor>(&source)) {
    job.inputs[input] = *tensor;
    return ValueType{tensor->type};
  }
  const auto& ref = std::get<TensorRef>(source);
  Resident resident;
  if (const auto* name = std::get_if<NamedId>(&ref.id)) {
    ASSIGN_OR_RETURN(resident, state_.names.find(job.sender.tenant, *name));
    job.inputs[input] = resident.value;
  } else {
    const auto& id = std::get<LeasedId>(ref.id);
    ASSIGN_OR_RETURN(const SlotRef slot, state_.leases.find(job.sender.tenant, id, job.accepted));
    if (slot == nullptr || !slot->content) {
      if (ref.type && job.program.explain) {
        job.inputs[input] = state_.scheduler->imagine(*ref.type, job.program.device);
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

/// Takes hold of the leased inputs, and promises the leased outputs.
Status Jobs::link(Record& job) {
  Leases& leases = state_.leases;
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

/// The ids that a refused job would have written hold its error, for the jobs sent after it.
void Jobs::fail_outputs(const Tenant& tenant, std::span<const Output> outputs,
                        const Status& status) {
  for (const Output& output : outputs.first(std::min(outputs.size(), state_.limits.max_nodes))) {
    const auto* id = std::get_if<LeasedId>(&output.destination);
    if (id == nullptr) continue;
    const StatusOr<SlotRef> slot = state_.leases.find_or_await(tenant, *id, state_.loop.now());
    if (slot.ok() && (*slot)->awaited()) state_.leases.settle(**slot, status);
  }
}

void Jobs::resume(const RecordRef& job) {
  for (std::size_t& i = job->inputs_ready; i < job->input_slots.size(); ++i) {
    const SlotRef slot = job->input_slots[i];
    if (slot == nullptr) continue;
    if (!slot->content) return slot->waiters.push_back([this, job] { resume(job); });
    const StatusOr<Resident>& content = *slot->content;
    const Status status =
        content.ok() ? check_expected(job->types[i].tensor, content->info) : content.status();
    if (!status.ok()) return finish(*job, status);
    job->inputs[i] = content->value;
  }
  start(job);
}

void Jobs::start(const RecordRef& job) {
  auto plan = [this, job](PlanSetting setting) {
    setting.max_seconds = to_seconds(state_.limits.max_job_time);
    return make_plan(job->program, job->types, setting);
  };
  auto done = [this, job](StatusOr<JobOutcome> outcome) {
    finish(*job, outcome.ok() ? commit(*job, *std::move(outcome)) : outcome.status());
  };
  state_.scheduler->submit({job->sender, std::move(plan), std::move(job->inputs),
                            job->program.device, job->accepted, std::move(done),
                            job->program.explain});
}

StatusOr<JobResult> Jobs::commit(const Record& job, JobOutcome outcome) {
  RETURN_IF_ERROR(state_.names.check(job.sender.tenant, name_writes(job.program)));
  JobResult result{{}, std::move(outcome.report), std::move(outcome.explanation)};
  for (std::size_t i = 0; i < job.program.outputs.size(); ++i) {
    const Output& output = job.program.outputs[i];
    const TensorType& type = job.types[output.value].tensor;
    JobResult::Item& item = result.items.emplace_back(JobResult::Item{{type}});
    if (job.program.explain) continue;
    const auto& [value, bytes] = outcome.outputs[i];
    if (value != nullptr) item.shards = shards_of(type, value->extents());
    const Resident resident{{.type = type, .shards = item.shards}, value};
    if (const auto* write = std::get_if<NameWrite>(&output.destination)) {
      item.generation = state_.names.write(job.sender.tenant, write->name, resident);
    } else if (const SlotRef& slot = job.output_slots[i]) {
      state_.leases.settle(*slot, resident);
    } else if (bytes != nullptr) {
      item.tensor = {type, std::as_bytes(std::span{*bytes}), bytes};
    }
  }
  return result;
}

void Jobs::finish(Record& job, StatusOr<JobResult> result) {
  for (const SlotRef& slot : job.output_slots) {
    if (slot != nullptr && !result.ok()) state_.leases.settle(*slot, result.status());
  }
  --count_;
  bytes_ -= queued_size(job.program);
  state_.loop.complete(std::move(job.done), std::move(result));
}

}  // namespace telemat
