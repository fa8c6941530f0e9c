#include "server/engine/jobs.h"

#include <algorithm>

#include "server/engine/admission.h"
#include "server/engine/bindings.h"
#include "server/plan/planner.h"

namespace telemat {
namespace {

/// After this, a stream lets go of the lock before its next job.
constexpr std::chrono::milliseconds kLongestFeed{1};

}  // namespace

void Jobs::execute(const Sender& sender, JobOrder order) {
  const Loop::Turn turn(state_.loop);
  take(sender, order);
}

std::size_t Jobs::feed(const Sender& sender, std::span<JobOrder* const> orders,
                       std::size_t room_bytes) {
  const Loop::Turn turn(state_.loop);
  std::size_t taken = 0;
  for (std::size_t weight = 0; taken < orders.size() && weight < room_bytes; ++taken) {
    if (must_wait(*orders[taken])) return taken;
    if (taken > 0 && Clock::now() > state_.loop.now() + kLongestFeed) break;
    take(sender, *orders[taken]);
    weight += orders[taken]->weight_bytes;
  }
  room_made_ = true;  // It may have left some of what it was woken for.
  return taken;
}

void Jobs::await_room(std::span<JobOrder* const> orders, Completion<bool> done) {
  const Loop::Turn turn(state_.loop);
  if (!must_wait(*orders[0])) return state_.loop.complete(std::move(done), true);
  if (feeders_.empty()) room_made_ = false;
  feeders_.push_back({orders.size(), std::move(done)});
}

void Jobs::release(const Tenant& tenant, std::span<const LeasedId> ids) {
  const Loop::Turn turn(state_.loop);
  for (const LeasedId& id : ids) state_.leases.release(tenant, id, state_.loop.now()).IgnoreError();
}

bool Jobs::is_full_for(std::size_t queued_bytes) const {
  return count_ >= state_.limits.max_queued_jobs ||
         bytes_ + queued_bytes > state_.limits.max_queued_bytes;
}

/// One that will be refused anyway need not.
bool Jobs::must_wait(const JobOrder& order) const {
  const std::size_t size = queued_size(order.program);
  return is_full_for(size) && order.refusal.ok() && state_.accepting.ok() &&
         size <= state_.limits.max_queued_bytes;
}

void Jobs::take(const Sender& sender, JobOrder& order) {
  const Time now = state_.loop.now();
  for (const LeasedId& id : order.release) {
    state_.leases.release(sender.tenant, id, now).IgnoreError();
  }
  const auto job = std::make_shared<JobRecord>(
      JobRecord{sender, std::move(order.program), std::exchange(order.done, nullptr), now});
  job->queued_bytes = queued_size(job->program);
  if (const Status status = order.refusal.ok() ? accept(*job) : order.refusal; !status.ok()) {
    if (!job->program.explain) fail_outputs(state_, sender.tenant, job->program.outputs, status);
    return state_.loop.complete(std::move(job->done), status);
  }
  order.weight_bytes =
      job->queued_bytes + (job->program.explain ? kMaxReplyBytes : *job->recipe->reply_bytes);
  ++count_;
  bytes_ += job->queued_bytes;
  resume(job);
}

Status Jobs::accept(JobRecord& job) {
  RETURN_IF_ERROR(state_.accepting);
  RETURN_IF_ERROR(check_size(job.program, state_.limits));
  RETURN_IF_ERROR(state_.scheduler->check_device(job.program.device));
  if (is_full_for(job.queued_bytes)) {
    return error(reason::kBusy, "the queue is full, with ", count_, " jobs in ",
                 format_bytes(bytes_), " (--max-queued-jobs, --max-queued-bytes); try again soon");
  }
  ASSIGN_OR_RETURN(std::vector<ValueType> inputs, look_up_inputs(state_, job));
  ASSIGN_OR_RETURN(job.recipe, recipes_.check(job.sender.tenant, job.program, std::move(inputs)));
  RETURN_IF_ERROR(job.recipe->reply_bytes.status());
  RETURN_IF_ERROR(state_.names.check(job.sender.tenant, name_writes(job.program)));
  return job.program.explain ? OkStatus() : link_slots(state_, job);
}

void Jobs::resume(const RecordRef& job) {
  for (std::size_t& i = job->inputs_ready; i < job->input_slots.size(); ++i) {
    const SlotRef slot = job->input_slots[i];
    if (slot == nullptr) continue;
    if (!slot->content) return slot->waiters.push_back([this, job] { resume(job); });
    const StatusOr<Resident>& content = *slot->content;
    const Status status = content.ok() ? check_expected(job->recipe->types[i].tensor, content->info)
                                       : content.status();
    if (!status.ok()) return finish(*job, status);
    job->inputs[i] = content->value;
  }
  if (!merger_.add(job)) run_alone(job);
}

void Jobs::advance() {
  while (merger_.has_batch()) {
    Merger::Batch batch = merger_.next_batch();
    if (const RecordRef first = batch.jobs[0]; batch.jobs.size() == 1) {
      run_alone(first, std::move(batch));
    } else {
      run_merged(std::move(batch));
    }
  }
  if (feeders_.empty() || !std::exchange(room_made_, false)) return;
  // In order, and only as many as can put something in.
  for (std::size_t expected = count_; !feeders_.empty() && expected < state_.limits.max_queued_jobs;
       feeders_.pop_front()) {
    expected += feeders_.front().jobs;
    state_.loop.complete(std::move(feeders_.front().done), true);
  }
}

JobRequest Jobs::request_for(const JobRecord& job, const RecipeRef& recipe) const {
  auto plan = [this, recipe](PlanSetting setting) {
    setting.max_seconds = to_seconds(state_.limits.max_job_time);
    return make_plan(recipe->program, recipe->types, setting);
  };
  return {
      .sender = job.sender,
      .plan = std::move(plan),
      .device = job.program.device,
      .accepted = job.accepted,
      .explain = job.program.explain,
      .recipe = recipe->number,
      .delegate = [this](std::function<void()> copies) { state_.loop.defer(std::move(copies)); }};
}

void Jobs::run_alone(const RecordRef& job, Merger::Batch batch) {
  JobRequest request = request_for(*job, job->recipe);
  request.inputs = std::move(job->inputs);
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (auto* tensor = std::get_if<InlineTensor>(&job->program.inputs[i])) {
      request.inputs[i] = std::move(*tensor);
    }
  }
  request.done = [this, job, batch = std::move(batch)](StatusOr<JobOutcome> outcome) {
    merger_.ended(batch);
    finish(*job, outcome.ok() ? commit(state_, *job, *std::move(outcome)) : outcome.status());
  };
  // `done` keeps the record alive for as long as this can be called.
  request.show = [this, record = job.get()](std::size_t output, const ValueRef& value) {
    show_output(state_, *record, output, value);
  };
  state_.scheduler->submit(std::move(request));
}

