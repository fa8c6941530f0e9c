#include "server/scheduler/prepared_plan.h"

#include <algorithm>

namespace telemat {
namespace {

constexpr std::size_t kCopyAlignment = 16;

}  // namespace

PreparedPlan::PreparedPlan(Plan plan)
    : plan_(std::move(plan)),
      steps_(plan_.demands.size()),
      uses_(count_uses(plan_)),
      step_offsets_(plan_.steps.size()),
      buffer_offsets_(plan_.buffers.size()),
      launchables_(plan_.steps.size()),
      scratch_bytes_(plan_.demands.size()) {
  // Every device that reads an input has it from one place.
  const auto input_offset = [&](std::size_t input, std::size_t size, std::size_t alignment) {
    const auto [at, fresh] = operand_offsets_.try_emplace(input);
    if (fresh) {
      at->second = take_pinned(size, alignment);
      operand_bytes_ += size;
    }
    return at->second;
  };
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    const PlannedBuffer& buffer = plan_.buffers[id];
    if (buffer.inline_input) {
      buffer_offsets_[id] = input_offset(*buffer.inline_input, buffer.size_bytes, kBufferAlignment);
    } else if (buffer.reply_output) {
      buffer_offsets_[id] = take_pinned(buffer.size_bytes, kBufferAlignment);
    }
  }
  for (StepId id = 0; id < plan_.steps.size(); ++id) {
    const Step& step = plan_.steps[id];
    steps_[step.device].push_back(id);
    if (const auto* copy = std::get_if<CopyIn>(&step.action)) {
      step_offsets_[id] = input_offset(copy->input, step.write->bytes.size_bytes, kCopyAlignment);
    } else if (std::holds_alternative<CopyOut>(step.action)) {
      step_offsets_[id] = take_pinned(step.reads[0].bytes.size_bytes, kCopyAlignment);
    }
  }
}

/// The pieces with the larger alignment are taken first.
std::size_t PreparedPlan::take_pinned(std::size_t size_bytes, std::size_t alignment) {
  return std::exchange(pinned_bytes_, pinned_bytes_ + ((size_bytes + alignment - 1) & -alignment));
}

bool PreparedPlan::prepare(Fleet& fleet, const Sender& sender) {
  if (std::exchange(begun_, true)) return false;
  for (StepId id = 0; id < plan_.steps.size(); ++id) {
    const Step& step = plan_.steps[id];
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      launchables_[id] = fleet.devices[step.device].device.prepare(*launch, sender);
    }
  }
  return true;
}

StatusOr<bool> PreparedPlan::ready() {
  for (; ready_steps_ < launchables_.size(); ++ready_steps_) {
    Launchable* next = launchable(ready_steps_);
    if (next == nullptr) continue;
    StatusOr<bool> arrived = next->ready();
    spoiled_ = spoiled_ || !arrived.ok();
    if (!arrived.value_or(false)) return arrived;
    std::size_t& scratch = scratch_bytes_[plan_.steps[ready_steps_].device];
    scratch = std::max(scratch, next->scratch_bytes());
    if (std::ranges::count(methods_, next->method()) == 0) methods_.emplace_back(next->method());
  }
  return true;
}

}  // namespace telemat
