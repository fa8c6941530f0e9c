#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "core/ration.h"
#include "server/engine/job_record.h"
#include "server/engine/limits.h"
#include "telemat/job.h"
#include "telemat/status.h"

namespace telemat {

inline constexpr std::chrono::minutes kJobRecordLifetime{10};

struct JobView {
  JobInfo info;
  std::shared_ptr<const JobResult> result{};  ///< If it has succeeded. It holds no elements.
};

struct JobPage {
  std::vector<JobInfo> jobs;
  std::string next_token;  ///< Empty on the last page.
};

/// Owns the jobs that have not ended, and keeps a receipt for each that was submitted. A job's id
/// and summary are made only when they are asked for. Not thread-safe.
class JobTable {
 public:
  JobTable(const Limits& limits, std::size_t devices);

  /// Gives the job its number.
  void add(const RecordRef& job);
  /// Null if it has ended.
  RecordRef unended(const Tenant& tenant, JobNumber number) const;
  /// Lets go of the job. Gives its last view if it was submitted or is watched.
  std::optional<JobView> end(const JobRecord& job, const StatusOr<JobResult>& result, Time now);

  /// Refuses a job that cannot be submitted, or for whose receipt there is no room.
  Status check_receipt(const Tenant& tenant, const std::string& id, const Program& program,
                       Time now) const;
  /// For a job that was added, and passed that check. `id` is empty for the server's own.
  void keep_receipt(JobRecord& job, const std::string& id, std::string digest);
  /// The submitted job that has the client's `id`, or 0. JOB_ID_IN_USE if its digest is another.
  StatusOr<JobNumber> find_repeat(const Tenant& tenant, const std::string& id,
                                  const std::string& digest) const;

  /// The server's own id for a job.
  std::string id_of(JobNumber number) const;
  StatusOr<JobNumber> find(const Tenant& tenant, const std::string& id) const;
  /// The job must be in the table.
  JobView view(const Tenant& tenant, JobNumber number, Time now) const;
  /// With a null tenant, everybody's. `size` is at least 1.
  StatusOr<JobPage> list(const Tenant* tenant, const std::string& token, std::size_t size,
                         Time now) const;

  void expire(Time now);
  bool has_timers() const { return !expiries_.empty(); }
  void report(std::map<Tenant, TenantStatus>& tenants) const;

 private:
  struct Receipt {
    JobView view;  ///< Until the job ends, its state and elapsed time are stale.
    std::string digest;
    std::size_t size_bytes;
  };
  struct Shelf {
    std::map<JobNumber, RecordRef> unended;
    std::map<JobNumber, Receipt> receipts;
    std::unordered_map<std::string, JobNumber> chosen_ids;
  };
  struct Expiry {
    Time when;
    Tenant tenant;
    JobNumber number;
  };

  const Shelf& shelf_of(const Tenant& tenant) const;
  std::size_t receipt_bytes(const Program& program) const;
  JobInfo describe(const JobRecord& job, Time now) const;

  const std::string id_prefix_ = random_id().substr(0, 8) + ".";
  const Time origin_ = Clock::now();
  const std::size_t devices_;
  const Shelf empty_shelf_{};
  JobNumber last_number_ = 0;
  std::map<Tenant, Shelf> shelves_;
  Ration receipts_;
  Ration receipt_bytes_;
  std::deque<Expiry> expiries_;  ///< By time.
};

}  // namespace telemat
