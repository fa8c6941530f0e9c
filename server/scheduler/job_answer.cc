// What a job tells its client when it ends.
#include <algorithm>

#include "server/plan/explain.h"
#include "server/scheduler/job.h"

namespace telemat {

Explanation Job::explanation() const {
  std::vector<const char*> methods(progress_.size());
  std::ranges::transform(progress_, methods.begin(), [](const Progress& step) {
    return step.launchable != nullptr ? step.launchable->method() : nullptr;
  });
  Explanation result = explain(plan_, methods);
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
  report_.queue_seconds = to_seconds(started_.value_or(now) - request_.accepted);
  for (const Lane& lane : lanes_) {
    if (!lane.steps.empty()) report_.devices.push_back(lane.state.index);
    report_.compute_seconds = std::max(report_.compute_seconds, lane.compute_seconds);
    report_.transfer_seconds = std::max(report_.transfer_seconds, lane.transfer_seconds);
  }
  JobOutcome outcome{{}, std::move(report_)};
  for (ValueRef& value : memory_.take_results()) outcome.outputs.push_back({std::move(value)});
  // The parts of a reply are copied out in order.
  for (StepId id = 0; id < plan_.steps.size(); ++id) {
    const auto* copy = std::get_if<CopyOut>(&plan_.steps[id].action);
    if (copy == nullptr || copy->check) continue;
    std::shared_ptr<std::string>& bytes = outcome.outputs[copy->output].bytes;
    if (bytes == nullptr) bytes = std::make_shared<std::string>();
    bytes->append(reinterpret_cast<const char*>(&pinned_->bytes()[progress_[id].pinned_offset]),
                  plan_.steps[id].reads[0].bytes.size_bytes);
  }
  return outcome;
}

void Job::answer(Time now) {
  const Completion<JobOutcome> done = std::exchange(request_.done, nullptr);
  if (!done) return;
  if (failed()) return done(failure_);
  done(explains() ? JobOutcome{.explanation = explanation()} : outcome(now));
}

}  // namespace telemat
