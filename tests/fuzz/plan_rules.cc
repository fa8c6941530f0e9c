#include "tests/fuzz/plan_rules.h"

#include <cmath>

#include "tests/fuzz/require.h"
#include "tests/support/launch_rules.h"

namespace telemat::fuzz {
namespace {

__extension__ using Wide = __int128;

/// An index or a label leads up to `count` places further, `stride` elements apart.
void require_within(const Layout& layout, const Shape& shape, const Region& region,
                    std::int64_t count = 1, std::int64_t stride = 0) {
  require(layout.strides.size() == shape.size(), "a layout has a stride for each axis");
  if (count == 0) return;
  Wide lowest = layout.offset;
  Wide highest = layout.offset;
  const auto extend = [&](std::int64_t length, std::int64_t step) {
    (step < 0 ? lowest : highest) += Wide{length - 1} * step;
  };
  for (std::size_t axis = 0; axis < shape.size(); ++axis) extend(shape[axis], layout.strides[axis]);
  extend(count, stride);
  require(lowest * layout.element_bytes() >= region.bytes.offset &&
              (highest + 1) * layout.element_bytes() <= region.bytes.end(),
          "a launch stays within its step's regions");
}

void require_table_within(const Launch& launch, std::size_t input, const Region& region) {
  const Group& group = *group_of(launch.kernel);
  for (const Group::Node& node : group.nodes) {
    if (node.kind != Group::Kind::kLookup || node.operands[0] != input) continue;
    require_within(launch.inputs[input], launch.shape, region,
                   static_cast<std::int64_t>(group.scalars.at(node.operands[2] + 2)),
                   static_cast<std::int64_t>(group.scalars.at(node.operands[2] + 3)));
  }
}

void require_sound_launch(const Launch& launch, const Step& step) {
  if (const char* flaw = testing::flaw_of(launch)) require(false, flaw);
  std::size_t next = 0;
  for (std::size_t input = 0; input < launch.inputs.size(); ++input) {
    const Layout& layout = launch.inputs[input];
    if (layout.role == Role::kElements) require_within(layout, launch.shape, step.reads.at(next++));
    if (layout.role == Role::kTable) require_table_within(launch, input, step.reads.at(next++));
  }
  require(next == step.reads.size() && step.write, "a launch has a region for each buffer");
  if (const auto* sum = std::get_if<SegmentKernel>(&launch.kernel)) {
    require_within(launch.output, launch.shape, *step.write, sum->segments, launch.shape[1]);
  } else {
    require_within(launch.output, launch.shape, *step.write);
  }
}

void require_sound_step(const Plan& plan, StepId id, std::span<const ValueType> types) {
  const Step& step = plan.steps[id];
  const bool across = std::holds_alternative<CopyAcross>(step.action);
  const auto require_inside = [&](const Region& region, bool anywhere) {
    const PlannedBuffer& buffer = plan.buffers.at(region.buffer);
    require(anywhere || buffer.device == step.device, "a step touches only its own device");
    require(Wide{region.bytes.offset} + region.bytes.size_bytes <= buffer.size_bytes,
            "a region lies within its buffer");
  };
  for (const Region& read : step.reads) require_inside(read, across);
  if (step.write) {
    require_inside(*step.write, false);
    const PlannedBuffer& buffer = plan.buffers[step.write->buffer];
    require(!buffer.resident && !buffer.inline_input, "no step writes an input");
  }
  for (const StepId earlier : step.after) require(earlier < id, "a step waits for earlier ones");
  require(std::isfinite(step.seconds) && step.seconds >= 0, "an estimate is a time");
  if (across) {
    require(step.reads.at(0).bytes.size_bytes == step.write.value().bytes.size_bytes,
            "a copy writes as much as it reads");
  } else if (const auto* copy = std::get_if<CopyIn>(&step.action)) {
    require(step.write.value().bytes.size_bytes == types[copy->input].tensor.size_bytes(),
            "an inline operand is copied whole");
  } else if (const auto* launch = std::get_if<Launch>(&step.action)) {
    require_sound_launch(*launch, step);
  }
}

/// Rankings and sums by label cannot always be cut so finely.
void require_sliced(const Step& step, const Rates& rates) {
  const auto* launch = std::get_if<Launch>(&step.action);
  if (launch == nullptr || std::holds_alternative<TopKernel>(launch->kernel) ||
      std::holds_alternative<MergeTopKernel>(launch->kernel) ||
      std::holds_alternative<SegmentKernel>(launch->kernel)) {
    return;
  }
  require(step.seconds <= 2 * rates.slice_seconds,
          absl::StrCat("a launch takes two slices at most, not ", step.seconds, " s"));
}

/// Plays the steps in order, with each buffer alive from its first write to its last use.
void require_sound_memory(const Plan& plan) {
  std::vector<std::size_t> uses = count_uses(plan);
  std::vector<bool> written(plan.buffers.size());
  std::vector<std::size_t> held(plan.demands.size());
  const auto cost = [](const PlannedBuffer& buffer) {
    return buffer.resident || buffer.in_place() ? 0 : allocated_size(buffer.size_bytes);
  };
  const auto use = [&](const Region& region) {
    const PlannedBuffer& buffer = plan.buffers[region.buffer];
    if (--uses[region.buffer] == 0 && !buffer.kept) held[buffer.device] -= cost(buffer);
  };
  for (const Step& step : plan.steps) {
    for (const Region& read : step.reads) {
      const PlannedBuffer& buffer = plan.buffers[read.buffer];
      require(
          written[read.buffer] || buffer.resident || buffer.inline_input || buffer.size_bytes == 0,
          "a buffer is written before it is read");
    }
    if (step.write && !written[step.write->buffer]) {
      written[step.write->buffer] = true;
      held.at(step.device) += cost(plan.buffers[step.write->buffer]);
      require(held[step.device] <= plan.demands[step.device].peak_bytes, "the peak is enough");
    }
    std::ranges::for_each(step.reads, use);
    if (step.write) use(*step.write);
  }
  for (std::size_t device = 0; device < held.size(); ++device) {
    require(held[device] == plan.demands[device].kept_bytes, "only what is kept remains");
  }
  for (BufferId id = 0; id < written.size(); ++id) {
    const PlannedBuffer& buffer = plan.buffers[id];
    require(written[id] || buffer.resident || buffer.size_bytes == 0 ||
                !(buffer.kept || buffer.reply_output),
            "a result is written");
  }
}

void require_whole_outputs(const Plan& plan, const Program& program,
                           std::span<const ValueType> types) {
  require(plan.outputs.size() == program.outputs.size(), "the plan has the program's outputs");
  std::vector<std::size_t> bytes(plan.outputs.size());
  for (const Step& step : plan.steps) {
    const auto* copy = std::get_if<CopyOut>(&step.action);
    if (copy != nullptr && !copy->check) bytes.at(copy->output) += step.reads[0].bytes.size_bytes;
  }
  for (const PlannedBuffer& buffer : plan.buffers) {
    if (buffer.reply_output) bytes.at(*buffer.reply_output) += buffer.size_bytes;
  }
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    for (const BufferId id : plan.outputs[i]) {
      require(plan.buffers.at(id).kept || plan.buffers[id].resident, "a kept result is not freed");
      bytes[i] += plan.buffers[id].size_bytes;
    }
    require(bytes[i] == types[program.outputs[i].value].tensor.size_bytes(),
            "a result has the size of its type");
  }
}

}  // namespace

void require_sound(const Plan& plan, const Program& program, std::span<const ValueType> types,
                   const PlanSetting& setting) {
  require(plan.demands.size() == setting.rates.size(), "each device has a demand");
  for (const PlannedBuffer& buffer : plan.buffers) {
    if (!buffer.resident) continue;
    const InputSite& site = setting.inputs.at(buffer.resident->input);
    const Extent& extent = site.extents.at(buffer.resident->extent);
    require(extent.bytes.size_bytes == buffer.size_bytes &&
                (buffer.resident->replica ? std::ranges::count(site.replicas, buffer.device) == 1
                                          : extent.device == buffer.device),
            "an input is read where it is");
  }
  for (StepId id = 0; id < plan.steps.size(); ++id) require_sound_step(plan, id, types);
  for (const Step& step : plan.steps) require_sliced(step, setting.rates[step.device]);
  require_sound_memory(plan);
  require_whole_outputs(plan, program, types);
}

}  // namespace telemat::fuzz
