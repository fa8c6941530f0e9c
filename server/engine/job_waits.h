#pragma once

#include <map>

#include "server/engine/job_table.h"
#include "server/engine/loop.h"

namespace telemat {

inline constexpr std::size_t kMostJobWaits = 4096;

/// The default one stands for a wait that was answered at once.
struct WaitId {
  JobNumber job = 0;
  std::uint64_t serial = 0;
  auto operator<=>(const WaitId&) const = default;
};

/// The calls that wait to hear how a job ends. All of it needs a turn.
class JobWaits {
 public:
  JobWaits(Loop& loop, const JobTable& table, bool several_tenants)
      : loop_(loop), table_(table), places_(kMostJobWaits, several_tenants) {}

  /// The job must be in the table. The wait counts against `asker`, and may be refused.
  WaitId add(const Tenant& asker, const Tenant& owner, JobNumber job, Time until,
             Completion<JobView> done);
  void remove(WaitId wait);
  void job_ended(JobNumber job, const JobView& view);

  void expire();
  bool has_timers() const { return soonest_ != Time::max(); }

 private:
  struct Wait {
    Tenant asker;
    Tenant owner;
    Time until;
    Completion<JobView> done;
  };
  using Table = std::map<WaitId, Wait>;

  Table::iterator answer(Table::iterator wait, StatusOr<JobView> view);

  Loop& loop_;
  const JobTable& table_;
  Ration places_;
  Table waits_;
  std::uint64_t made_ = 0;
  Time soonest_ = Time::max();  ///< No wait's time comes before this.
};

}  // namespace telemat
