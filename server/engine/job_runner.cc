#include "server/engine/job_runner.h"

#include <algorithm>

#include "server/engine/bindings.h"
#include "server/plan/planner.h"

namespace telemat {
namespace {

/// Answering so many jobs takes longer than waking a thread to do it.
constexpr std::size_t kLargeBatch = 16;

/// Marks the plans of merged jobs that must stay on one device, which others must not share.
constexpr std::uint64_t kOneDeviceRecipe = std::uint64_t{1} << 63;

Value* first_unfinished_input(const JobRecord& job) {
  for (const JobRequest::Input& input : job.inputs) {
    const auto* value = std::get_if<ValueRef>(&input);
    if (value != nullptr && !(*value)->failure().ok()) return nullptr;
  }
  for (const JobRequest::Input& input : job.inputs) {
    const auto* value = std::get_if<ValueRef>(&input);
    if (value != nullptr && !(*value)->whole()) return value->get();
  }
  return nullptr;
}

JobResult outline_of_result(const Recipe& recipe, const JobReport& report) {
  JobResult result{{}, report};
  for (const Output& output : recipe.program.outputs) {
    result.items.push_back({{recipe.types[output.value].tensor}});
  }
  return result;
}

}  // namespace

void JobRunner::begin(const RecordRef& job) {
  job->unloaded_inputs = 1;  // Until all have been asked for.
  for (std::size_t i = 0; !job->ended() && i < job->inputs.size(); ++i) {
    const auto* ref = std::get_if<TensorRef>(&job->program.inputs[i]);
    const auto* name = ref != nullptr ? std::get_if<NamedId>(&ref->id) : nullptr;
    if (name == nullptr || std::holds_alternative<ValueRef>(job->inputs[i])) continue;
    ++job->unloaded_inputs;
    const auto take = [this, i, weak = std::weak_ptr(job)](const StatusOr<Resident>& found) {
      const RecordRef held = weak.lock();
      if (held == nullptr || held->ended()) return;
      if (!found.ok()) return finish(held, found.status());
      held->inputs[i] = found->value;
      if (--held->unloaded_inputs == 0) resume(held);
    };
    state_.durables.load(job->sender.tenant, *name, take, job);
  }
  if (!job->ended() && --job->unloaded_inputs == 0) resume(job);
}

void JobRunner::resume(const RecordRef& job) {
  for (std::size_t& i = job->inputs_ready; i < job->input_slots.size(); ++i) {
    const SlotRef slot = job->input_slots[i];
    if (slot == nullptr) continue;
    if (!slot->content) {
      const auto again = [this, weak = std::weak_ptr(job)] {
        if (const RecordRef held = weak.lock(); held != nullptr && !held->ended()) resume(held);
      };
      return slot->waiters.push_back(again, job);
    }
    const StatusOr<Resident>& content = *slot->content;
    const Status status = content.ok() ? check_expected(job->recipe->types[i].tensor, content->info)
                                       : content.status();
    if (!status.ok()) return finish(job, status);
    job->inputs[i] = content->value;
  }
  start(job);
}

void JobRunner::start(const RecordRef& job) {
  Value* unfinished = job->program.explain ? nullptr : first_unfinished_input(*job);
  if (unfinished != nullptr && job->loads.empty()) hold_loads(*job);
  if (unfinished != nullptr && !room_.take_early_place(*job)) {
    const auto ripen = [this, weak = std::weak_ptr(job)](const Status&) {
      if (RecordRef held = weak.lock()) ripe_.push_back(std::move(held));
    };
    return unfinished->when_settled(ripen, job);
  }
  job->stage = JobStage::kInLine;
  if (!merger_.add(job)) run_alone(job);
}

void JobRunner::hold_loads(JobRecord& job) {
  for (const JobRequest::Input& input : job.inputs) {
    const auto* value = std::get_if<ValueRef>(&input);
    if (value == nullptr || (*value)->whole()) continue;
    // Otherwise it is an upload, whose client no load should have to wait for.
    if (job.loads.emplace_back(state_.durables.hold_load(**value)) == nullptr) {
      return job.loads.clear();
    }
  }
}

void JobRunner::stop(const RecordRef& job, const Status& why) {
  if (job->stage >= JobStage::kCommitting || !job->signals.stop.ok()) return;
  job->signals.stop = why;
  if (job->stage == JobStage::kScheduled) return;
  if (job->stage == JobStage::kInLine) merger_.remove(job);
  // The batch has its own hold on the operands, and is stopped only with its last job.
  if (job->stage == JobStage::kMerged && --job->merged->unended == 0) {
    job->merged->signals.stop = why;
  }
  finish(job, why);
}

void JobRunner::advance() {
  for (const RecordRef& job : std::exchange(ripe_, {})) {
    if (!job->ended()) start(job);
  }
  while (merger_.has_batch()) {
    Merger::Batch batch = merger_.next_batch();
    if (batch.jobs.size() > 1) {
      run_merged(std::move(batch));
    } else if (!batch.jobs.empty()) {
      const RecordRef only = batch.jobs[0];
      run_alone(only, std::move(batch));
    }
  }
}

JobRequest JobRunner::request_for(const JobRecord& job, const RecipeRef& recipe) {
  // Another thread may copy, call and drop it.
  auto plan = [recipe, longest = state_.limits.max_job_time](PlanSetting setting) {
    setting.max_seconds = to_seconds(longest);
    return make_plan(recipe->program, recipe->types, setting);
  };
  JobRequest request{
      .sender = job.sender,
      .plan = std::move(plan),
      .device = job.program.device,
      .accepted = job.accepted,
      .explain = job.program.explain,
      .recipe = recipe->number,
      .delegate = [this](std::function<void()> copies) { state_.loop.defer(std::move(copies)); },
      .priority = job.program.priority};
  planning_.serve(request);
  return request;
}

void JobRunner::run_alone(const RecordRef& job, Merger::Batch batch) {
  JobRequest request = request_for(*job, job->recipe);
  request.inputs = std::move(job->inputs);
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (auto* tensor = std::get_if<InlineTensor>(&job->program.inputs[i])) {
      request.inputs[i] = std::move(*tensor);
    }
  }
  request.done = [this, job, batch = std::move(batch)](StatusOr<JobOutcome> outcome) {
    merger_.ended(batch);
    conclude(job, std::move(outcome));
  };
  // `done` keeps the record alive for as long as this can be called.
  request.show = [this, record = job.get()](std::size_t output, const ValueRef& value) {
    if (!record->ended()) show_output(state_, *record, output, value);
  };
  request.signals = {job, &job->signals};
  job->stage = JobStage::kScheduled;
  state_.scheduler->submit(std::move(request));
}

