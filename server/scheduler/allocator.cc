#include "server/scheduler/allocator.h"

#include <algorithm>
#include <cmath>

#include "server/plan/tiler.h"
#include "server/scheduler/victims.h"

namespace telemat {
namespace {

/// Work that will be over in a moment says nothing of where a tensor should live.
std::pair<double, std::size_t> unsuitability(const DeviceState& state) {
  return {std::floor(state.load_seconds() / state.device.rates().slice_seconds),
          ~state.room_bytes()};
}

}  // namespace

bool Allocator::is_divisible(const TensorType& type, const Placement& placement) const {
  return !placement.device && fleet_.devices.size() > 1 && type.size_bytes() > 0 &&
         row_count(type) > 1;
}

bool Allocator::fits(const std::vector<Extent>& extents) const {
  return !extents.empty() && std::ranges::all_of(extents, [&](const Extent& extent) {
    return allocated_size(extent.bytes.size_bytes) <= fleet_.devices[extent.device].room_bytes();
  });
}

/// Empty if the rows do not fit.
std::vector<Extent> Allocator::in_proportion_to_room(const TensorType& type) const {
  __extension__ using Wide = unsigned __int128;
  const std::size_t row_bytes = type.size_bytes() / row_count(type);
  const auto places_on = [&](const DeviceState& state) {
    return state.room_bytes() / kBufferAlignment * kBufferAlignment / row_bytes;
  };
  std::size_t places = 0;
  for (const DeviceState& state : fleet_.devices) places += places_on(state);
  std::size_t rows = row_count(type);
  if (rows > places) return {};
  std::vector<Extent> extents;
  for (const DeviceState& state : fleet_.devices) {
    if (rows == 0 || places_on(state) == 0) continue;
    const auto share =
        static_cast<std::size_t>((Wide{rows} * places_on(state) + places - 1) / places);
    extents.push_back({state.index, {type.size_bytes() - rows * row_bytes, share * row_bytes}});
    rows -= share;
    places -= places_on(state);
  }
  return extents;
}

StatusOr<std::vector<Extent>> Allocator::choose(const TensorType& type,
                                                const Placement& placement) const {
  RETURN_IF_ERROR(fleet_.check_device(placement.device));
  if (placement.device && placement.shard) {
    return error(reason::kBadRequest, "an upload may name a device or be sharded, but not both");
  }
  const std::size_t size = type.size_bytes();
  const auto on = [&](const DeviceState& state) {
    return std::vector<Extent>{{state.index, {0, size}}};
  };
  const DeviceState& best =
      placement.device
          ? fleet_.devices[*placement.device]
          : *std::ranges::min_element(fleet_.devices, {}, [&](const DeviceState& state) {
              const bool full = !fits(on(state));
              return std::tuple{full, full ? ~state.room_bytes() : 0, unsuitability(state)};
            });
  const bool divisible = is_divisible(type, placement);
  if (fits(on(best)) && !(divisible && placement.shard)) return on(best);
  if (!divisible) return fleet_.no_room(to_string(type), size, best.index);

  for (const auto& extents :
       {even_extents(type, fleet_.devices.size()), in_proportion_to_room(type)}) {
    if (fits(extents)) return extents;
  }
  std::size_t room = 0;
  std::size_t capacity = 0;
  for (const DeviceState& state : fleet_.devices) {
    room += state.room_bytes();
    capacity += state.memory.capacity_bytes();
  }
  return error(reason::kOutOfMemory, to_string(type), " needs ", format_bytes(size),
               " in whole rows, and the ", fleet_.devices.size(), " devices have ",
               format_bytes(room), " free of ", format_bytes(capacity),
               size > capacity ? "" : fleet_.spill_note(),
               size > capacity ? "; work in smaller parts" : "; release or delete some tensors");
}

/// On the one device whose victims have been idle longest, or else in even shards. If the client
/// asks for shards, those come first.
StatusOr<std::vector<Extent>> Allocator::spill_for(const TensorType& type,
                                                   const Placement& placement,
                                                   const Status& refusal) {
  std::vector<Extent> best;
  std::vector<Value*> victims;
  const auto cost = [](const Value* value) {
    return std::pair{value->in_use(), value->last_use()};
  };
  const auto consider = [&](const std::vector<Extent>& extents) {
    std::vector<std::size_t> needs(fleet_.devices.size());
    for (const auto& [device, bytes] : extents) needs[device] += allocated_size(bytes.size_bytes);
    std::optional<std::vector<Value*>> found = choose_victims(fleet_, needs);
    if (!found) return;
    if (!best.empty() &&
        (victims.empty() || (!found->empty() && cost(victims.back()) <= cost(found->back()))))
      return;
    best = extents;
    victims = *std::move(found);
  };
  const bool divisible = is_divisible(type, placement);
  if (divisible && placement.shard) consider(even_extents(type, fleet_.devices.size()));
  if (best.empty()) {
    for (const DeviceState& state : fleet_.devices) {
      if (placement.device.value_or(state.index) == state.index)
        consider({{state.index, {0, type.size_bytes()}}});
    }
  }
  if (best.empty() && divisible && !placement.shard)
    consider(even_extents(type, fleet_.devices.size()));
  if (best.empty()) return refusal;
  RETURN_IF_ERROR(spills_.send_away(victims));
  return best;
}

StatusOr<ValueRef> Allocator::allocate(Account& account, const TensorType& type,
                                       const Placement& placement) {
  StatusOr<std::vector<Extent>> extents = choose(type, placement);
  const bool full = has_reason(extents.status(), reason::kOutOfMemory);
  if (!full) RETURN_IF_ERROR(extents.status());
  const std::size_t size = allocated_size(type.size_bytes());
  if (account.terms.memory_bytes && size > account.room_bytes())
    return over_quota(account, to_string(type), size);
  if (full && fleet_.host.enabled()) extents = spill_for(type, placement, extents.status());
  RETURN_IF_ERROR(extents.status());

  ValueRef value = promise(*std::move(extents));
  value->charge() = {account.tensors.reserve(size).value(), account.deferred.reserve(size).value(),
                     &account};
  fleet_.enlist(*value);
  RETURN_IF_ERROR(supply_or_owe(value, &account));
  return value;
}

StatusOr<ValueRef> Allocator::allocate_twin(const Value& value) {
  ValueRef twin = promise(value.extents());
  RETURN_IF_ERROR(supply_or_owe(twin, nullptr));
  return twin;
}

ValueRef Allocator::promise(std::vector<Extent> extents) {
  std::vector<Allocation> memory(extents.size());
  for (std::size_t i = 0; i < extents.size(); ++i) {
    Budget& tensors = fleet_.devices[extents[i].device].tensors;
    memory[i].claim = tensors.reserve(allocated_size(extents[i].bytes.size_bytes)).value();
  }
  return std::make_shared<Value>(std::move(extents), std::move(memory), Value::State::kPending);
}

Status Allocator::supply_or_owe(const ValueRef& value, const Account* account) {
  RETURN_IF_ERROR(supply(*value, account));
  if (!value->has_memory()) owed_.push_back({value, account});
  return OkStatus();
}

Status Allocator::supply(Value& value, const Account* account) {
  if (const std::size_t size = value.charge().deferred.bytes(); size > 0) {
    if (size > account->free_bytes()) {
      if (account->working.used_bytes() > 0) return OkStatus();
      // The jobs have kept results in its place, or the quota has been lowered.
      value.charge() = {};
      return over_quota(*account, "the upload", size);
    }
    value.charge().deferred = {};
  }
  for (std::size_t i = 0; i < value.extents().size(); ++i) {
    if (value.has_memory(i)) continue;
    const auto& [device, bytes] = value.extents()[i];
    std::optional<Reservation> reservation =
        replicas_.reserve(device, allocated_size(bytes.size_bytes));
    if (!reservation) continue;
    ASSIGN_OR_RETURN(Buffer buffer, fleet_.devices[device].device.allocate(bytes.size_bytes));
    value.supply(i, std::move(buffer), *std::move(reservation));
  }
  return OkStatus();
}

Status Allocator::advance() {
  for (auto next = owed_.begin(); next != owed_.end();) {
    const ValueRef value = next->value.lock();
    if (value != nullptr && value->failure().ok()) {
      const Status status = supply(*value, next->account);
      if (has_reason(status, reason::kDeviceFault)) return status;
      if (!status.ok()) value->fail(status);
    }
    const bool settled = value == nullptr || !value->failure().ok() || value->has_memory();
    next = settled ? owed_.erase(next) : std::next(next);
  }
  return OkStatus();
}

std::size_t Allocator::owed_bytes(std::size_t device) const {
  std::size_t bytes = 0;
  for (const Debt& debt : owed_) {
    const ValueRef value = debt.value.lock();
    if (value == nullptr || value->charge().deferred.bytes() > 0) continue;
    for (std::size_t i = 0; i < value->extents().size(); ++i) {
      if (value->extents()[i].device == device && !value->has_memory(i))
        bytes += value->memory(i).claim.bytes();
    }
  }
  return bytes;
}

}  // namespace telemat
