#include "server/scheduler/job_memory.h"

#include <algorithm>

namespace telemat {

JobMemory::JobMemory(Fleet& fleet, const PreparedPlan& plan, const JobRequest& request,
                     Account& account)
    : fleet_(fleet),
      prepared_(plan),
      plan_(plan.plan()),
      request_(request),
      account_(account),
      shares_(fleet.devices.size()),
      buffers_(plan_.buffers.size()),
      uses_left_(plan.uses()) {
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    const std::optional<InputExtent>& resident = plan_.buffers[id].resident;
    if (!resident || uses_left_[id] == 0) continue;
    if (resident->replica) replicas_[id] = nullptr;
    if (!fleet.host.enabled() || request.explain) continue;
    inputs_.push_back(&input_of(id));
    inputs_.back()->touch();
  }
  std::ranges::sort(inputs_);
  inputs_.erase(std::unique(inputs_.begin(), inputs_.end()), inputs_.end());
}

std::size_t JobMemory::scratch_bytes() const {
  std::size_t most = 0;
  for (std::size_t device = 0; device < shares_.size(); ++device) {
    most = std::max(most, prepared_.scratch_bytes(device));
  }
  return allocated_size(most);
}

std::size_t JobMemory::bytes_on(std::size_t device) const {
  return plan_.demands[device].peak_bytes + allocated_size(prepared_.scratch_bytes(device));
}

std::size_t JobMemory::total_bytes() const {
  std::size_t bytes = 0;
  for (std::size_t device = 0; device < shares_.size(); ++device) bytes += bytes_on(device);
  return bytes;
}

bool JobMemory::inputs_on_devices() const {
  return std::ranges::all_of(inputs_, [](const Value* value) {
    return value->residence() == Value::Residence::kOnDevices;
  });
}

std::vector<std::size_t> JobMemory::with_inputs(bool (*counts)(const Value&)) const {
  std::vector<std::size_t> sizes(shares_.size());
  for (std::size_t device = 0; device < sizes.size(); ++device) sizes[device] = bytes_on(device);
  for (const Value* value : inputs_) {
    if (!counts(*value)) continue;
    for (const auto& [device, bytes] : value->extents())
      sizes[device] += allocated_size(bytes.size_bytes);
  }
  return sizes;
}

bool JobMemory::has_room() const {
  if (!inputs_on_devices()) return std::ranges::equal(needs(), fleet_.rooms(), std::less_equal<>{});
  return std::ranges::all_of(fleet_.devices, [&](const DeviceState& state) {
    return bytes_on(state.index) <= state.room_bytes();
  });
}

Value& JobMemory::input_of(BufferId buffer) const {
  return *request_.resident(plan_.buffers[buffer].resident.value().input);
}

bool JobMemory::has_replicas() const {
  return std::ranges::all_of(replicas_, [&](const auto& entry) {
    const auto& [buffer, held] = entry;
    return held != nullptr || input_of(buffer).replica_on(plan_.buffers[buffer].device) != nullptr;
  });
}

bool JobMemory::reserve(Replicas& replicas, Budget DeviceState::* results, Value::Use::Kind use) {
  // Those that it reads are held first, so that they are the last to go.
  std::map<BufferId, std::shared_ptr<Allocation>> held = replicas_;
  for (auto& [buffer, memory] : held)
    memory = input_of(buffer).replica_on(plan_.buffers[buffer].device);
  std::vector<Reservation> peaks;
  for (const DeviceState& state : fleet_.devices) {
    std::optional<Reservation> peak = replicas.reserve(state.index, bytes_on(state.index));
    if (!peak) return false;
    peaks.push_back(*std::move(peak));
  }
  for (DeviceState& state : fleet_.devices) {
    Share& share = shares_[state.index];
    share.unspent = std::move(peaks[state.index]);
    share.results = (state.*results).reserve(plan_.demands[state.index].kept_bytes).value();
  }
  charge_ = account_.working.reserve(total_bytes()).value();
  uses_.reserve(inputs_.size());
  for (Value* input : inputs_) uses_.emplace_back(*input, use);
  replicas_ = std::move(held);
  for (const auto& [buffer, memory] : replicas_)
    replicas.touch(input_of(buffer), plan_.buffers[buffer].device);
  return true;
}

Status JobMemory::allocate(std::size_t device, std::size_t size_bytes, Allocation& into) {
  ASSIGN_OR_RETURN(into.buffer, fleet_.devices[device].device.allocate(size_bytes));
  into.reservation = shares_[device].unspent.split(allocated_size(size_bytes));
  return OkStatus();
}