void JobRunner::conclude(const RecordRef& job, StatusOr<JobOutcome> outcome) {
  if (!job->signals.stop.ok()) return finish(job, job->signals.stop);
  if (!outcome.ok()) return finish(job, outcome.status());
  job->stage = JobStage::kCommitting;
  commit(state_, job, *std::move(outcome),
         [this, job](StatusOr<JobResult> result) { finish(job, std::move(result)); });
}

void JobRunner::run_merged(Merger::Batch batch) {
  const JobRecord& first = *batch.jobs[0];
  const Recipe& single = *first.recipe;
  const std::size_t count = padded_count(batch.jobs.size(), *single.stacking);
  const Program program = stack(single.program, single.types, count);
  std::vector<ValueType> types(single.types.begin(),
                               single.types.begin() + std::ssize(program.inputs));
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (const auto* tensor = std::get_if<InlineTensor>(&program.inputs[i]))
      types[i] = {tensor->type};
  }
  const StatusOr<RecipeRef> recipe = recipes_.check(first.sender.tenant, program, std::move(types));
  if (!recipe.ok()) {
    merger_.ended(batch);
    return merger_.split(batch);
  }

  JobRequest request = request_for(first, *recipe);
  if (needs_one_device(single)) {
    if (request.recipe != 0) request.recipe |= kOneDeviceRecipe;
    request.plan = [plan = std::move(request.plan)](const PlanSetting& setting) {
      return setting.spreads() ? error(reason::kOutOfMemory, "too large to merge") : plan(setting);
    };
  }
  request.inputs = stacked_inputs(batch.jobs, count);
  request.merged_jobs = static_cast<std::uint32_t>(batch.jobs.size());
  const auto run = std::make_shared<MergedRun>(MergedRun{.unended = batch.jobs.size()});
  request.signals = {run, &run->signals};
  for (const RecordRef& job : batch.jobs) {
    job->stage = JobStage::kMerged;
    job->merged = run;
  }
  request.done = [this, batch = std::move(batch), count](StatusOr<JobOutcome> outcome) mutable {
    conclude_merged(std::move(batch), count, std::move(outcome));
  };
  state_.scheduler->submit(std::move(request));
}

void JobRunner::conclude_merged(Merger::Batch batch, std::size_t count,
                                StatusOr<JobOutcome> outcome) {
  merger_.ended(batch);
  if (!outcome.ok()) {
    std::erase_if(batch.jobs, std::mem_fn(&JobRecord::ended));
    if (has_reason(outcome.status(), reason::kDeviceFault)) {
      for (const RecordRef& job : batch.jobs) finish(job, outcome.status());
      return;
    }
    for (const RecordRef& job : batch.jobs) {
      job->stage = JobStage::kInLine;
      job->merged = nullptr;
    }
    return merger_.split(batch);
  }
  const bool watched = std::ranges::any_of(batch.jobs, &JobRecord::watched);
  const StatusOr<JobResult> outline =
      watched ? outline_of_result(*batch.jobs[0]->recipe, outcome->report)
              : JobResult{{}, outcome->report};
  for (const RecordRef& job : batch.jobs) {
    if (!job->ended()) end(*job, outline);
  }
  const auto pinned =
      std::make_shared<Guarded<Staging>>(state_.loop.guard(std::move(outcome->pinned)));
  const auto all = std::make_shared<const JobOutcome>(*std::move(outcome));
  const auto hand_over = batch.jobs.size() >= kLargeBatch ? &Loop::offload : &Loop::defer;
  (state_.loop.*hand_over)(
      [jobs = std::move(batch.jobs), count, all, pinned] { answer_each(jobs, count, *all); });
}

void JobRunner::finish(const RecordRef& job, StatusOr<JobResult> result) {
  for (const SlotRef& slot : job->output_slots) {
    if (slot != nullptr && !result.ok()) state_.leases.settle(*slot, result.status());
  }
  release_disk(state_, *job);
  end(*job, result);
  job->program.inputs.clear();  // Its batch may keep the record for a while.
  if (job->done) state_.loop.complete(std::exchange(job->done, nullptr), std::move(result));
}

void JobRunner::end(JobRecord& job, const StatusOr<JobResult>& result) {
  job.stage = JobStage::kEnded;
  job.inputs.clear();
  job.loads.clear();
  job.input_slots.clear();
  job.output_slots.clear();
  on_end_(job, result);
}

}  // namespace telemat
