// Chooses where a job runs.
#pragma once

#include "server/scheduler/fleet.h"
#include "server/scheduler/plan_cache.h"

namespace telemat {

/// A placement that awaits a long plan. It goes on from the node as it was when it began, and so
/// asks for only a few plans, however loads and rooms change meanwhile.
struct Placing {
  struct Sight {
    double load_seconds = 0;
    std::size_t room_bytes = 0;
    std::size_t returning_bytes = 0;  ///< Of the job's spilled inputs.
  };

  std::size_t scratch_bytes = 0;
  std::vector<Sight> devices{};  ///< Empty if the job has no choice.
  PlanCache::Orders orders{};
  std::optional<PlanSetting> setting{};

  /// If so, `place` must be called again.
  bool goes_on() const { return orders.back()->lets_a_job_go(); }
};

/// The node as it is now, and where these inputs are.
PlanSetting setting_for(const Fleet& fleet, const JobRequest& request);

/// The job's plan, with its home where its operands are, or else on the least loaded device with
/// room for it and `scratch_bytes` more. If none has, it gives the plan that would be best.
/// While it leaves the request's `placing` set, the plan is an empty one, for the job to wait with.
StatusOr<PlanRef> place(const Fleet& fleet, PlanCache& plans, JobRequest& request,
                        std::size_t scratch_bytes = 0);

/// Time that a job loses because a device lacks one of its unsharded inputs.
struct Miss {
  std::size_t input = 0;
  std::size_t device = 0;
  double seconds = 0;
};

/// For a job that has just been placed: the copies that it makes of its inputs, and the queue that
/// they keep it in while another device is free.
std::vector<Miss> misses_of(const Fleet& fleet, const JobRequest& request, const Plan& plan);

}  // namespace telemat
