#include "server/scheduler/gates.h"

#include <algorithm>

namespace telemat {

Gates::Gates(const Fleet& fleet, const Allocator& allocator, const std::list<Job>& running)
    : gates_(fleet.devices.size()) {
  for (std::size_t device = 0; device < gates_.size(); ++device)
    gates_[device].wanted_bytes = allocator.owed_bytes(device);
  for (const Job& job : running) started(job);
}

bool Gates::lets_pass(const Job& job) const {
  return std::ranges::all_of(job.lanes(), [&](const Lane& lane) {
    const Gate& gate = gates_[lane.state.index];
    const std::size_t bytes = job.memory().bytes_on(lane.state.index);
    const bool needs_pinned = job.pinned_bytes() > 0 && lane.state.index == job.plan().home;
    const bool takes_wanted = bytes > 0 && gate.wanted_bytes > 0 &&
                              bytes + gate.wanted_bytes > lane.state.memory.free_bytes();
    return gate.stalled || !(takes_wanted || (needs_pinned && gate.pinned_wanted));
  });
}

void Gates::started(const Job& job) {
  if (!job.awaits_bytes()) return;
  for (const Lane& lane : job.lanes()) gates_[lane.state.index].stalled = true;
}

void Gates::waits(const Job& job) {
  bool short_of_memory = false;
  for (const Lane& lane : job.lanes()) {
    Gate& gate = gates_[lane.state.index];
    gate.wanted_bytes += job.memory().bytes_on(lane.state.index);
    short_of_memory = short_of_memory || gate.wanted_bytes > lane.state.memory.free_bytes();
  }
  if (!short_of_memory) gates_[job.plan().home].pinned_wanted = true;
}

}  // namespace telemat
