// What a job tells its client: its first rows, and how it ended.
#include <algorithm>

#include "core/limbs.h"
#include "server/scheduler/job.h"

namespace telemat {

void Job::show_rows(const Step& step) {
  const BufferId buffer = step.write->buffer;
  const ValueRef fresh = memory_.settle(buffer, step.settled_bytes);
  for (std::size_t output = 0; fresh != nullptr && output < plan_.outputs.size(); ++output) {
    if (plan_.outputs[output] == std::vector{buffer}) request_.show(output, fresh);
  }
}

Explanation Job::explanation() const {
  Explanation result = prepared_->explanation();
  for (const Lane& lane : lanes_) {
    const Demand& demand = plan_.demands[lane.state.index];
    result.devices.push_back({static_cast<std::uint32_t>(lane.state.index),
                              memory_.bytes_on(lane.state.index), demand.kept_bytes,
                              lane.state.room_bytes(), demand.seconds});
  }
  return result;
}

JobOutcome Job::outcome(Time now) {
  report_.device = plan_.home;
  report_.methods = prepared_->methods();
  for (std::size_t i = 0; i < marks().size(); ++i) {
    if (marks()[i] != std::byte{}) report_.methods.emplace_back(kLimbMethods.at(i));
  }
  report_.merged_jobs = request_.merged_jobs;
  report_.queue_seconds = to_seconds(started_.value_or(now) - request_.accepted);
  for (const Lane& lane : lanes_) {
    if (!lane.steps.empty()) report_.devices.push_back(lane.state.index);
    report_.compute_seconds = std::max(report_.compute_seconds, lane.compute_seconds);
    report_.transfer_seconds = std::max(report_.transfer_seconds, lane.transfer_seconds);
  }
  JobOutcome outcome{{}, std::move(report_)};
  for (ValueRef& value : memory_.take_results()) outcome.outputs.push_back({std::move(value)});
  const auto append = [&](std::size_t index, std::size_t offset, std::size_t size) {
    JobOutcome::Output& output = outcome.outputs[index];
    const std::span<const std::byte> part{pinned_at(offset), size};
    if (merged_jobs() > 1 && output.bytes == nullptr && output.lent.empty()) {
      output.lent = part;
      return;
    }
    if (output.bytes == nullptr) output.bytes = std::make_shared<std::string>();
    for (const auto bytes : {std::exchange(output.lent, {}), part}) {
      if (!bytes.empty())
        output.bytes->append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  };
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    const PlannedBuffer& buffer = plan_.buffers[id];
    if (!buffer.reply_output) continue;
    append(*buffer.reply_output, prepared_->buffer_offset(id), buffer.size_bytes);
  }
  // The parts of a reply are copied out in order.
  for (const StepId id : prepared_->reply_copies()) {
    const Step& step = plan_.steps[id];
    append(std::get<CopyOut>(step.action).output, prepared_->step_offset(id),
           step.reads[0].bytes.size_bytes);
  }
  if (merged_jobs() > 1) outcome.pinned = std::move(pinned_);
  return outcome;
}

void Job::answer(Time now) {
  const Completion<JobOutcome> done = std::exchange(request_.done, nullptr);
  if (!done) return;
  if (failed()) {
    memory_.fail_results(failure_);
    return done(failure_);
  }
  done(explains() ? JobOutcome{.explanation = explanation()} : outcome(now));
}

}  // namespace telemat
