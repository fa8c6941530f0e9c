#pragma once

#include <list>

#include "server/scheduler/replicas.h"
#include "server/scheduler/spills.h"

namespace telemat {

/// Places uploads and gives them their memory. An upload is promised room at once, whatever jobs
/// and replicas hold just then, so that where it goes and whether it is sharded do not depend on
/// them. It gets the memory as soon as they let go. It waits likewise for its tenant's running jobs
/// to leave it its quota, and fails if their results do not.
class Allocator {
 public:
  Allocator(Fleet& fleet, Replicas& replicas, Spills& spills)
      : fleet_(fleet), replicas_(replicas), spills_(spills) {}

  /// A pending value. Others are spilled if nothing else gives it room.
  StatusOr<ValueRef> allocate(Account& account, const TensorType& type, const Placement& placement);
  /// A pending value with the same extents, which must have room. Nobody is charged for it.
  StatusOr<ValueRef> allocate_twin(const Value& value);

  /// Keeps the promises that it can. An error means that a device is lost.
  Status advance();

  /// Whether an upload awaits memory.
  bool owes() const { return !owed_.empty(); }
  /// Without those that await their quota.
  std::size_t owed_bytes(std::size_t device) const;

 private:
  struct Debt {
    std::weak_ptr<Value> value;
    const Account* account;  ///< Null for a twin.
  };

  bool is_divisible(const TensorType& type, const Placement& placement) const;
  StatusOr<std::vector<Extent>> choose(const TensorType& type, const Placement& placement) const;
  bool fits(const std::vector<Extent>& extents) const;
  std::vector<Extent> in_proportion_to_room(const TensorType& type) const;
  StatusOr<std::vector<Extent>> spill_for(const TensorType& type, const Placement& placement,
                                          const Status& refusal);
  ValueRef promise(std::vector<Extent> extents);
  Status supply_or_owe(const ValueRef& value, const Account* account);
  Status supply(Value& value, const Account* account);

  Fleet& fleet_;
  Replicas& replicas_;
  Spills& spills_;
  std::list<Debt> owed_;
};

}  // namespace telemat
