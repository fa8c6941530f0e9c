#pragma once

#include "server/engine/recipes.h"
#include "server/scheduler/job_request.h"
#include "server/store/leases.h"

namespace telemat {

/// Later jobs have higher ones, and none has 0.
using JobNumber = std::uint64_t;

struct JobRecord;

/// The jobs of one stream that the engine holds. Only the engine looks inside, under its lock.
struct JobFlow {
  std::vector<JobRecord*> open;  ///< In no order.
  std::size_t early = 0;
  bool ended = false;  ///< Nobody reads its answers any more.
};

using FlowRef = std::shared_ptr<JobFlow>;

enum class JobStage : std::uint8_t {
  kWaiting,     ///< For a leased id, room for a load, or the rest of an input.
  kInLine,      ///< The Merger has it.
  kMerged,      ///< It is part of a job that the scheduler has.
  kScheduled,   ///< The scheduler has it.
  kCommitting,  ///< It can no longer be stopped.
  kEnded,
};

/// What the jobs that run as one share.
struct MergedRun {
  JobSignals signals{};
  std::size_t unended = 0;
};

/// A job from its acceptance to its answer. It may be destroyed outside the engine's lock only
/// once it has ended, and so holds no inputs and no slots.
struct JobRecord {
  Sender sender;
  Program program;
  Completion<JobResult> done;  ///< Null if it was submitted, or has been answered.
  Time accepted;
  FlowRef flow;  ///< Null unless it came on a stream.
  Time deadline = Time::max();
  std::uint64_t tag = 0;
  JobNumber number = 0;
  std::uint64_t profiled_range = 0;
  std::size_t place_in_flow = 0;
  std::size_t queued_bytes = 0;
  std::uint64_t disk_bytes = 0;  ///< Of its tenant's disk quota, reserved for it.
  JobStage stage = JobStage::kWaiting;
  bool early = false;      ///< It was given to the scheduler before its inputs were whole.
  bool submitted = false;  ///< It stays on record after its end.
  bool watched = false;    ///< Somebody other than its sender has asked how it ends.
  JobSignals signals{};    ///< `stop` is set at whatever stage it is stopped.
  std::shared_ptr<MergedRun> merged{};
  RecipeRef recipe{};
  std::vector<JobRequest::Input> inputs{};  ///< Only those that are on the server.
  std::vector<SlotRef> input_slots{};       ///< By input; null unless it is leased.
  std::vector<SlotRef> output_slots{};      ///< By output; likewise.
  std::size_t inputs_ready = 0;
  std::size_t unloaded_inputs = 0;                   ///< Durable ones that have no value yet.
  std::vector<std::shared_ptr<const void>> loads{};  ///< See Durables::hold_load.

  bool ended() const { return stage == JobStage::kEnded; }
};

using RecordRef = std::shared_ptr<JobRecord>;

}  // namespace telemat
