#include "server/plan/bookkeeping.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace telemat {

void link_steps(Plan& plan) {
  using ByAction = std::array<std::optional<StepId>, std::variant_size_v<decltype(Step::action)>>;
  std::vector<ByAction> last_writers(plan.buffers.size());
  for (StepId id = 0; id < plan.steps.size(); ++id) {
    Step& step = plan.steps[id];
    step.after.clear();
    for (const Region& read : step.reads) {
      for (const std::optional<StepId>& writer : last_writers[read.buffer]) {
        if (writer) step.after.push_back(*writer);
      }
    }
    if (step.write) last_writers[step.write->buffer].at(step.action.index()) = id;
  }
}

std::vector<Demand> demands_of(const Plan& plan) {
  std::vector<Demand> demands(plan.demands.size());
  std::vector<std::size_t> uses_left = count_uses(plan);
  std::vector<bool> allocated(plan.buffers.size());
  std::vector<std::size_t> held(demands.size());
  const auto size_on_device = [](const PlannedBuffer& buffer) {
    return buffer.in_place() ? 0 : allocated_size(buffer.size_bytes);
  };
  const auto used = [&](const Region& region) {
    const PlannedBuffer& buffer = plan.buffers[region.buffer];
    if (--uses_left[region.buffer] > 0 || buffer.kept || buffer.resident) return;
    held[buffer.device] -= size_on_device(buffer);
  };
  for (const Step& step : plan.steps) {
    Demand& demand = demands[step.device];
    demand.seconds += step.seconds;
    if (step.write && !allocated[step.write->buffer]) {
      allocated[step.write->buffer] = true;
      const PlannedBuffer& buffer = plan.buffers[step.write->buffer];
      held[step.device] += size_on_device(buffer);
      demand.peak_bytes = std::max(demand.peak_bytes, held[step.device]);
      if (buffer.kept) demand.kept_bytes += size_on_device(buffer);
    }
    std::ranges::for_each(step.reads, used);
    if (step.write) used(*step.write);
  }
  return demands;
}

void mark_settled_bytes(Plan& plan) {
  // Rows that come of an index out of range must never be seen.
  if (!plan.checks.empty()) return;
  // By buffer, the lowest offset that a later step writes; 0 for those that do not qualify.
  std::vector<std::uint64_t> lowest(plan.buffers.size());
  for (const std::vector<BufferId>& extents : plan.outputs) {
    if (extents.size() == 1) lowest[extents[0]] = plan.buffers[extents[0]].size_bytes;
  }
  for (const Step& step : plan.steps) {
    if (step.write && !std::holds_alternative<Launch>(step.action)) lowest[step.write->buffer] = 0;
  }
  for (Step& step : std::views::reverse(plan.steps)) {
    if (!step.write) continue;
    const auto& [buffer, bytes] = *step.write;
    if (bytes.offset >= lowest[buffer]) continue;
    if (lowest[buffer] < plan.buffers[buffer].size_bytes) step.settled_bytes = lowest[buffer];
    lowest[buffer] = bytes.offset;
  }
}

}  // namespace telemat
