#pragma once

#include "server/engine/job_record.h"
#include "server/engine/tallies.h"
#include "telemat/status.h"

namespace telemat {

/// Tallies jobs as they come and go, and remembers each tenant's last few. Every job passes here,
/// so text is made only when it is asked for. Not thread-safe.
class JobLog {
 public:
  /// The tallies must outlive it.
  explicit JobLog(Tallies& tallies) : tallies_(tallies) {}

  void refused(const JobRecord& job, const Status& why);
  void accepted(const JobRecord& job);
  /// `id` is empty unless its sender chose one.
  void ended(const JobRecord& job, const StatusOr<JobResult>& result, std::string id, Time now);

  /// Newest first. `id_of` gives the server's own id for a job.
  std::vector<RecentJob> recent(const Caller& caller, Time now,
                                const std::function<std::string(JobNumber)>& id_of) const;

 private:
  static constexpr std::size_t kRecentJobs = 32;

  struct Entry {
    JobNumber number = 0;
    std::string id;
    RecipeRef recipe;
    bool explain = false;
    Destination first_output;
    JobEnding ending = JobEnding::kSucceeded;
    std::string reason;
    std::uint32_t device = 0;
    StageSeconds seconds{};
    double total_seconds = 0;
    Time end;
  };
  struct Ring {
    std::array<Entry, kRecentJobs> entries;
    std::size_t added = 0;
  };

  Tallies& tallies_;
  std::map<Tenant, Ring> rings_;
};

}  // namespace telemat
