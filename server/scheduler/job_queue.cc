#include "server/scheduler/job_queue.h"

#include <algorithm>

#include "server/plan/planner.h"
#include "server/scheduler/dispatch.h"
#include "server/scheduler/placement.h"

namespace telemat {

void JobQueue::submit(JobRequest request) {
  StatusOr<Plan> plan = place(fleet_, request);
  if (!plan.ok()) return request.done(plan.status());
  for (const Miss& miss : misses_of(fleet_, request, *plan)) {
    const auto& value = std::get<ValueRef>(request.inputs[miss.input]);
    if (replicas_.miss(*value, miss.device, miss.seconds))
      wanted_replicas_.emplace_back(value, miss.device);
  }
  waiting_.emplace_back(fleet_, std::move(request), *std::move(plan));
}

StatusOr<Pace> JobQueue::advance(Time now) {
  // A job can end with no event to wait for, and so make room for another.
  for (bool ended = true; ended;) {
    for (Job& job : running_) RETURN_IF_ERROR(job.retire_steps());
    RETURN_IF_ERROR(allocator_.advance());
    const std::size_t before = waiting_.size() + running_.size();
    RETURN_IF_ERROR(admit(now));
    ended = waiting_.size() + running_.size() < before;
    RETURN_IF_ERROR(
        dispatch(running_, fleet_.devices.size(), waiting_.empty() && !allocator_.owes(), now));
    for (auto job = running_.begin(); job != running_.end();) {
      const bool finished = job->finished();
      job = finished ? end(running_, job, now) : std::next(job);
      ended = ended || finished;
    }
  }
  return compiling_ || std::ranges::any_of(running_, &Job::has_queued_steps) ? Pace::kWorking
                                                                             : Pace::kIdle;
}

JobQueue::Jobs::iterator JobQueue::end(Jobs& jobs, Jobs::iterator job, Time now) {
  job->answer(now);
  for (const Lane& lane : job->lanes()) lane.state.finished_jobs += job->makes_replica() ? 0 : 1;
  return jobs.erase(job);
}

void JobQueue::occupy(const Job& job, std::vector<Gate>& gates) {
  const bool stalled = job.awaits_bytes();
  for (const Lane& lane : job.lanes()) {
    gates[lane.state.index].busy = true;
    gates[lane.state.index].stalled |= stalled;
  }
}

Status JobQueue::admit(Time now) {
  compiling_ = false;
  if (waiting_.empty() && wanted_replicas_.empty()) return OkStatus();
  std::vector<Gate> gates(fleet_.devices.size());
  for (std::size_t device = 0; device < gates.size(); ++device)
    gates[device].wanted = allocator_.owes(device);
  for (const Job& job : running_) occupy(job, gates);

  for (auto job = waiting_.begin(); job != waiting_.end();) {
    ASSIGN_OR_RETURN(const Verdict verdict, judge(*job, gates));
    switch (verdict) {
      case Verdict::kWait:
        ++job;
        break;
      case Verdict::kStarted:
        choose_streams(*job, running_);
        occupy(*job, gates);
        running_.splice(running_.end(), waiting_, job++);
        break;
      case Verdict::kFailed:
        job = end(waiting_, job, now);
        break;
      case Verdict::kPlaceAgain:
        job = place_again(job);
        break;
    }
  }
  for (const auto& [value, device] : std::exchange(wanted_replicas_, {})) {
    if (!gates[device].wanted) RETURN_IF_ERROR(start_replica(value.lock(), device));
  }
  return OkStatus();
}

StatusOr<JobQueue::Verdict> JobQueue::judge(Job& job, std::vector<Gate>& gates) {
  if (!job.memory().has_replicas()) return Verdict::kPlaceAgain;
  ASSIGN_OR_RETURN(const bool prepared, job.prepared());
  compiling_ = compiling_ || !prepared;
  // It must not hold memory that one of its own inputs is waiting for.
  if (!prepared || !job.inputs_placed()) return Verdict::kWait;
  job.fail(check_limits(job));
  if (job.failed()) return Verdict::kFailed;

  const auto any_gate = [&](auto test) {
    return std::ranges::any_of(job.lanes(),
                               [&](const Lane& lane) { return test(gates[lane.state.index]); });
  };
  // A job that is held back on one device keeps its place in line on its others.
  const auto wait = [&] {
    for (const Lane& lane : job.lanes()) gates[lane.state.index].wanted = true;
    return Verdict::kWait;
  };
  if (!job.plan().steps.empty() && any_gate(std::mem_fn(&Gate::closed))) return wait();
  ASSIGN_OR_RETURN(const bool started, job.start(replicas_));
  if (started) return Verdict::kStarted;
  if (!job.memory().has_replicas()) return Verdict::kPlaceAgain;
  if (any_gate(std::mem_fn(&Gate::busy))) return wait();
  // Tensors may have come or gone since it was placed.
  if (job.first_placement() && fleet_.devices.size() > 1) return Verdict::kPlaceAgain;
  job.fail(no_room_for(job));
  return Verdict::kFailed;
}

Status JobQueue::no_room_for(const Job& job) const {
  const Lane& tightest = *std::ranges::max_element(job.lanes(), {}, [&](const Lane& lane) {
    return static_cast<double>(job.memory().bytes_on(lane.state.index)) -
           static_cast<double>(lane.state.room_bytes());
  });
  return fleet_.no_room("the job", job.memory().bytes_on(tightest.state.index),
                        tightest.state.index);
}

/// What no waiting can cure.
Status JobQueue::check_limits(const Job& job) const {
  for (const Lane& lane : job.lanes()) {
    const std::size_t bytes = job.memory().bytes_on(lane.state.index);
    if (bytes > lane.state.memory.capacity_bytes())
      return fleet_.no_room("the job", bytes, lane.state.index);
  }
  if (allocated_size(job.pinned_bytes()) <=
      fleet_.devices[job.plan().home].inlined.tenant_limit_bytes()) {
    return OkStatus();
  }
  return error(reason::kLimitExceeded, "the job has ", format_bytes(job.pinned_bytes()),
               " of inline operands and results; upload the operands instead");
}

/// The job keeps its place in line. Returns what is there now.
JobQueue::Jobs::iterator JobQueue::place_again(Jobs::iterator job) {
  const Job::Origin origin =
      job->memory().has_replicas() ? Job::Origin::kPlacedAgain : Job::Origin::kClient;
  const std::size_t scratch_bytes = job->memory().scratch_bytes();
  JobRequest request = job->withdraw();
  const auto next = waiting_.erase(job);
  StatusOr<Plan> plan = place(fleet_, request, scratch_bytes);
  if (plan.ok())
    return waiting_.emplace(next, fleet_, std::move(request), *std::move(plan), origin);
  request.done(plan.status());
  return next;
}

/// Only out of memory that is free: a replica takes none from anything else.
Status JobQueue::start_replica(const ValueRef& value, std::size_t device) {
  if (value == nullptr || !value->whole()) return OkStatus();
  const DeviceState& state = fleet_.devices[device];
  Replica& replica = value->replicas()[device];
  if (replica.copying || replica.memory != nullptr ||
      allocated_size(value->size_bytes()) >
          std::min(state.memory.free_bytes(), state.room_bytes())) {
    return OkStatus();
  }
  JobRequest request{
      .inputs = {value}, .done = [this, value, device](StatusOr<JobOutcome> outcome) {
        value->replicas().erase(device);
        if (outcome.ok())
          replicas_.add(value, device, std::move(outcome->outputs[0].value->memory(0)));
      }};
  PlanSetting setting = setting_for(fleet_, request);
  setting.home = device;
  Job& job = running_.emplace_back(fleet_, std::move(request), make_copy_plan(setting),
                                   Job::Origin::kReplica);
  ASSIGN_OR_RETURN(replica.copying, job.start(replicas_));
  if (!replica.copying) running_.pop_back();
  return OkStatus();
}

void JobQueue::abort(Time now, const Status& running, const Status& waiting) {
  for (Job& job : running_) {
    job.fail(running);
    job.answer(now);
  }
  while (!waiting_.empty()) {
    waiting_.front().fail(waiting);
    end(waiting_, waiting_.begin(), now);
  }
}

void JobQueue::report(std::vector<DeviceStatus>& devices) const {
  for (const Job& job : waiting_) {
    for (const Lane& lane : job.lanes()) ++devices[lane.state.index].queued_jobs;
  }
  for (const Job& job : running_) {
    for (const Lane& lane : job.lanes()) {
      devices[lane.state.index].running_jobs += job.makes_replica() ? 0 : 1;
      devices[lane.state.index].queued_steps += lane.queued_steps();
    }
  }
}

}  // namespace telemat
