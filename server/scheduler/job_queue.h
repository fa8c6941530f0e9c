#pragma once

#include <list>

#include "server/scheduler/allocator.h"
#include "server/scheduler/dispatch.h"
#include "server/scheduler/gates.h"
#include "server/scheduler/line_up.h"
#include "server/scheduler/plan_cache.h"
#include "server/scheduler/swapper.h"

namespace telemat {

/// The node's jobs, from their placement to their answer.
class JobQueue {
 public:
  JobQueue(Fleet& fleet, Replicas& replicas, Allocator& allocator, Spills& spills)
      : fleet_(fleet),
        replicas_(replicas),
        allocator_(allocator),
        swapper_(fleet, allocator, spills) {}

  /// From now on, keeps plans of up to so many steps together.
  void keep_plans(std::size_t steps) { plans_ = PlanCache(steps); }

  /// A job that cannot be planned is answered at once.
  void submit(JobRequest request);

  /// Does all that can be done without waiting. An error means that a device is lost.
  StatusOr<Pace> advance(Time now);

  /// Answers everything at once: jobs that have started with `running`, the rest with `waiting`.
  void abort(Time now, const Status& running, const Status& waiting);

  std::list<Job>& running() { return running_; }

  void report(std::vector<DeviceStatus>& devices) const;

 private:
  using Jobs = std::list<Job>;

  enum class Verdict : std::uint8_t { kWait, kStarted, kEnded, kPlaceAgain };

  StatusOr<PlanRef> place_within_bounds(JobRequest& request, std::size_t scratch_bytes);
  void note_misses(const JobRequest& request, const Plan& plan);
  Status admit(Time now);
  StatusOr<Verdict> judge(Job& job, Gates& gates);
  StatusOr<Verdict> try_to_start(Job& job, Gates& gates);
  static Verdict wait_at_gate(Job& job, Gates& gates);
  Verdict judge_over_quota(Job& job) const;
  StatusOr<Verdict> judge_without_room(Job& job, Gates& gates);
  StatusOr<Verdict> judge_by_spilling(Job& job, Gates& gates);
  /// Whether a job that `counts` involves a device where this one lacks room.
  template <class Counts>
  bool is_behind(const Job& job, const Counts& counts) const;
  bool may_gain_room(const Job& job) const;
  Verdict refuse(Job& job) const;
  Status check_limits(const Job& job) const;
  Jobs::iterator place_again(Jobs::iterator job);
  Status start_replica(const ValueRef& value, std::size_t device);
  Jobs::iterator end(Jobs& jobs, Jobs::iterator job, Time now);

  Fleet& fleet_;
  Replicas& replicas_;
  Allocator& allocator_;
  Swapper swapper_;
  PlanCache plans_{0};
  LineUp line_up_;
  Dispatcher dispatcher_;
  Jobs waiting_;
  Jobs running_;
  std::vector<std::pair<std::weak_ptr<Value>, std::size_t>> wanted_replicas_;  ///< With the device.
  std::uint64_t arrivals_ = 0;
  bool compiling_ = false;   ///< Or planning.
  bool turn_freed_ = false;  ///< In the last pass, and so too late for the jobs before.
};

}  // namespace telemat
