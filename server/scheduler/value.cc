#include "server/scheduler/value.h"

#include <algorithm>

namespace telemat {

Value::Value(std::size_t device, Allocation memory, std::size_t size_bytes)
    : device_(device),
      memory_(std::move(memory)),
      size_bytes_(size_bytes),
      blocks_{{{0, size_bytes}, 0}} {
  claimed_.insert({0, size_bytes});
}

Value::Value(std::size_t device, Allocation memory, const std::vector<ByteRange>& blocks)
    : device_(device),
      memory_(std::move(memory)),
      size_bytes_(blocks.empty() ? 0 : blocks.back().end()),
      missing_bytes_(size_bytes_) {
  for (const ByteRange& bytes : blocks) blocks_.push_back({bytes, bytes.size_bytes});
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
