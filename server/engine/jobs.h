#pragma once

#include <map>
#include <memory>
#include <span>

#include "core/program.h"
#include "server/engine/job_log.h"
#include "server/engine/job_runner.h"
#include "server/engine/job_table.h"
#include "server/engine/job_waits.h"
#include "server/engine/profiler.h"
#include "server/engine/queue_room.h"
#include "telemat/status.h"

namespace telemat {

/// A job as it is handed to the engine. Inline operands must match their types.
struct JobOrder {
  Program program{};
  /// If not OK, the job could not be read. The ids among the program's outputs get this error.
  Status refusal{};
  std::vector<LeasedId> release{};  ///< These go first.
  /// Runs once, on any thread that uses the engine, outside its lock. Not for `submit`.
  Completion<JobResult> done{};
  Time deadline = Time::max();  ///< It is then stopped with DEADLINE_EXCEEDED.
  std::uint64_t tag = 0;        ///< What `cancel_tags` knows it by.
  /// Set when it is accepted: a bound on the size of it and of its reply.
  std::size_t weight_bytes = 0;
};

/// Accepts jobs, stops those that nobody wants any more, and tells what became of them. A stopped
/// job writes nothing and its leased outputs hold the error, unless it had begun to commit.
/// Thread-safe; completions run outside the engine's lock.
class Jobs {
 public:
  explicit Jobs(EngineState& state);

  // For a call with one job.
  /// Refuses the job if the queue is full. The number is 0 if it was refused.
  JobNumber execute(const Sender& sender, JobOrder order);
  /// Its call has ended. Does nothing if the job has too.
  void drop(const Tenant& tenant, JobNumber number);

  // For a stream.
  /// Takes orders from the front, and says how many. It stops once they weigh `room_bytes` or have
  /// had their share of the lock, and before one that the queue has no room for. A stream with
  /// many jobs leaves part of the queue to others.
  std::size_t feed(const Sender& sender, const FlowRef& flow, std::span<JobOrder* const> orders,
                   std::size_t room_bytes);
  /// For orders of which `feed` took none: completes when it is worth calling again, which the
  /// caller must then do, if only with no orders.
  void await_room(const Tenant& tenant, const FlowRef& flow, std::span<JobOrder* const> orders,
                  Completion<bool> done);
  void release(const Tenant& tenant, std::span<const LeasedId> ids);
  void cancel_tags(const FlowRef& flow, std::vector<std::uint64_t> tags);
  /// Its call has ended. `feed` takes no more, and its jobs are dropped; one that writes leased
  /// ids only once their leases have ended.
  void end_flow(const FlowRef& flow);

  // For JobService, whose proto gives the rules.
  /// `id` may be empty. Two programs are taken to be the same if their `digest` is.
  StatusOr<JobInfo> submit(const Sender& sender, JobOrder order, const std::string& id = {},
                           std::string digest = {});
  /// Completes when the job ends, or at `until`.
  WaitId wait(const Tenant& tenant, const std::string& id, Time until, Completion<JobView> done);
  /// Completes when the job ends. `owner` is empty for the caller's own.
  WaitId cancel(const Caller& caller, const Tenant& owner, const std::string& id,
                Completion<JobView> done);
  /// Completes that `wait` or `cancel` with CANCELLED, if it is still open. The job is untouched.
  void stop_waiting(WaitId wait);
  StatusOr<JobPage> list(const Caller& caller, bool all_tenants, const std::string& page_token,
                         std::size_t page_size);

  /// Blocks until no job is left, which it then says, or until `deadline`.
  bool drain(Time deadline);

  // These need a turn.
  /// Accepted and not yet answered.
  std::size_t size() const { return room_.jobs(); }
  void report(std::map<Tenant, TenantStatus>& tenants) const { table_.report(tenants); }
  std::vector<RecentJob> recent(const Caller& caller) const;
  /// Does what is due, and what could not be done inside the scheduler's completions. It must come
  /// before the scheduler's advance, which would otherwise start jobs that are out of time.
  void advance();
  bool can_advance() const { return runner_.can_advance() || room_.can_wake(); }
  bool has_timers() const {
    return !deadlines_.empty() || waits_.has_timers() || table_.has_timers();
  }

 private:
  /// A job that is wanted only while one of `leases` lasts.
  struct Unattended {
    JobRecord* job;
    std::vector<std::string> leases;
  };

  /// The job must then be given to `begin`.
  StatusOr<RecordRef> admit(const Sender& sender, const FlowRef& flow, JobOrder& order);
  Status accept(JobRecord& job);
  void begin(const RecordRef& job);
  JobNumber take(const Sender& sender, const FlowRef& flow, JobOrder& order);
  void retire(JobRecord& job, const StatusOr<JobResult>& result);

  void stop(const JobRecord& job, const Status& why);
  /// False if it writes no leased id.
  bool tie_to_leases(JobRecord& job);
  void stop_unwanted();

  EngineState& state_;
  Recipes recipes_;
  QueueRoom room_;
  JobTable table_;
  JobLog log_{state_.tallies};
  Profiler profiler_;
  JobWaits waits_;
  JobRunner runner_;
  std::map<std::pair<Time, JobNumber>, JobRecord*> deadlines_;
  std::map<JobNumber, Unattended> unattended_;
  /// Leases::ended when `unattended_` was last looked through; empty if it has grown since.
  std::optional<std::uint64_t> leases_ended_;
  std::vector<Completion<bool>> on_idle_;
};

}  // namespace telemat
