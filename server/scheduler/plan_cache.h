#pragma once

#include <list>
#include <unordered_map>

#include "server/scheduler/job_request.h"
#include "server/scheduler/prepared_plan.h"

namespace telemat {

/// The plans that were used last, by recipe and setting.
class PlanCache {
 public:
  /// Plans keep their kernels loaded, so the capacity is in steps.
  explicit PlanCache(std::size_t capacity_steps) : capacity_(capacity_steps) {}

  /// Plans the request, unless an earlier one had the same recipe and setting.
  StatusOr<PlanRef> get(const JobRequest& request, const PlanSetting& setting);

 private:
  struct Entry {
    std::uint64_t recipe;
    PlanSetting setting;
    PlanRef plan;
  };
  using Entries = std::list<Entry>;

  void erase(Entries::iterator entry);

  std::size_t capacity_;
  std::size_t weight_ = 0;
  Entries recent_;
  std::unordered_multimap<std::uint64_t, Entries::iterator> index_;
};

}  // namespace telemat
