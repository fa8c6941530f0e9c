#include "server/scheduler/prepared_plan.h"

#include <algorithm>

#include "core/limbs.h"

namespace telemat {
namespace {

constexpr std::size_t kCopyAlignment = 16;

/// Freeing a step takes far less than preparing it.
constexpr std::size_t kStepsPreparedInATurn = 128;
constexpr std::size_t kStepsFreedInATurn = 512;

/// Each counts the copy that the device keeps, and a job's record of it.
constexpr std::size_t kHostBytesOfAStep = 1024;
constexpr std::size_t kHostBytesOfABuffer = 192;
constexpr std::size_t kHostBytesOfAGroupNode = 128;

}  // namespace

PreparedPlan::PreparedPlan(Plan plan, const std::uint64_t* turn)
    : plan_(std::move(plan)),
      turn_(turn),
      steps_(plan_.demands.size()),
      nanoseconds_(plan_.demands.size()),
      uses_(count_uses(plan_)),
      host_bytes_(plan_.steps.size() * kHostBytesOfAStep +
                  plan_.buffers.size() * kHostBytesOfABuffer),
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
    nanoseconds_[step.device] += estimated_nanoseconds(step);
    if (const auto* copy = std::get_if<CopyIn>(&step.action)) {
      step_offsets_[id] = input_offset(copy->input, step.write->bytes.size_bytes, kCopyAlignment);
    } else if (const auto* out = std::get_if<CopyOut>(&step.action)) {
      if (!out->check) reply_copies_.push_back(id);
      step_offsets_[id] = take_pinned(step.reads[0].bytes.size_bytes, kCopyAlignment);
    } else if (const auto* launch = std::get_if<Launch>(&step.action)) {
      const Group* group = group_of(launch->kernel);
      host_bytes_ += group != nullptr ? group->nodes.size() * kHostBytesOfAGroupNode : 0;
      if (!marks_offset_ && uses_limbs(*launch)) {
        marks_offset_ = take_pinned(kLimbMethods.size(), kCopyAlignment);
      }
    }
  }
}

/// The pieces with the larger alignment are taken first.
std::size_t PreparedPlan::take_pinned(std::size_t size_bytes, std::size_t alignment) {
  return std::exchange(pinned_bytes_, pinned_bytes_ + ((size_bytes + alignment - 1) & -alignment));
}

std::size_t PreparedPlan::portion() const {
  return turn_ != nullptr ? kStepsPreparedInATurn : plan_.steps.size();
}

bool PreparedPlan::prepare(Fleet& fleet, const Sender& sender) {
  if (std::exchange(fleet_, &fleet) != nullptr) return false;
  sender_ = sender;
  if (turn_ == nullptr) begin_launches();
  return true;
}

StatusOr<bool> PreparedPlan::ready(bool with_explanation) {
  const std::size_t steps = plan_.steps.size();
  const bool explained = explainer_ != nullptr && explainer_->steps() == steps;
  if (ready_steps_ == steps && (explained || !with_explanation)) return true;
  if (turn_ != nullptr && std::exchange(last_turn_, *turn_) == *turn_) return false;
  begin_launches();
  ASSIGN_OR_RETURN(const bool all, collect_launches());
  return all && (!with_explanation || explain_steps());
}

void PreparedPlan::begin_launches() {
  const StepId end = std::min(begun_steps_ + portion(), plan_.steps.size());
  for (; begun_steps_ < end; ++begun_steps_) {
    const Step& step = plan_.steps[begun_steps_];
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      launchables_[begun_steps_] = fleet_->devices[step.device].device.prepare(*launch, sender_);
    }
  }
}

StatusOr<bool> PreparedPlan::collect_launches() {
  const StepId end = std::min(ready_steps_ + portion(), begun_steps_);
  for (; ready_steps_ < end; ++ready_steps_) {
    Launchable* next = launchable(ready_steps_);
    if (next == nullptr) continue;
    StatusOr<bool> arrived = next->ready();
    spoiled_ = spoiled_ || !arrived.ok();
    if (!arrived.value_or(false)) return arrived;
    const Step& step = plan_.steps[ready_steps_];
    scratch_bytes_[step.device] = std::max(scratch_bytes_[step.device], next->scratch_bytes());
    if (uses_limbs(std::get<Launch>(step.action))) continue;
    if (std::ranges::count(methods_, next->method()) == 0) methods_.emplace_back(next->method());
  }
  return ready_steps_ == plan_.steps.size();
}

bool PreparedPlan::explain_steps() {
  if (explainer_ == nullptr) explainer_ = std::make_unique<Explainer>();
  const StepId end = std::min(explainer_->steps() + portion(), plan_.steps.size());
  while (explainer_->steps() < end) {
    const Launchable* next = launchable(explainer_->steps());
    explainer_->add(plan_, next != nullptr ? next->method() : nullptr);
  }
  return end == plan_.steps.size();
}

bool PreparedPlan::take_apart() {
  for (std::size_t i = 0; i < kStepsFreedInATurn && !plan_.steps.empty(); ++i) {
    plan_.steps.pop_back();
    launchables_.pop_back();
  }
  return plan_.steps.empty();
}

}  // namespace telemat
