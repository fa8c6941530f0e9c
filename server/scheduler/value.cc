#include "server/scheduler/value.h"

#include <algorithm>

namespace telemat {

Value::Value(std::vector<Extent> extents, std::vector<Allocation> memory)
    : extents_(std::move(extents)), memory_(std::move(memory)) {
  claimed_.insert({0, size_bytes()});
}

Value::Value(std::vector<Extent> extents, std::vector<Allocation> memory,
             const std::vector<ByteRange>& blocks)
    : extents_(std::move(extents)), memory_(std::move(memory)), missing_bytes_(size_bytes()) {
  for (const ByteRange& bytes : blocks) blocks_.push_back({bytes, bytes.size_bytes});
}

const Extent& Value::extent_at(std::uint64_t offset) const {
  return *std::partition_point(extents_.begin(), extents_.end() - 1,
                               [&](const Extent& extent) { return extent.bytes.end() <= offset; });
}

bool Value::has_memory(std::size_t extent) const {
  return memory_[extent].buffer != nullptr || size_bytes() == 0;
}

bool Value::has_memory() const {
  for (std::size_t extent = 0; extent < extents_.size(); ++extent) {
    if (!has_memory(extent)) return false;
  }
  return true;
}

std::byte* Value::address(std::uint64_t offset) const {
  const Extent& extent = extent_at(offset);
  return memory_[&extent - extents_.data()].buffer.get() + (offset - extent.bytes.offset);
}

std::shared_ptr<Allocation> Value::replica_on(std::size_t device) const {
  const auto found = replicas_.find(device);
  return found == replicas_.end() ? nullptr : found->second.memory;
}

std::size_t Value::block_at(std::uint64_t offset) const {
  return std::partition_point(blocks_.begin(), blocks_.end(),
                              [&](const Block& block) { return block.bytes.end() <= offset; }) -
         blocks_.begin();
}

bool Value::present(ByteRange range) const {
  if (whole()) return true;
  for (std::size_t i = block_at(range.offset);
       i < blocks_.size() && blocks_[i].bytes.offset < range.end(); ++i) {
    if (blocks_[i].missing_bytes > 0) return false;
  }
  return true;
}

std::vector<ByteRange> Value::claim(ByteRange range) {
  std::vector<ByteRange> fresh = claimed_.gaps(range);
  claimed_.insert(range);
  return fresh;
}

void Value::land(ByteRange range) {
  if (!failure_.ok()) return;
  for (std::size_t i = block_at(range.offset);
       i < blocks_.size() && blocks_[i].bytes.offset < range.end(); ++i) {
    const ByteRange& block = blocks_[i].bytes;
    blocks_[i].missing_bytes -=
        std::min(range.end(), block.end()) - std::max(range.offset, block.offset);
  }
  missing_bytes_ -= range.size_bytes;
  if (whole()) notify();
}

void Value::fail(const Status& status) {
  if (whole() || !failure_.ok()) return;
  failure_ = status;
  notify();
}

void Value::when_settled(std::function<void(const Status&)> waiter) {
  waiters_.push_back(std::move(waiter));
  if (whole() || !failure_.ok()) notify();
}

void Value::notify() {
  const Status status = failure_;
  for (const auto& waiter : std::exchange(waiters_, {})) waiter(status);
}

}  // namespace telemat
