#include "server/scheduler/job_queue.h"

#include <algorithm>

#include "server/plan/planner.h"
#include "server/scheduler/placement.h"

namespace telemat {

void JobQueue::submit(JobRequest request) {
  StatusOr<PlanRef> plan = place_within_bounds(request, 0);
  if (!plan.ok()) return request.done(plan.status());
  note_misses(request, (*plan)->plan());
  waiting_.emplace_back(fleet_, std::move(request), *std::move(plan),
                        Job::Ticket{.number = ++arrivals_, .rooms = fleet_.rooms()});
}

/// A program of a few bytes can have a plan of many megabytes, which the queue's limits do not see.
StatusOr<PlanRef> JobQueue::place_within_bounds(JobRequest& request, std::size_t scratch_bytes) {
  constexpr std::size_t kSmallPlanBytes = std::size_t{256} << 10;
  constexpr std::size_t kMostPlanBytesOfATenant = std::size_t{2} << 30;
  constexpr std::size_t kJobsInASharedPlan = 8;  // So many jobs' own records weigh as much as it.
  ASSIGN_OR_RETURN(PlanRef plan, place(fleet_, plans_, request, scratch_bytes));
  if (plan->host_bytes() <= kSmallPlanBytes) return plan;
  std::size_t held = 0;
  const Account& account = fleet_.accounts.of(request.sender.tenant);
  for (const Jobs* jobs : {&waiting_, &running_}) {
    for (const Job& job : *jobs) {
      if (&job.account() != &account) continue;
      const PlanRef& own = job.prepared_plan();
      held += own->host_bytes() / (own == plan ? kJobsInASharedPlan : 1);
    }
  }
  if (held < kMostPlanBytesOfATenant) return plan;
  return error(reason::kBusy, "the plans of this tenant's queued jobs take ", format_bytes(held),
               " of the server's memory, and the limit is ", format_bytes(kMostPlanBytesOfATenant),
               "; try again once some have ended");
}

void JobQueue::note_misses(const JobRequest& request, const Plan& plan) {
  for (const Miss& miss : misses_of(fleet_, request, plan)) {
    const auto& value = std::get<ValueRef>(request.inputs[miss.input]);
    if (!request.explain && replicas_.miss(*value, miss.device, miss.seconds))
      wanted_replicas_.emplace_back(value, miss.device);
  }
}

StatusOr<Pace> JobQueue::advance(Time now) {
  if (waiting_.empty() && running_.empty() && wanted_replicas_.empty()) {
    RETURN_IF_ERROR(allocator_.advance());
    return plans_.advance() ? Pace::kWorking : Pace::kIdle;
  }
  // A job can end with no event to wait for, and so make room for another.
  bool staging = false;
  for (bool ended = true; ended;) {
    for (Job& job : running_) {
      job.heed();
      RETURN_IF_ERROR(job.retire_steps());
    }
    RETURN_IF_ERROR(allocator_.advance());
    const std::size_t before = waiting_.size() + running_.size();
    RETURN_IF_ERROR(admit(now));
    ended = waiting_.size() + running_.size() < before;
    // Asked first, since the copies may end at any moment, and nothing tells of it.
    staging = std::ranges::any_of(running_, &Job::is_staging);
    RETURN_IF_ERROR(dispatcher_.run(running_, fleet_.devices.size(),
                                    waiting_.empty() && !allocator_.owes(), now));
    for (auto job = running_.begin(); job != running_.end();) {
      const bool finished = job->finished();
      job = finished ? end(running_, job, now) : std::next(job);
      ended = ended || finished;
    }
  }
  return plans_.advance() || compiling_ || turn_freed_ || staging ||
                 std::ranges::any_of(running_, &Job::has_queued_steps)
             ? Pace::kWorking
             : Pace::kIdle;
}

JobQueue::Jobs::iterator JobQueue::end(Jobs& jobs, Jobs::iterator job, Time now) {
  job->answer(now);
  // The jobs of a merged one that fails will run again.
  const bool counts =
      !job->ticket().replica && !job->explains() && !(job->failed() && job->merged_jobs() > 1);
  for (const Lane& lane : job->lanes()) lane.state.finished_jobs += counts ? job->merged_jobs() : 0;
  return jobs.erase(job);
}

Status JobQueue::admit(Time now) {
  compiling_ = false;
  turn_freed_ = false;
  if (waiting_.empty() && wanted_replicas_.empty()) return OkStatus();
  line_up_.order(waiting_, now);
  Gates gates(fleet_, allocator_, running_);

  for (auto job = waiting_.begin(); job != waiting_.end();) {
    const bool had_turn = job->turn().has_value();
    ASSIGN_OR_RETURN(const Verdict verdict, judge(*job, gates));
    turn_freed_ = turn_freed_ || (had_turn && (verdict != Verdict::kWait || !job->turn()));
    switch (verdict) {
      case Verdict::kWait:
        ++job;
        break;
      case Verdict::kStarted:
        dispatcher_.enrol(*job, running_);
        gates.started(*job);
        running_.splice(running_.end(), waiting_, job++);
        break;
      case Verdict::kEnded:
        job = end(waiting_, job, now);
        break;
      case Verdict::kPlaceAgain:
        job = place_again(job);
        break;
    }
  }
  for (const auto& [value, device] : std::exchange(wanted_replicas_, {})) {
    if (!gates.is_wanted(device)) RETURN_IF_ERROR(start_replica(value.lock(), device));
  }
  return OkStatus();
}

/// The job keeps its place in line. Returns what is there now.
JobQueue::Jobs::iterator JobQueue::place_again(Jobs::iterator job) {
  Job::Ticket ticket = job->ticket();
  const bool goes_on = job->placing() != nullptr;
  if (!goes_on) {
    ticket.misplacements += job->memory().has_replicas() ? 1 : 0;
    ticket.rooms = fleet_.rooms();
    ticket.cornered_at = 0;
  }
  // It may be given the same plan again, which nothing else keeps if it is very long.
  const PlanRef earlier = job->prepared_plan();
  const std::size_t scratch_bytes = job->memory().scratch_bytes();
  JobRequest request = job->withdraw();
  const auto next = waiting_.erase(job);
  StatusOr<PlanRef> plan = place_within_bounds(request, scratch_bytes);
  if (plan.ok() && goes_on && ticket.misplacements == 0) note_misses(request, (*plan)->plan());
  if (plan.ok())
    return waiting_.emplace(next, fleet_, std::move(request), *std::move(plan), ticket);
  request.done(plan.status());
  return next;
}

/// Only out of memory that is free: a replica takes none from anything else.
Status JobQueue::start_replica(const ValueRef& value, std::size_t device) {
  const auto is_there = [](const Value& source) {
    return source.residence() == Value::Residence::kOnDevices;
  };
  if (value == nullptr || !value->whole() || !is_there(*value)) return OkStatus();
  const DeviceState& state = fleet_.devices[device];
  Replica& replica = value->replicas()[device];
  if (replica.copying || replica.memory != nullptr ||
      allocated_size(value->size_bytes()) >
          std::min(state.memory.free_bytes(), state.room_bytes())) {
    return OkStatus();
  }
  JobRequest request{
      .inputs = {value}, .done = [this, value, device, is_there](StatusOr<JobOutcome> outcome) {
        value->replicas().erase(device);
        if (outcome.ok() && is_there(*value))
          replicas_.add(value, device, std::move(outcome->outputs[0].value->memory(0)));
      }};
  PlanSetting setting = setting_for(fleet_, request);
  setting.home = device;
  Job& job = running_.emplace_back(fleet_, std::move(request),
                                   std::make_shared<PreparedPlan>(make_copy_plan(setting)),
                                   Job::Ticket{.replica = true});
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
    for (const Lane& lane : job.lanes()) devices[lane.state.index].queued_jobs += job.merged_jobs();
  }
  for (const Job& job : running_) {
    for (const Lane& lane : job.lanes()) {
      devices[lane.state.index].running_jobs += job.ticket().replica ? 0 : job.merged_jobs();
      devices[lane.state.index].queued_steps += lane.queued_steps();
    }
  }
}

}  // namespace telemat
