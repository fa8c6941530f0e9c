#include "server/scheduler/victims.h"

#include <algorithm>

namespace telemat {
namespace {

class VictimSet {
 public:
  VictimSet(const Fleet& fleet, const std::vector<std::size_t>& needs)
      : needs_(needs), rooms_(fleet.rooms()), host_bytes_(fleet.host.budget().free_bytes()) {}

  bool suffices() const { return std::ranges::equal(needs_, rooms_, std::less_equal<>{}); }
  bool passed_one_over() const { return passed_one_over_; }

  /// Takes `value` if that helps, and says whether the set now suffices.
  bool offer(Value& value) {
    const auto lacks = [&](const Extent& at) { return needs_[at.device] > rooms_[at.device]; };
    if (!value.may_leave() || std::ranges::none_of(value.extents(), lacks)) return false;
    if (value.size_bytes() > host_bytes_) {
      passed_one_over_ = true;
      return false;
    }
    host_bytes_ -= value.size_bytes();
    add_room(value);
    taken_.push_back(&value);
    return suffices();
  }

  /// Without those that the later ones have made needless.
  std::vector<Value*> pruned() {
    for (auto value = taken_.rbegin(); value != taken_.rend(); ++value) {
      for (const auto& [device, bytes] : (*value)->extents())
        rooms_[device] -= allocated_size(bytes.size_bytes);
      if (suffices()) {
        *value = nullptr;
      } else {
        add_room(**value);
      }
    }
    std::erase(taken_, nullptr);
    return std::move(taken_);
  }

 private:
  void add_room(const Value& value) {
    for (const auto& [device, bytes] : value.extents())
      rooms_[device] += allocated_size(bytes.size_bytes);
  }

  const std::vector<std::size_t>& needs_;
  std::vector<std::size_t> rooms_;
  std::size_t host_bytes_;
  std::vector<Value*> taken_;
  bool passed_one_over_ = false;
};

}  // namespace

std::optional<std::vector<Value*>> choose_victims(const Fleet& fleet,
                                                  const std::vector<std::size_t>& needs) {
  VictimSet oldest(fleet, needs);
  if (oldest.suffices()) return oldest.pruned();
  for (const DeviceState& state : fleet.devices) {
    if (needs[state.index] > state.memory.capacity_bytes()) return std::nullopt;
  }
  if (fleet.host.budget().free_bytes() == 0) return std::nullopt;

  std::vector<Value*> busy;
  for (Value* value : fleet.recency.values) {
    if (value->in_use()) {
      busy.push_back(value);
    } else if (oldest.offer(*value)) {
      return oldest.pruned();
    }
  }
  for (Value* value : busy) {
    if (oldest.offer(*value)) return oldest.pruned();
  }
  if (!oldest.passed_one_over()) return std::nullopt;

  // Small old ones may have taken the host memory that a large one needs.
  std::vector<Value*> by_size;
  for (Value* value : fleet.recency.values) {
    if (value->size_bytes() <= fleet.host.budget().free_bytes()) by_size.push_back(value);
  }
  std::ranges::stable_sort(by_size, std::greater<>{}, &Value::size_bytes);
  VictimSet largest(fleet, needs);
  for (Value* value : by_size) {
    if (largest.offer(*value)) return largest.pruned();
  }
  return std::nullopt;
}

}  // namespace telemat
