#include "server/scheduler/plan_cache.h"

#include <algorithm>

#include "server/plan/planner.h"

namespace telemat {
namespace {

/// No one plan may take more than one part in this many of the cache. The shelf of longer plans is
/// many times as large, and holds no more than this many.
constexpr std::size_t kFewestPlans = 8;
constexpr std::size_t kLongShelfFactor = 16;

/// About 0.2 ms. Other jobs wait for whatever is planned in the scheduler's turn.
constexpr std::size_t kMostWorkInATurn = 160;

std::size_t weight_of(const Plan& plan) {
  return std::max({plan.steps.size(), plan.buffers.size() / 8, std::size_t{1}});
}

}  // namespace

PlanCache::PlanCache(std::size_t capacity_steps)
    : usual_(capacity_steps), long_(kLongShelfFactor * capacity_steps) {}

StatusOr<PlanRef> PlanCache::get(const JobRequest& request, const PlanSetting& setting,
                                 Orders& orders) {
  const std::uint64_t recipe = request.recipe;
  if (PlanRef kept = usual_.find(recipe, setting)) return kept;
  if (PlanRef kept = long_.find(recipe, setting)) return kept;
  for (const std::shared_ptr<LongPlan>& order : orders) {
    if (order->setting() == setting) return collect(recipe, *order);
  }
  std::shared_ptr<LongPlan> order = find_in_use(recipe, setting);
  if (order == nullptr) {
    PlanSetting bounded = setting;
    if (request.plan_apart) bounded.most_work = kMostWorkInATurn;
    StatusOr<Plan> fresh = request.plan(std::move(bounded));
    if (fresh.ok()) {
      auto plan = std::make_shared<PreparedPlan>(*std::move(fresh));
      keep(recipe, setting, plan);
      return plan;
    }
    if (!is_unfinished(fresh.status())) return fresh.status();
    order = std::make_shared<LongPlan>(request, setting, upkeep_);
    note_in_use(recipe, order);
  }
  return collect(recipe, *orders.emplace_back(std::move(order)));
}

StatusOr<PlanRef> PlanCache::collect(std::uint64_t recipe, LongPlan& order) {
  if (!order.has_arrived()) return absl::CancelledError();
  ASSIGN_OR_RETURN(PlanRef plan, order.result());
  keep(recipe, order.setting(), plan);
  return plan;
}

std::shared_ptr<LongPlan> PlanCache::find_in_use(std::uint64_t recipe,
                                                 const PlanSetting& setting) const {
  for (auto [next, last] = in_use_.equal_range(recipe); next != last; ++next) {
    std::shared_ptr<LongPlan> plan = next->second.lock();
    if (plan == nullptr || plan->setting() != setting) continue;
    const StatusOr<PlanRef> made = plan->has_arrived() ? plan->result() : absl::CancelledError();
    if (!made.ok() || !(*made)->spoiled()) return plan;
  }
  return nullptr;
}

void PlanCache::note_in_use(std::uint64_t recipe, const std::shared_ptr<LongPlan>& plan) {
  if (recipe == 0) return;
  if (in_use_.size() >= sweep_at_) {
    std::erase_if(in_use_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * in_use_.size() + 1;
  }
  in_use_.emplace(recipe, plan);
}

void PlanCache::keep(std::uint64_t recipe, const PlanSetting& setting, const PlanRef& plan) {
  if (recipe == 0) return;
  const std::size_t weight = weight_of(plan->plan());
  if (weight <= usual_.capacity() / kFewestPlans) {
    usual_.add(recipe, setting, plan, weight);
  } else if (weight <= long_.capacity()) {
    long_.add(recipe, setting, plan, std::max(weight, long_.capacity() / kFewestPlans));
  }
}

bool PlanCache::advance() {
  ++upkeep_->turn;
  std::erase_if(upkeep_->unwanted, [](const auto& plan) { return plan->take_apart(); });
  return !upkeep_->unwanted.empty();
}

PlanRef PlanCache::Shelf::find(std::uint64_t recipe, const PlanSetting& setting) {
  const auto [first, last] = index_.equal_range(recipe);
  const auto found =
      std::find_if(first, last, [&](const auto& each) { return each.second->setting == setting; });
  if (found == last) return nullptr;
  const auto entry = found->second;
  if (entry->plan->spoiled()) {
    erase(entry);
    return nullptr;
  }
  recent_.splice(recent_.begin(), recent_, entry);
  return entry->plan;
}

void PlanCache::Shelf::add(std::uint64_t recipe, const PlanSetting& setting, PlanRef plan,
                           std::size_t weight) {
  recent_.push_front({recipe, setting, std::move(plan), weight});
  index_.emplace(recipe, recent_.begin());
  weight_ += weight;
  while (weight_ > capacity_) erase(std::prev(recent_.end()));
}

void PlanCache::Shelf::erase(Entries::iterator entry) {
  const auto [first, last] = index_.equal_range(entry->recipe);
  index_.erase(std::find_if(first, last, [&](const auto& each) { return each.second == entry; }));
  weight_ -= entry->weight;
  recent_.erase(entry);
}

}  // namespace telemat
