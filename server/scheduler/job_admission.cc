// Whether a waiting job starts, waits or is refused.
#include <algorithm>

#include "server/scheduler/job_queue.h"
#include "server/scheduler/placement.h"

namespace telemat {
namespace {

/// Whether `job` can count on the end of `other`. Another tenant's uploads and quota are no reason
/// to wait.
bool is_worth_awaiting(const Job& other, const Job& job) {
  return !other.explains() && (&other.account() == &job.account() ||
                               !(other.ticket().waits_for_quota || other.awaits_bytes()));
}

bool is_own_and_earlier(const Job& other, const Job& job) {
  return &other.account() == &job.account() && other.ticket().number < job.ticket().number &&
         !other.explains();
}

}  // namespace

StatusOr<JobQueue::Verdict> JobQueue::judge(Job& job, Gates& gates) {
  job.heed();
  if (job.failed()) return Verdict::kEnded;
  if (const Placing* placing = job.placing()) {
    compiling_ = true;
    return placing->goes_on() ? Verdict::kPlaceAgain : Verdict::kWait;
  }
  if (!job.memory().has_replicas()) return Verdict::kPlaceAgain;
  ASSIGN_OR_RETURN(const bool prepared, job.prepared());
  compiling_ = compiling_ || !prepared;
  if (prepared && job.explains()) return Verdict::kEnded;
  // It must not hold memory that one of its own inputs is waiting for.
  if (!prepared || !job.inputs_placed()) return Verdict::kWait;
  job.fail_with_inputs();
  job.fail(check_limits(job));
  if (job.failed()) return Verdict::kEnded;

  job.ticket().waits_for_quota = !gates.quota_lets_pass(job);
  if (job.ticket().waits_for_quota) {
    job.turn().reset();
    if (job.memory().total_bytes() > job.account().room_bytes()) return judge_over_quota(job);
    gates.waits_for_quota(job);
    return Verdict::kWait;
  }
  if (job.turn()) return judge_by_spilling(job, gates);
  if (!job.memory().has_room()) return judge_without_room(job, gates);
  if (!job.memory().inputs_on_devices()) return judge_by_spilling(job, gates);
  return try_to_start(job, gates);
}

StatusOr<JobQueue::Verdict> JobQueue::try_to_start(Job& job, Gates& gates) {
  if (job.awaits_bytes() && !gates.lets_stall(job)) return Verdict::kWait;
  if (gates.lets_pass(job)) {
    ASSIGN_OR_RETURN(const bool started, job.start(replicas_));
    if (started) return Verdict::kStarted;
    if (!job.memory().has_replicas()) return Verdict::kPlaceAgain;
  }
  return wait_at_gate(job, gates);
}

JobQueue::Verdict JobQueue::wait_at_gate(Job& job, Gates& gates) {
  gates.waits(job);
  job.account().line.short_of_memory = true;
  return Verdict::kWait;
}

/// The tenant's tensors are in its way, and its earlier jobs may be the last users of some.
JobQueue::Verdict JobQueue::judge_over_quota(Job& job) const {
  const Account& account = job.account();
  const std::size_t bytes = job.memory().total_bytes();
  const auto ahead = [&](const Job& other) { return is_own_and_earlier(other, job); };
  if (bytes <= account.quota_less(0) &&
      (std::ranges::any_of(running_, ahead) || std::ranges::any_of(waiting_, ahead))) {
    return Verdict::kWait;
  }
  job.fail(over_quota(account, "the job", bytes));
  return Verdict::kEnded;
}

template <class Counts>
bool JobQueue::is_behind(const Job& job, const Counts& counts) const {
  const std::vector<std::size_t> needs = job.memory().needs();
  return std::ranges::any_of(fleet_.devices, [&](const DeviceState& state) {
    const auto ahead = [&](const Job& other) {
      return counts(other) && other.involves(state.index);
    };
    return needs[state.index] > state.room_bytes() &&
           (std::ranges::any_of(running_, ahead) || std::ranges::any_of(waiting_, ahead));
  });
}

/// If finished tensors are in its way, it holds up no other job. Those that were released go when
/// the earlier jobs that read them end, and so it waits for those, but for no later ones. If it can
/// spill instead, it waits only for its own tenant's, and not for their uploads.
StatusOr<JobQueue::Verdict> JobQueue::judge_without_room(Job& job, Gates& gates) {
  const Job::Ticket& ticket = job.ticket();
  const bool choice = fleet_.devices.size() > 1;
  const bool changed = choice && ticket.rooms != fleet_.rooms();
  // Its first placement could not know of its scratch.
  const bool only_scratch = std::ranges::all_of(job.lanes(), [&](const Lane& lane) {
    return job.plan().demands[lane.state.index].peak_bytes <= lane.state.room_bytes();
  });
  if (choice && ticket.misplacements == 0 && (changed || only_scratch)) return Verdict::kPlaceAgain;

  if (gates.fits_but_for_results(job.memory().needs())) return wait_at_gate(job, gates);

  const Status hopeless = fleet_.host.enabled() ? swapper_.check(job) : OkStatus();
  const bool spills = fleet_.host.enabled() && hopeless.ok();
  const auto counts = [&](const Job& other) {
    if (!spills) return other.ticket().number < ticket.number && is_worth_awaiting(other, job);
    return is_own_and_earlier(other, job) && other.priority() >= job.priority() &&
           !other.awaits_bytes();
  };
  // With a choice, the room that earlier jobs leave may allow a plan that is not hopeless.
  if ((choice || hopeless.ok()) && is_behind(job, counts)) return Verdict::kWait;
  if (ticket.misplacements < 2 && changed) return Verdict::kPlaceAgain;
  if (spills) return judge_by_spilling(job, gates);
  job.fail(hopeless);
  return refuse(job);
}

StatusOr<JobQueue::Verdict> JobQueue::judge_by_spilling(Job& job, Gates& gates) {
  // Others may need the turn, so it does not wait for an upload with it.
  if (job.awaits_bytes()) return Verdict::kWait;
  // The search for victims is long when it fails, so it is made only once more.
  std::uint64_t& cornered_at = job.ticket().cornered_at;
  if (cornered_at != 0 && may_gain_room(job)) return Verdict::kWait;

  const StatusOr<Swapper::Progress> progress = swapper_.advance(job, gates);
  if (has_reason(progress.status(), reason::kDeviceFault)) return progress.status();
  job.fail(progress.status());
  if (job.failed()) return Verdict::kEnded;
  if (*progress == Swapper::Progress::kNoRoom) {
    job.turn().reset();
    if (std::exchange(cornered_at, arrivals_) != 0) return refuse(job);
    job.ticket().uploads = swapper_.uploads_beside(job);
    return may_gain_room(job) ? Verdict::kWait : refuse(job);
  }
  if (job.turn()) cornered_at = 0;
  if (*progress == Swapper::Progress::kReady) return try_to_start(job, gates);
  job.account().line.short_of_memory = true;
  return Verdict::kWait;
}

/// Tensors that are moving or arriving, and the results of running jobs, cannot be spilled yet.
bool JobQueue::may_gain_room(const Job& job) const {
  const auto earlier = [&](const Job& other) {
    return other.ticket().number < job.ticket().number && is_worth_awaiting(other, job);
  };
  const auto was_running = [&](const Job& other) {
    const auto shared = [&](const Lane& lane) { return job.involves(lane.state.index); };
    return other.ticket().number <= job.ticket().cornered_at && is_worth_awaiting(other, job) &&
           std::ranges::any_of(other.lanes(), shared);
  };
  const auto arriving = [](const std::weak_ptr<Value>& upload) {
    const ValueRef value = upload.lock();
    return value != nullptr && !value->whole() && value->failure().ok();
  };
  const bool unsettled = swapper_.busy() || std::ranges::any_of(job.ticket().uploads, arriving);
  return (unsettled && !job.memory().has_room()) || std::ranges::any_of(running_, was_running) ||
         is_behind(job, earlier);
}

JobQueue::Verdict JobQueue::refuse(Job& job) const {
  const std::vector<std::size_t> needs = job.memory().needs();
  // If none lacks room outright, stalled jobs hold it.
  const std::size_t device =
      std::ranges::max_element(fleet_.devices, {}, [&](const DeviceState& state) {
        return std::pair{needs[state.index] > state.room_bytes(), needs[state.index]};
      })->index;
  const bool returns = needs[device] > job.memory().bytes_on(device);
  job.fail(fleet_.no_room(returns ? "the job, with its spilled operands," : "the job",
                          needs[device], device));
  return Verdict::kEnded;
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

}  // namespace telemat
