#include "server/scheduler/value.h"

#include <algorithm>

namespace telemat {

Value::Value(std::vector<Extent> extents, std::vector<Allocation> memory, State state)
    : extents_(std::move(extents)), memory_(std::move(memory)) {
  if (state == State::kPending) return;
  claimed_.insert({0, size_bytes()});
  landed_ = claimed_;
}

const Extent& Value::extent_at(std::uint64_t offset) const {
  return *std::partition_point(extents_.begin(), extents_.end() - 1,
                               [&](const Extent& extent) { return extent.bytes.end() <= offset; });
}

bool Value::has_memory(std::size_t extent) const {
  return memory_[extent].buffer != nullptr || host_copy_ != nullptr || size_bytes() == 0;
}

bool Value::has_memory() const {
  for (std::size_t extent = 0; extent < extents_.size(); ++extent) {
    if (!has_memory(extent)) return false;
  }
  return true;
}

void Value::supply(std::size_t extent, Buffer buffer, Reservation reservation) {
  memory_[extent].buffer = std::move(buffer);
  memory_[extent].reservation = std::move(reservation);
  if (watcher_ && has_memory()) watcher_({0, size_bytes()});
}

std::byte* Value::address(std::uint64_t offset) const {
  const Extent& extent = extent_at(offset);
  return memory_[&extent - extents_.data()].buffer.get() + (offset - extent.bytes.offset);
}

std::shared_ptr<Allocation> Value::replica_on(std::size_t device) const {
  const auto found = replicas_.find(device);
  return found == replicas_.end() ? nullptr : found->second.memory;
}

std::uint64_t Value::present_bytes(ByteRange range) const {
  if (whole()) return range.size_bytes;
  const std::vector<ByteRange> gaps = landed_.gaps(range, 1);
  return gaps.empty() ? range.size_bytes : gaps[0].offset - range.offset;
}

std::vector<ByteRange> Value::claim(ByteRange range) {
  std::vector<ByteRange> fresh = claimed_.gaps(range);
  claimed_.insert(range);
  return fresh;
}

void Value::land(ByteRange range) {
  if (!failure_.ok()) return;
  landed_.insert(range);
  if (watcher_) watcher_(range);
  if (whole()) notify();
}

void Value::fail(const Status& status) {
  if (whole() || !failure_.ok()) return;
  failure_ = status;
  if (watcher_) watcher_({0, size_bytes()});
  notify();
}

void Value::when_settled(std::function<void(const Status&)> waiter, Interest interest) {
  want();
  waiters_.push_back(std::move(waiter), std::move(interest));
  if (whole() || !failure_.ok()) notify();
}

void Value::enlist(Recency& recency) {
  recency_ = &recency;
  place_ = recency.values.insert(recency.values.end(), this);
  last_use_ = ++recency.clock;
}

void Value::unlist() {
  if (recency_ != nullptr && residence_ == Residence::kOnDevices) recency_->values.erase(place_);
}

void Value::touch() {
  if (recency_ == nullptr || residence_ != Residence::kOnDevices) return;
  recency_->values.splice(recency_->values.end(), recency_->values, place_);
  last_use_ = ++recency_->clock;
}

void Value::start_leaving() {
  unlist();
  residence_ = Residence::kLeaving;
  replicas_.clear();
}

bool Value::finish_leaving(std::shared_ptr<HostCopy> copy) {
  host_copy_ = std::move(copy);
  // A firm use that came after it began to leave is of a job that awaits its return.
  if (uses_[Use::kBrief] > 0) return false;
  for (Allocation& memory : memory_) memory = {};
  residence_ = Residence::kAway;
  return true;
}

void Value::finish_returning(Value& twin) {
  residence_ = Residence::kAway;
  if (!twin.whole()) return;
  memory_.swap(twin.memory_);
  host_copy_ = nullptr;
  residence_ = Residence::kOnDevices;
  enlist(*recency_);
}

void Value::notify() {
  const Status status = failure_;
  for (const auto& waiter : waiters_.take()) waiter.call(status);
}

}  // namespace telemat
