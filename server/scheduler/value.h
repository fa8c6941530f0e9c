#pragma once

#include <functional>
#include <vector>

#include "core/request.h"
#include "server/scheduler/budget.h"
#include "server/scheduler/range_set.h"

namespace telemat {

/// A tensor's bytes on a device, as row blocks that are each pending, failed or present. Queued
/// work holds a reference, so the memory goes only after the event of its last use.
class Value {
 public:
  /// Present, as a finished job leaves it.
  Value(std::size_t device, Allocation memory, std::size_t size_bytes);
  /// Pending, until its bytes have been claimed and have landed.
  Value(std::size_t device, Allocation memory, const std::vector<ByteRange>& blocks);

  std::size_t device() const { return device_; }
  std::byte* data() const { return memory_.buffer.get(); }
  std::size_t size_bytes() const { return size_bytes_; }

  /// The error of the blocks that will never be present, if any.
  const Status& failure() const { return failure_; }
  bool whole() const { return missing_bytes_ == 0; }
  /// Whether every block that overlaps `range` is present.
  bool present(ByteRange range) const;

  /// The bytes that have been given to a copy, whether or not it has finished.
  const RangeSet& claimed() const { return claimed_; }
  /// Returns the parts of `range` that nobody had claimed.
  std::vector<ByteRange> claim(ByteRange range);
  /// A claimed range's copy has finished.
  void land(ByteRange range);
  /// Fails the pending blocks.
  void fail(const Status& status);

  /// Calls `waiter` once the value is whole or has failed, which may be at once.
  void when_settled(std::function<void(const Status&)> waiter);

 private:
  struct Block {
    ByteRange bytes;
    std::uint64_t missing_bytes;
  };

  std::size_t block_at(std::uint64_t offset) const;
  void notify();

  std::size_t device_;
  Allocation memory_;
  std::size_t size_bytes_;
  std::uint64_t missing_bytes_ = 0;
  std::vector<Block> blocks_;
  RangeSet claimed_;
  Status failure_;
  std::vector<std::function<void(const Status&)>> waiters_;
};

}  // namespace telemat
