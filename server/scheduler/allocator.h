#pragma once

#include <list>

#include "server/scheduler/replicas.h"

namespace telemat {

/// Places uploads and gives them their memory. An upload is promised room at once, whatever jobs
/// and replicas hold just then, so that where it goes and whether it is sharded do not depend on
/// them. It gets the memory as soon as they let go.
class Allocator {
 public:
  Allocator(Fleet& fleet, Replicas& replicas) : fleet_(fleet), replicas_(replicas) {}

  /// A pending value.
  StatusOr<ValueRef> allocate(const TensorType& type, const Placement& placement);

  /// Keeps the promises that it can. An error means that a device is lost.
  Status advance();

  /// Whether an upload awaits memory.
  bool owes() const { return !owed_.empty(); }
  std::size_t owed_bytes(std::size_t device) const;

 private:
  StatusOr<std::vector<Extent>> choose(const TensorType& type, const Placement& placement) const;
  bool fits(const std::vector<Extent>& extents) const;
  std::vector<Extent> in_proportion_to_room(const TensorType& type) const;
  Status supply(Value& value);

  Fleet& fleet_;
  Replicas& replicas_;
  std::list<std::weak_ptr<Value>> owed_;
};

}  // namespace telemat
