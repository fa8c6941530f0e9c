#pragma once

#include <memory>
#include <span>

#include "core/inference.h"
#include "core/program.h"
#include "server/engine/state.h"

namespace telemat {

/// Takes a program from acceptance to its answer: checks it, waits for its leased inputs, plans
/// it, hands it to the scheduler, and commits its results.
class Jobs {
 public:
  explicit Jobs(EngineState& state) : state_(state) {}

  /// Releases `release` first. Inline operands must match their types. Thread-safe; `done` runs
  /// on this or any other thread that uses the engine, outside its lock.
  void execute(const Sender& sender, Program program, std::span<const LeasedId> release,
               Completion<JobResult> done);

  /// For a job that could not be read whole: does what `execute` does for one that it refuses.
  void reject(const Tenant& tenant, std::span<const Output> outputs,
              std::span<const LeasedId> release, const Status& status);

  /// Accepted and not yet answered. Needs a turn.
  std::size_t size() const { return count_; }

 private:
  struct Record;
  using RecordRef = std::shared_ptr<Record>;

  Status accept(Record& job);
  StatusOr<ValueType> look_up(Record& job, std::size_t input);
  Status link(Record& job);
  void release_all(const Tenant& tenant, std::span<const LeasedId> ids);
  void fail_outputs(const Tenant& tenant, std::span<const Output> outputs, const Status& status);
  void resume(const RecordRef& job);
  void start(const RecordRef& job);
  StatusOr<JobResult> commit(const Record& job, JobOutcome outcome);
  void finish(Record& job, StatusOr<JobResult> result);

  EngineState& state_;
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace telemat
