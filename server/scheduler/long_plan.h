#pragma once

#include <atomic>
#include <memory>

#include "server/scheduler/job_request.h"
#include "server/scheduler/prepared_plan.h"

namespace telemat {

/// What the long plans of one scheduler share, so that each takes only a little of any turn.
struct PlanUpkeep {
  std::uint64_t turn = 1;
  std::vector<std::unique_ptr<PreparedPlan>> unwanted{};  ///< These are being taken apart.
};

/// A plan that another thread makes, for all the jobs that want it. Only the scheduler's thread may
/// use or drop it. Dropping it stops the work.
class LongPlan : public std::enable_shared_from_this<LongPlan> {
 public:
  /// Hands the work to the request's `plan_apart`.
  LongPlan(const JobRequest& request, const PlanSetting& setting,
           std::shared_ptr<PlanUpkeep> upkeep);
  LongPlan(const LongPlan&) = delete;
  LongPlan& operator=(const LongPlan&) = delete;
  ~LongPlan();

  const PlanSetting& setting() const { return task_->setting; }
  bool has_arrived() const { return task_->done; }
  /// Whether it has arrived, and one more of the jobs that await it may be set up in this turn.
  bool lets_a_job_go();
  /// Once it has arrived. The plan keeps this alive.
  StatusOr<PlanRef> result();

 private:
  struct Task {
    const std::function<StatusOr<Plan>(PlanSetting)> plan;
    const PlanSetting setting;
    std::atomic<bool> abandoned = false;
    std::atomic<bool> done = false;  ///< From then on the other thread leaves `result` alone.
    StatusOr<std::unique_ptr<PreparedPlan>> result{};
  };

  std::shared_ptr<Task> task_;
  std::shared_ptr<PlanUpkeep> upkeep_;
  std::uint64_t last_turn_ = 0;
  std::size_t steps_in_turn_ = 0;  ///< Of the jobs that it let go then.
};

}  // namespace telemat