void Jobs::run_merged(Merger::Batch batch) {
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
    request.plan = [plan = std::move(request.plan)](const PlanSetting& setting) {
      return setting.spreads() ? error(reason::kOutOfMemory, "too large to merge") : plan(setting);
    };
  }
  request.inputs = stacked_inputs(batch.jobs, count);
  request.merged_jobs = static_cast<std::uint32_t>(batch.jobs.size());
  request.done = [this, batch = std::move(batch), count](StatusOr<JobOutcome> outcome) mutable {
    merger_.ended(batch);
    if (has_reason(outcome.status(), reason::kDeviceFault)) {
      for (const RecordRef& job : batch.jobs) finish(*job, outcome.status());
      return;
    }
    if (!outcome.ok()) return merger_.split(batch);
    for (const RecordRef& job : batch.jobs) {
      leave_queue(*job);
      job->inputs.clear();
      job->input_slots.clear();
    }
    const auto pinned =
        std::make_shared<Guarded<Staging>>(state_.loop.guard(std::move(outcome->pinned)));
    state_.loop.complete<JobOutcome>(
        [jobs = std::move(batch.jobs), count, pinned](const StatusOr<JobOutcome>& all) {
          answer_each(jobs, count, *all);
        },
        std::move(outcome));
  };
  state_.scheduler->submit(std::move(request));
}

void Jobs::finish(JobRecord& job, StatusOr<JobResult> result) {
  for (const SlotRef& slot : job.output_slots) {
    if (slot != nullptr && !result.ok()) state_.leases.settle(*slot, result.status());
  }
  leave_queue(job);
  state_.loop.complete(std::move(job.done), std::move(result));
}

void Jobs::leave_queue(const JobRecord& job) {
  --count_;
  bytes_ -= job.queued_bytes;
  room_made_ = true;
}

}  // namespace telemat