StatusOr<bool> JobMemory::allocate(BufferId buffer, bool more) {
  const PlannedBuffer& planned = plan_.buffers[buffer];
  if (planned.in_place() || address(buffer) != nullptr) return true;
  Share& share = shares_[planned.device];
  const std::size_t size = allocated_size(planned.size_bytes);
  if (size > share.unspent.bytes()) {
    Budget& memory = fleet_.devices[planned.device].memory;
    const std::size_t lack = size - share.unspent.bytes();
    auto extra = more && lack <= account_.free_bytes() ? memory.reserve(lack) : std::nullopt;
    if (!extra) return false;
    charge_.merge(account_.working.reserve(lack).value());
    share.borrowed_bytes += extra->bytes();
    share.unspent.merge(*std::move(extra));
  }
  RETURN_IF_ERROR(allocate(planned.device, planned.size_bytes, buffers_[buffer]));
  if (planned.kept) buffers_[buffer].claim = share.results.split(size);
  return true;
}

Status JobMemory::allocate_scratch() {
  for (std::size_t device = 0; device < shares_.size(); ++device) {
    const std::size_t size = prepared_.scratch_bytes(device);
    if (size > 0) RETURN_IF_ERROR(allocate(device, size, shares_[device].scratch));
  }
  return OkStatus();
}

std::byte* JobMemory::address(BufferId buffer) const {
  const std::optional<InputExtent>& resident = plan_.buffers[buffer].resident;
  if (plan_.buffers[buffer].in_place()) return pinned_ + prepared_.buffer_offset(buffer);
  if (const auto shown = shown_.find(buffer); shown != shown_.end()) {
    return shown->second->address(0);
  }
  if (!resident) return buffers_[buffer].buffer.get();
  if (resident->replica) return replicas_.at(buffer)->buffer.get();
  return input_of(buffer).memory(resident->extent).buffer.get();
}

StatusOr<bool> JobMemory::present(const Region& region) const {
  const std::optional<InputExtent>& resident = plan_.buffers[region.buffer].resident;
  if (!resident) return true;
  const Value& value = input_of(region.buffer);
  RETURN_IF_ERROR(value.failure());
  const std::uint64_t start = value.extents()[resident->extent].bytes.offset;
  return value.present({start + region.bytes.offset, region.bytes.size_bytes});
}

void JobMemory::release(const Region& region) {
  const PlannedBuffer& planned = plan_.buffers[region.buffer];
  if (--uses_left_[region.buffer] > 0 || planned.kept) return;
  Allocation freed = std::move(buffers_[region.buffer]);
  Share& share = shares_[planned.device];
  share.unspent.merge(std::move(freed.reservation));
  const std::size_t repaid = std::min(share.borrowed_bytes, share.unspent.bytes());
  share.borrowed_bytes -= repaid;
  share.unspent.split(repaid);
  charge_.split(repaid);
}

ValueRef JobMemory::make_result(std::vector<Extent> extents, std::vector<Allocation> memory,
                                Value::State state) {
  std::size_t size = 0;
  for (const Allocation& each : memory) size += each.claim.bytes();
  auto value = std::make_shared<Value>(std::move(extents), std::move(memory), state);
  charge_.split(size);
  value->charge().tensors = account_.tensors.reserve(size).value();
  fleet_.enlist(*value);
  return value;
}

ValueRef JobMemory::settle(BufferId buffer, std::uint64_t size_bytes) {
  ValueRef& value = shown_[buffer];
  const bool fresh = value == nullptr;
  if (fresh) {
    const PlannedBuffer& planned = plan_.buffers[buffer];
    std::vector<Allocation> memory;
    memory.push_back(std::move(buffers_[buffer]));
    value = make_result({{planned.device, {0, planned.size_bytes}}}, std::move(memory),
                        Value::State::kPending);
  }
  value->land({0, size_bytes});
  return fresh ? value : nullptr;
}

void JobMemory::fail_results(const Status& status) {
  for (const auto& [buffer, value] : shown_) value->fail(status);
}

std::vector<ValueRef> JobMemory::take_results() {
  for (const auto& [buffer, value] : shown_) value->land({0, value->size_bytes()});
  std::map<BufferId, ValueRef> by_first_buffer = shown_;
  std::vector<ValueRef> values;
  for (const std::vector<BufferId>& output : plan_.outputs) {
    ValueRef& value = values.emplace_back();
    if (output.empty()) continue;
    if (const auto& resident = plan_.buffers[output[0]].resident) {
      value = std::get<ValueRef>(request_.inputs[resident->input]);
      continue;
    }
    ValueRef& known = by_first_buffer[output[0]];
    if (known == nullptr) {
      std::vector<Extent> extents;
      std::vector<Allocation> memory;
      for (const BufferId id : output) {
        const std::uint64_t offset = extents.empty() ? 0 : extents.back().bytes.end();
        extents.push_back({plan_.buffers[id].device, {offset, plan_.buffers[id].size_bytes}});
        memory.push_back(std::move(buffers_[id]));
      }
      known = make_result(std::move(extents), std::move(memory), Value::State::kPresent);
    }
    value = known;
  }
  return values;
}

}  // namespace telemat
