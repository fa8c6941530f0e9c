#pragma once

#include <list>
#include <unordered_map>

#include "server/scheduler/long_plan.h"

namespace telemat {

/// The plans that were used last, by recipe and setting, and the long ones that are in use.
class PlanCache {
 public:
  /// The long plans that one placement of a job has asked for. It awaits the last.
  using Orders = std::vector<std::shared_ptr<LongPlan>>;

  /// Plans keep their kernels loaded, so the capacity is in steps. A few plans that are too long
  /// for it are kept besides.
  explicit PlanCache(std::size_t capacity_steps);

  /// Plans the request, unless an earlier one had the same recipe and setting. If that would take
  /// long and the request has a `plan_apart`, the plan joins `orders`, and the error
  /// `is_unfinished` until it has arrived.
  StatusOr<PlanRef> get(const JobRequest& request, const PlanSetting& setting, Orders& orders);

  /// Ends a turn, and frees a little of the long plans that have been dropped. Says whether more
  /// is left.
  bool advance();

 private:
  /// Plans of up to so much weight together.
  class Shelf {
   public:
    explicit Shelf(std::size_t capacity) : capacity_(capacity) {}

    std::size_t capacity() const { return capacity_; }
    /// Null if it has none that is sound.
    PlanRef find(std::uint64_t recipe, const PlanSetting& setting);
    void add(std::uint64_t recipe, const PlanSetting& setting, PlanRef plan, std::size_t weight);

   private:
    struct Entry {
      std::uint64_t recipe;
      PlanSetting setting;
      PlanRef plan;
      std::size_t weight;
    };
    using Entries = std::list<Entry>;

    void erase(Entries::iterator entry);

    std::size_t capacity_;
    std::size_t weight_ = 0;
    Entries recent_;
    std::unordered_multimap<std::uint64_t, Entries::iterator> index_;
  };

  std::shared_ptr<LongPlan> find_in_use(std::uint64_t recipe, const PlanSetting& setting) const;
  void note_in_use(std::uint64_t recipe, const std::shared_ptr<LongPlan>& plan);
  StatusOr<PlanRef> collect(std::uint64_t recipe, LongPlan& order);
  void keep(std::uint64_t recipe, const PlanSetting& setting, const PlanRef& plan);

  std::shared_ptr<PlanUpkeep> upkeep_ = std::make_shared<PlanUpkeep>();
  Shelf usual_;
  Shelf long_;
  std::unordered_multimap<std::uint64_t, std::weak_ptr<LongPlan>> in_use_;  ///< By recipe.
  std::size_t sweep_at_ = 0;  ///< The size at which `in_use_` is cleared of those that have gone.
};

}  // namespace telemat
