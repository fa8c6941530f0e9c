#include "server/scheduler/swapper.h"

#include <algorithm>

#include "server/scheduler/victims.h"

namespace telemat {

Status Swapper::check(const Job& job) const {
  const std::vector<std::size_t> all = job.memory().with_inputs([](const Value&) { return true; });
  for (const DeviceState& state : fleet_.devices) {
    if (all[state.index] <= state.memory.capacity_bytes()) continue;
    return error(reason::kOutOfMemory, "the job and its operands need ",
                 format_bytes(all[state.index]), " at once on device ", state.index, ", which has ",
                 format_bytes(state.memory.capacity_bytes()), "; work in smaller parts",
                 fleet_.devices.size() > 1 ? ", or move or shard large operands" : "");
  }
  return OkStatus();
}

std::vector<std::weak_ptr<Value>> Swapper::uploads_beside(const Job& job) const {
  const auto beside = [&](const Extent& extent) { return job.involves(extent.device); };
  std::vector<std::weak_ptr<Value>> uploads;
  for (Value* value : fleet_.recency.values) {
    if (!value->whole() && value->charge().uploader == &job.account() &&
        std::ranges::any_of(value->extents(), beside)) {
      uploads.push_back(value->weak_from_this());
    }
  }
  return uploads;
}

bool Swapper::take_turn(Job& job, Gates& gates) {
  const std::vector<std::size_t> all = job.memory().with_inputs([](const Value&) { return true; });
  const auto is_taken = [&](const DeviceState& state) {
    return all[state.index] > 0 &&
           (state.spill_turn.free_bytes() == 0 || gates.is_turn_wanted(state.index));
  };
  if (std::ranges::any_of(fleet_.devices, is_taken)) {
    for (std::size_t device = 0; device < all.size(); ++device) {
      if (all[device] > 0) gates.wants_turn(device);
    }
    return false;
  }
  Job::Turn& turn = job.turn().emplace(Job::Turn{});
  for (DeviceState& state : fleet_.devices) {
    if (all[state.index] > 0) turn.devices.push_back(state.spill_turn.reserve(1).value());
  }
  for (Value* input : job.memory().inputs()) turn.inputs.emplace_back(*input, Value::Use::kFirm);
  return true;
}

StatusOr<Swapper::Progress> Swapper::advance(Job& job, Gates& gates) {
  if (!job.turn() && !take_turn(job, gates)) {
    gates.waits_for_quota(job);
    return Progress::kWaiting;
  }
  Job::Turn& turn = job.turn().value();
  for (const ValueRef& twin : turn.twins) RETURN_IF_ERROR(twin->failure());

  // Others wait for the turn, so it must not wait for what stalled jobs hold.
  std::vector<std::size_t> needs = job.memory().needs();
  for (std::size_t device = 0; device < needs.size(); ++device) {
    if (needs[device] > 0) needs[device] += gates.stalled_bytes(device);
  }
  if (!std::ranges::equal(needs, fleet_.rooms(), std::less_equal<>{}) &&
      gates.fits_but_for_results(needs)) {
    gates.waits_for_spills(job, job.memory().needs());
    return Progress::kWaiting;
  }
  const std::optional<std::vector<Value*>> victims = choose_victims(fleet_, needs);
  if (!victims) return Progress::kNoRoom;
  RETURN_IF_ERROR(spills_.send_away(*victims));
  if (victims->empty() && job.memory().inputs_on_devices()) return Progress::kReady;

  // The memory of a twin is owed, and so the gates see it from the next pass on.
  gates.waits_for_spills(job, job.memory().needs());
  for (Value* input : job.memory().inputs()) {
    if (input->residence() != Value::Residence::kAway) continue;
    ASSIGN_OR_RETURN(ValueRef twin, allocator_.allocate_twin(*input));
    turn.twins.push_back(twin);
    spills_.bring_back(*input, std::move(twin));
  }
  return Progress::kWaiting;
}

}  // namespace telemat
