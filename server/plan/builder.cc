#include "server/plan/builder.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/estimate.h"
#include "server/plan/tiler.h"

namespace telemat {

View PlanBuilder::allocate(const TensorType& type) {
  plan_.buffers.push_back({type.size_bytes()});
  last_writer_.emplace_back();
  return {plan_.buffers.size() - 1, type, dense_strides(type.shape)};
}

View PlanBuilder::resident(std::size_t input, const TensorType& type) {
  View view = allocate(type);
  plan_.buffers.back().resident_input = input;
  return view;
}

View PlanBuilder::copy_in(std::size_t input, const TensorType& type) {
  View view = allocate(type);
  if (const std::size_t size = type.size_bytes(); size > 0) {
    add({.action = CopyIn{input},
         .write = Region{view.buffer, {0, size}},
         .seconds = estimate_seconds(size, rates_)});
  }
  return view;
}

void PlanBuilder::launch(const Launch& launch, const std::vector<BufferId>& inputs,
                         BufferId output) {
  for (Launch& piece : slice(launch, rates_)) {
    Step step{.action = CopyIn{},
              .write = Region{output, footprint(piece.output, piece.shape)},
              .seconds = estimate_seconds(piece, rates_)};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      step.reads.push_back({inputs[i], footprint(piece.inputs[i], piece.shape)});
    }
    step.action = std::move(piece);
    add(std::move(step));
  }
}

void PlanBuilder::output(BufferId buffer, bool kept) {
  plan_.buffers[buffer].kept |= kept;
  if (const std::size_t size = plan_.buffers[buffer].size_bytes; !kept && size > 0) {
    add({.action = CopyOut{plan_.outputs.size()},
         .reads = {Region{buffer, {0, size}}},
         .seconds = estimate_seconds(size, rates_)});
  }
  plan_.outputs.push_back(buffer);
}

void PlanBuilder::add(Step step) {
  // The slices that write one buffer share a stream, so an edge to the last stands for all.
  for (const Region& read : step.reads) {
    if (const std::optional<StepId> writer = last_writer_[read.buffer]) {
      step.after.push_back(*writer);
    }
  }
  if (step.write) last_writer_[step.write->buffer] = plan_.steps.size();
  plan_.seconds += step.seconds;
  plan_.steps.push_back(std::move(step));
}

Plan PlanBuilder::finish() && {
  std::vector<StepId> last_use(plan_.buffers.size());
  for (StepId id = 0; id < plan_.steps.size(); ++id) {
    for (const Region& read : plan_.steps[id].reads) last_use[read.buffer] = id;
    if (const auto& write = plan_.steps[id].write) last_use[write->buffer] = id;
  }
  std::vector<std::size_t> freed_after(plan_.steps.size());
  std::vector<bool> allocated(plan_.buffers.size());
  std::size_t held = 0;
  for (StepId id = 0; id < plan_.steps.size(); ++id) {
    if (const auto& write = plan_.steps[id].write; write && !allocated[write->buffer]) {
      allocated[write->buffer] = true;
      const PlannedBuffer& buffer = plan_.buffers[write->buffer];
      held += allocated_size(buffer.size_bytes);
      if (!buffer.kept) freed_after[last_use[write->buffer]] += allocated_size(buffer.size_bytes);
    }
    plan_.peak_bytes = std::max(plan_.peak_bytes, held);
    held -= freed_after[id];
  }
  return std::move(plan_);
}

}  // namespace telemat
