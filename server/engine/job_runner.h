#pragma once

#include "server/engine/merger.h"
#include "server/engine/planning.h"
#include "server/engine/queue_room.h"
#include "server/engine/state.h"

namespace telemat {

/// Takes an accepted job to its answer: waits for its inputs, merges it with its like, hands
/// it to the scheduler, and commits its results. All of it needs a turn.
class JobRunner {
 public:
  /// Told once of each job, before it is answered. A merged job's result has no elements, and is
  /// empty unless the job is watched.
  using OnEnd = std::function<void(JobRecord&, const StatusOr<JobResult>&)>;

  JobRunner(EngineState& state, Recipes& recipes, QueueRoom& room, OnEnd on_end)
      : state_(state),
        recipes_(recipes),
        room_(room),
        on_end_(std::move(on_end)),
        merger_(state.devices.size()) {}

  /// In the turn that accepted it. Somebody else must own the job until it ends.
  void begin(const RecordRef& job);

  /// The job fails with `why`, unless it is committing or was stopped before: at once, or if the
  /// scheduler has it alone, when its steps have left the devices.
  void stop(const RecordRef& job, const Status& why);

  void advance();
  bool can_advance() const { return merger_.has_batch() || !ripe_.empty(); }

 private:
  void resume(const RecordRef& job);
  void start(const RecordRef& job);
  void hold_loads(JobRecord& job);
  JobRequest request_for(const JobRecord& job, const RecipeRef& recipe);
  void run_alone(const RecordRef& job, Merger::Batch batch = {});
  void conclude(const RecordRef& job, StatusOr<JobOutcome> outcome);
  void run_merged(Merger::Batch batch);
  void conclude_merged(Merger::Batch batch, std::size_t count, StatusOr<JobOutcome> outcome);
  void finish(const RecordRef& job, StatusOr<JobResult> result);
  void end(JobRecord& job, const StatusOr<JobResult>& result);

  EngineState& state_;
  Recipes& recipes_;
  QueueRoom& room_;
  OnEnd on_end_;
  Merger merger_;
  std::vector<RecordRef> ripe_;  ///< An input that they waited for is now whole, or has failed.
  Planning planning_{state_.limits};
};

}  // namespace telemat
