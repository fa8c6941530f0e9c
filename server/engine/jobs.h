#pragma once

#include <list>
#include <memory>
#include <span>

#include "core/program.h"
#include "server/engine/merger.h"
#include "server/engine/state.h"

namespace telemat {

/// A job as it is handed to the engine. Inline operands must match their types.
struct JobOrder {
  Program program{};
  /// If not OK, the job could not be read. The ids among the program's outputs get this error.
  Status refusal{};
  std::vector<LeasedId> release{};  ///< These go first.
  /// Runs on any thread that uses the engine, outside its lock.
  Completion<JobResult> done{};
  /// Set when it is accepted: a bound on the size of it and of its reply.
  std::size_t weight_bytes = 0;
};

/// Takes a program from acceptance to its answer: checks it, waits for its leased inputs, merges it
/// with its like, hands it to the scheduler, and commits its results. Thread-safe.
class Jobs {
 public:
  explicit Jobs(EngineState& state)
      : state_(state),
        recipes_(state.limits.max_kernels, state.devices.size()),
        merger_(state.devices.size()) {}

  /// Refuses the job if the queue is full.
  void execute(const Sender& sender, JobOrder order);

  /// Takes orders from the front, and says how many. It stops once they weigh `room_bytes` or have
  /// had their share of the lock, and before one that the queue has no room for. A stream with
  /// many jobs leaves part of the queue to others.
  std::size_t feed(const Sender& sender, const FlowRef& flow, std::span<JobOrder* const> orders,
                   std::size_t room_bytes);
  /// For orders of which `feed` took none: completes when it is worth calling again, which the
  /// caller must then do, if only with no orders.
  void await_room(const FlowRef& flow, std::span<JobOrder* const> orders, Completion<bool> done);

  void release(const Tenant& tenant, std::span<const LeasedId> ids);

  // These need a turn.
  /// Accepted and not yet answered.
  std::size_t size() const { return count_; }
  /// Does what could not be done inside the scheduler's completions.
  void advance();
  bool can_advance() const {
    return merger_.has_batch() || !ripe_.empty() || (room_made_ && !feeders_.empty());
  }

 private:
  struct Feeder {
    FlowRef flow;
    std::size_t jobs;
    std::size_t first_bytes;
    Completion<bool> done;
  };

  bool must_wait(const JobFlow& flow, std::size_t queued_bytes) const;
  void wake_feeders();
  void take(const Sender& sender, const FlowRef& flow, JobOrder& order);
  Status accept(JobRecord& job);
  void resume(const RecordRef& job);
  void start(const RecordRef& job);
  JobRequest request_for(const JobRecord& job, const RecipeRef& recipe) const;
  void run_alone(const RecordRef& job, Merger::Batch batch = {});
  void run_merged(Merger::Batch batch);
  void finish(JobRecord& job, StatusOr<JobResult> result);
  void leave_queue(const JobRecord& job);

  EngineState& state_;
  Recipes recipes_;
  Merger merger_;
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
  std::size_t early_ = 0;
  std::vector<RecordRef> ripe_;  ///< An input that they waited for is now whole, or has failed.
  std::list<Feeder> feeders_;
  bool room_made_ = false;
};

}  // namespace telemat
