#pragma once

#include "server/engine/recipes.h"
#include "server/scheduler/job_request.h"
#include "server/store/leases.h"

namespace telemat {

/// The jobs of one stream that the engine holds. Only the engine looks inside, under its lock.
struct JobFlow {
  std::size_t open = 0;
  std::size_t early = 0;
};

using FlowRef = std::shared_ptr<JobFlow>;

/// A job from its acceptance to its answer. It may be destroyed outside the engine's lock only
/// once it holds no inputs and no slots.
struct JobRecord {
  Sender sender;
  Program program;
  Completion<JobResult> done;
  Time accepted;
  FlowRef flow;  ///< Null unless it came on a stream.
  std::size_t queued_bytes = 0;
  bool early = false;  ///< It was given to the scheduler before its inputs were whole.
  RecipeRef recipe{};
  std::vector<JobRequest::Input> inputs{};  ///< Only those that are on the server.
  std::vector<SlotRef> input_slots{};       ///< By input; null unless it is leased.
  std::vector<SlotRef> output_slots{};      ///< By output; likewise.
  std::size_t inputs_ready = 0;
};

using RecordRef = std::shared_ptr<JobRecord>;

}  // namespace telemat
