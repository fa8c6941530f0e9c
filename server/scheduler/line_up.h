#pragma once

#include <list>

#include "server/scheduler/job.h"

namespace telemat {

/// Orders the jobs that wait for memory: first the tenant that is owed most device time, and within
/// a tenant by priority and then by arrival. A tenant's oldest job leads its line once it has been
/// the oldest for a few seconds, so priorities cannot keep one out for ever.
class LineUp {
 public:
  /// It clears each of their tenants' `short_of_memory`, for the pass that follows to set.
  void order(std::list<Job>& waiting, Time now);

 private:
  std::uint64_t passes_ = 0;
  std::vector<std::pair<Account*, std::uint64_t>> lines_;  ///< With their former oldest jobs.
};

}  // namespace telemat
