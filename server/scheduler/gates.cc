#include "server/scheduler/gates.h"

#include <algorithm>

namespace telemat {
namespace {

/// Among several tenants, stalled jobs may tie up one part in this many of a device, beside their
/// inputs and results.
constexpr std::size_t kStalledParts = 8;

}  // namespace

Gates::Gates(const Fleet& fleet, const Allocator& allocator, const std::list<Job>& running)
    : fleet_(fleet), gates_(fleet.devices.size()) {
  for (const Job& job : running) started(job);
  if (!allocator.owes()) return;
  for (const DeviceState& state : fleet.devices) {
    Gate& gate = gates_[state.index];
    gate.closed_to_stalls = gate.is_stuck(0, state.room_bytes());
    if (!gate.closed_to_stalls) gate.wanted_bytes = allocator.owed_bytes(state.index);
  }
}

Gates::Gate Gates::gate_of(const Account& account) const {
  const auto found = quotas_.find(&account);
  Gate gate = found == quotas_.end() ? Gate{} : found->second;
  if (account.deferred.used_bytes() == 0) return gate;
  if (gate.is_stuck(0, account.room_bytes())) {
    gate.closed_to_stalls = true;
  } else {
    gate.wanted_bytes += account.deferred.used_bytes();
  }
  return gate;
}

bool Gates::lets_stall(const Job& job) const {
  const bool shared = fleet_.accounts.several();
  const auto allows = [&](const Lane& lane) {
    const Gate& gate = gates_[lane.state.index];
    const std::size_t bytes = job.memory().working_bytes_on(lane.state.index);
    const std::size_t most = lane.state.memory.capacity_bytes() / kStalledParts;
    return bytes == 0 || !(gate.closed_to_stalls || (shared && gate.stalled_bytes + bytes > most));
  };
  return std::ranges::all_of(job.lanes(), allows) && !gate_of(job.account()).closed_to_stalls;
}

bool Gates::quota_lets_pass(const Job& job) const {
  const Account& account = job.account();
  if (!account.terms.memory_bytes) return true;
  const std::size_t bytes = job.memory().total_bytes();
  return bytes == 0 || bytes + gate_of(account).wanted_bytes <= account.free_bytes();
}

bool Gates::lets_pass(const Job& job) const {
  return std::ranges::all_of(job.lanes(), [&](const Lane& lane) {
    const DeviceGate& gate = gates_[lane.state.index];
    const std::size_t bytes = job.memory().bytes_on(lane.state.index);
    const bool takes_wanted = bytes > 0 && gate.wanted_bytes > 0 &&
                              bytes + gate.wanted_bytes > lane.state.free_soon_bytes();
    const bool takes_pinned = gate.pinned_wanted && job.pinned_bytes() > 0 &&
                              lane.state.index == job.plan().home &&
                              (!gate.pinned_stalled || job.awaits_bytes());
    return !takes_wanted && !takes_pinned;
  });
}

bool Gates::fits_but_for_results(const std::vector<std::size_t>& needs) const {
  return std::ranges::all_of(fleet_.devices, [&](const DeviceState& state) {
    return needs[state.index] <= state.room_bytes() + gates_[state.index].result_bytes;
  });
}

void Gates::started(const Job& job) {
  if (job.ticket().replica) return;
  const bool stalled = job.awaits_bytes();
  for (const Lane& lane : job.lanes()) {
    const std::size_t device = lane.state.index;
    if (stalled) {
      gates_[device].stalled_bytes += job.memory().working_bytes_on(device);
    } else {
      gates_[device].result_bytes += job.plan().demands[device].kept_bytes;
    }
  }
  if (!stalled) return;
  if (job.pinned_bytes() > 0) gates_[job.plan().home].pinned_stalled = true;
  if (job.account().terms.memory_bytes)
    quotas_[&job.account()].stalled_bytes += job.memory().total_bytes();
}

void Gates::waits(const Job& job) {
  const bool stuck = std::ranges::any_of(job.lanes(), [&](const Lane& lane) {
    const std::size_t bytes = job.memory().bytes_on(lane.state.index);
    const DeviceGate& gate = gates_[lane.state.index];
    return bytes > 0 && gate.is_stuck(bytes, lane.state.room_bytes() + gate.result_bytes);
  });
  if (stuck) {
    for (const Lane& lane : job.lanes()) gates_[lane.state.index].closed_to_stalls = true;
    return;
  }
  const std::vector<std::size_t> with_inputs =
      job.memory().inputs_on_devices() ? std::vector<std::size_t>{} : job.memory().needs();
  bool short_of_memory = false;
  for (const Lane& lane : job.lanes()) {
    Gate& gate = gates_[lane.state.index];
    gate.wanted_bytes += with_inputs.empty() ? job.memory().bytes_on(lane.state.index)
                                             : with_inputs[lane.state.index];
    short_of_memory = short_of_memory || gate.wanted_bytes > lane.state.memory.free_bytes();
  }
  if (!short_of_memory) gates_[job.plan().home].pinned_wanted = true;
  waits_for_quota(job);
}

void Gates::waits_for_quota(const Job& job) {
  const Account& account = job.account();
  if (!account.terms.memory_bytes) return;
  Gate& gate = quotas_[&account];
  if (gate.is_stuck(job.memory().total_bytes(), account.room_bytes())) {
    gate.closed_to_stalls = true;
  } else {
    gate.wanted_bytes += job.memory().total_bytes();
  }
}

void Gates::waits_for_spills(const Job& job, const std::vector<std::size_t>& needs) {
  for (std::size_t device = 0; device < needs.size(); ++device)
    gates_[device].wanted_bytes += needs[device];
  waits_for_quota(job);
}

}  // namespace telemat
