#include "server/scheduler/long_plan.h"

namespace telemat {
namespace {

constexpr std::size_t kMostStepsSetUpInATurn = 4096;

}  // namespace

LongPlan::LongPlan(const JobRequest& request, const PlanSetting& setting,
                   std::shared_ptr<PlanUpkeep> upkeep)
    : task_(new Task{request.plan, setting}), upkeep_(std::move(upkeep)) {
  // Weak, so that work which is dropped while it is queued holds no program.
  request.plan_apart(request.sender, [wanted = std::weak_ptr(task_), turn = &upkeep_->turn] {
    const std::shared_ptr<Task> task = wanted.lock();
    if (task == nullptr) return;
    PlanSetting watched = task->setting;
    watched.abandoned = &task->abandoned;
    if (StatusOr<Plan> plan = task->plan(std::move(watched)); plan.ok()) {
      task->result = std::make_unique<PreparedPlan>(*std::move(plan), turn);
    } else {
      task->result = plan.status();
    }
    task->done = true;
  });
}

LongPlan::~LongPlan() {
  task_->abandoned = true;
  if (task_->done && task_->result.ok()) upkeep_->unwanted.push_back(*std::move(task_->result));
}

bool LongPlan::lets_a_job_go() {
  if (!has_arrived()) return false;
  if (std::exchange(last_turn_, upkeep_->turn) != upkeep_->turn) steps_in_turn_ = 0;
  if (steps_in_turn_ >= kMostStepsSetUpInATurn) return false;
  steps_in_turn_ += task_->result.ok() ? (*task_->result)->plan().steps.size() : 0;
  return true;
}

StatusOr<PlanRef> LongPlan::result() {
  RETURN_IF_ERROR(task_->result.status());
  return PlanRef(shared_from_this(), task_->result->get());
}

}  // namespace telemat
