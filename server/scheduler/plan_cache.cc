#include "server/scheduler/plan_cache.h"

#include <algorithm>

namespace telemat {
namespace {

/// No one plan may take more than one part in this many of the cache.
constexpr std::size_t kFewestPlans = 8;

std::size_t weight_of(const Plan& plan) {
  return std::max({plan.steps.size(), plan.buffers.size() / 8, std::size_t{1}});
}

}  // namespace

StatusOr<PlanRef> PlanCache::get(const JobRequest& request, const PlanSetting& setting) {
  const auto [first, last] = index_.equal_range(request.recipe);
  const auto found =
      std::find_if(first, last, [&](const auto& each) { return each.second->setting == setting; });
  if (found != last) {
    const auto entry = found->second;
    if (!entry->plan->spoiled()) {
      recent_.splice(recent_.begin(), recent_, entry);
      return entry->plan;
    }
    erase(entry);
  }
  ASSIGN_OR_RETURN(Plan fresh, request.plan(setting));
  const std::size_t weight = weight_of(fresh);
  auto plan = std::make_shared<PreparedPlan>(std::move(fresh));
  if (request.recipe == 0 || weight > capacity_ / kFewestPlans) return plan;
  recent_.push_front({request.recipe, setting, plan});
  index_.emplace(request.recipe, recent_.begin());
  weight_ += weight;
  while (weight_ > capacity_) erase(std::prev(recent_.end()));
  return plan;
}

void PlanCache::erase(Entries::iterator entry) {
  const auto [first, last] = index_.equal_range(entry->recipe);
  index_.erase(std::find_if(first, last, [&](const auto& each) { return each.second == entry; }));
  weight_ -= weight_of(entry->plan->plan());
  recent_.erase(entry);
}

}  // namespace telemat
