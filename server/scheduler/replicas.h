#pragma once

#include <memory>
#include <vector>

#include "server/scheduler/fleet.h"
#include "server/scheduler/value.h"

namespace telemat {

/// Decides which values deserve a copy on another device, and which copies go first.
class Replicas {
 public:
  explicit Replicas(Fleet& fleet) : fleet_(fleet) {}

  /// A job has lost `seconds` because `device` lacks `value`, which is not sharded. Says whether
  /// such losses now outweigh making a replica there.
  bool miss(Value& value, std::size_t device, double seconds) const;

  void add(const ValueRef& value, std::size_t device, Allocation memory);
  void touch(Value& value, std::size_t device) { value.replicas()[device].last_use = ++clock_; }

  /// Reserves memory on `device`, dropping the replicas that are in the way. One that is in use
  /// gives its memory back only when its jobs end, so this may succeed only on a later call.
  std::optional<Reservation> reserve(std::size_t device, std::size_t bytes);

 private:
  /// The values that have a replica on `device`, with the first to drop at the back.
  std::vector<ValueRef> ranked(std::size_t device);

  Fleet& fleet_;
  std::map<std::size_t, std::vector<std::weak_ptr<Value>>>
      holders_;  ///< By device. Some may be stale.
  std::uint64_t clock_ = 0;
};

}  // namespace telemat
