#include "server/engine/jobs.h"

#include <algorithm>

#include "server/engine/admission.h"
#include "server/engine/bindings.h"
#include "server/plan/planner.h"

namespace telemat {
namespace {

/// After this, a stream lets go of the lock before its next job.
constexpr std::chrono::milliseconds kLongestFeed{1};
constexpr std::size_t kReleasesInATurn = 1024;

/// A stream with this many open jobs may fill only three quarters of the queue.
constexpr std::size_t kManyOpenJobs = 16;

/// A job that starts on an unfinished upload holds pinned memory and slows every turn, for as long
/// as the client takes. So only a few may, and only with little that is inline.
constexpr std::size_t kMostEarlyJobs = 32;
constexpr std::size_t kMostEarlyJobsOfAStream = 8;
constexpr std::size_t kMostEarlyBytes = std::size_t{256} << 10;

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

}  // namespace

void Jobs::execute(const Sender& sender, JobOrder order) {
  const Loop::Turn turn(state_.loop);
  take(sender, nullptr, order);
}

std::size_t Jobs::feed(const Sender& sender, const FlowRef& flow, std::span<JobOrder* const> orders,
                       std::size_t room_bytes) {
  const Loop::Turn turn(state_.loop, Loop::Turn::Kind::kFeeding);
  room_made_ = true;  // It may leave some of what it was woken for.
  std::size_t taken = 0;
  for (std::size_t weight = 0; taken < orders.size() && weight < room_bytes; ++taken) {
    JobOrder& order = *orders[taken];
    if (must_wait(*flow, queued_size(order.program))) break;
    if (taken > 0 && Clock::now() > state_.loop.now() + kLongestFeed) break;
    take(sender, flow, order);
    weight += order.weight_bytes;
  }
  return taken;
}

void Jobs::await_room(const FlowRef& flow, std::span<JobOrder* const> orders,
                      Completion<bool> done) {
  const Loop::Turn turn(state_.loop);
  feeders_.push_back({flow, orders.size(), queued_size(orders[0]->program), std::move(done)});
  room_made_ = true;
}

void Jobs::release(const Tenant& tenant, std::span<const LeasedId> ids) {
  for (std::size_t at = 0; at < ids.size();) {
    const Loop::Turn turn(state_.loop);
    for (const std::size_t end = std::min(at + kReleasesInATurn, ids.size()); at < end; ++at) {
      state_.leases.release(tenant, ids[at], state_.loop.now()).IgnoreError();
    }
  }
}

bool Jobs::must_wait(const JobFlow& flow, std::size_t queued_bytes) const {
  const Limits& limits = state_.limits;
  // Such a job is refused, which needs no room.
  if (!state_.accepting.ok() || queued_bytes > limits.max_queued_bytes) return false;
  const auto share = [&](std::size_t all) { return flow.open < kManyOpenJobs ? all : all / 4 * 3; };
  return count_ >= share(limits.max_queued_jobs) ||
         bytes_ + queued_bytes > share(limits.max_queued_bytes);
}

/// In order, and only as many as can put something in.
void Jobs::wake_feeders() {
  std::size_t expected = count_;
  for (auto next = feeders_.begin(); next != feeders_.end();) {
    if (expected > count_ && expected >= state_.limits.max_queued_jobs) return;
    if (must_wait(*next->flow, next->first_bytes)) {
      ++next;
      continue;
    }
    expected += next->jobs;
    state_.loop.complete(std::move(next->done), true);
    next = feeders_.erase(next);
  }
}

void Jobs::take(const Sender& sender, const FlowRef& flow, JobOrder& order) {
  const Time now = state_.loop.now();
  for (const LeasedId& id : order.release) {
    state_.leases.release(sender.tenant, id, now).IgnoreError();
  }
  const auto job = std::make_shared<JobRecord>(
      JobRecord{sender, std::move(order.program), std::exchange(order.done, nullptr), now, flow});
  job->queued_bytes = queued_size(job->program);
  if (const Status status = order.refusal.ok() ? accept(*job) : order.refusal; !status.ok()) {
    if (!job->program.explain) fail_outputs(state_, sender.tenant, job->program.outputs, status);
    return state_.loop.complete(std::move(job->done), status);
  }
  order.weight_bytes =
      job->queued_bytes + (job->program.explain ? kMaxReplyBytes : *job->recipe->reply_bytes);
  ++count_;
  if (flow != nullptr) ++flow->open;
  bytes_ += job->queued_bytes;
  resume(job);
}

Status Jobs::accept(JobRecord& job) {
  RETURN_IF_ERROR(state_.accepting);
  RETURN_IF_ERROR(check_size(job.program, state_.limits));
  RETURN_IF_ERROR(state_.scheduler->check_device(job.program.device));
  if (count_ >= state_.limits.max_queued_jobs ||
      bytes_ + job.queued_bytes > state_.limits.max_queued_bytes) {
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
  start(job);
}

void Jobs::start(const RecordRef& job) {
  if (Value* unfinished = job->program.explain ? nullptr : first_unfinished_input(*job)) {
    const bool has_place = early_ < kMostEarlyJobs &&
                           (job->flow == nullptr || job->flow->early < kMostEarlyJobsOfAStream);
    if (!has_place || job->queued_bytes + *job->recipe->reply_bytes > kMostEarlyBytes) {
      return unfinished->when_settled([this, job](const Status&) { ripe_.push_back(job); });
    }
    job->early = true;
    ++early_;
    if (job->flow != nullptr) ++job->flow->early;
  }
  if (!merger_.add(job)) run_alone(job);
}

void Jobs::advance() {
  for (const RecordRef& job : std::exchange(ripe_, {})) start(job);
  while (merger_.has_batch()) {
    Merger::Batch batch = merger_.next_batch();
    if (const RecordRef first = batch.jobs[0]; batch.jobs.size() == 1) {
      run_alone(first, std::move(batch));
    } else {
      run_merged(std::move(batch));
    }
  }
  if (std::exchange(room_made_, false)) wake_feeders();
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
    if (request.recipe != 0) request.recipe |= kOneDeviceRecipe;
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
    const auto all = std::make_shared<const JobOutcome>(*std::move(outcome));
    const auto hand_over = batch.jobs.size() >= kLargeBatch ? &Loop::offload : &Loop::defer;
    (state_.loop.*hand_over)(
        [jobs = std::move(batch.jobs), count, all, pinned] { answer_each(jobs, count, *all); });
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
  early_ -= job.early ? 1 : 0;
  if (job.flow != nullptr) {
    --job.flow->open;
    job.flow->early -= job.early ? 1 : 0;
  }
  bytes_ -= job.queued_bytes;
  room_made_ = true;
}

}  // namespace telemat
