#include "server/rpc/outbox.h"

#include "server/rpc/job_messages.h"

namespace telemat::rpc {
namespace {

constexpr std::int64_t kWindowJobs = 1024;
constexpr std::int64_t kWindowBytes = std::int64_t{32} << 20;

/// A message has one reply of any size, or several that weigh this at most.
constexpr std::size_t kMessageWeight = std::size_t{3} << 20;

std::int64_t total_weight(std::span<const ParcelRef> parcels) {
  std::size_t bytes = 0;
  for (const ParcelRef& parcel : parcels) bytes += parcel->weight_bytes();
  return static_cast<std::int64_t>(bytes);
}

}  // namespace

Pending<Outbox::Room> Outbox::room() {
  Pending<Room> pending(queue_);
  std::unique_lock lock(mutex_);
  on_room_ = pending.completion();
  notify(lock);
  return pending;
}

void Outbox::taken(std::span<const ParcelRef> parcels) {
  std::unique_lock lock(mutex_);
  jobs_ += std::ssize(parcels);
  bytes_ += total_weight(parcels);
  share_.add(total_weight(parcels));
  feeding_ = false;
  notify(lock);
}

void Outbox::reader_left(const Status& status) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(closed_, true)) ending_ = status;
  reader_left_ = true;
  notify(lock);
}

Pending<bool> Outbox::answers() {
  Pending<bool> pending(queue_);
  std::unique_lock lock(mutex_);
  on_answers_ = pending.completion([](const bool& light) { return light; });
  notify(lock);
  return pending;
}

void Outbox::written(std::span<const ParcelRef> parcels) {
  std::unique_lock lock(mutex_);
  jobs_ -= std::ssize(parcels);
  bytes_ -= total_weight(parcels);
  share_.add(-total_weight(parcels));
  notify(lock);
}

Status Outbox::ending() {
  const std::scoped_lock lock(mutex_);
  return ending_;
}

Pending<bool> Outbox::reader_gone() {
  Pending<bool> pending(queue_);
  std::unique_lock lock(mutex_);
  on_reader_gone_ = pending.completion();
  notify(lock);
  return pending;
}

void Outbox::post(ParcelRef parcel) {
  std::unique_lock lock(mutex_);
  answered_.push_back(std::move(parcel));
  notify(lock);
}

void Outbox::close(const Status& status) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(closed_, true)) ending_ = status;
  notify(lock);
}

std::vector<ParcelRef> Outbox::take_message() {
  const std::scoped_lock lock(mutex_);
  std::vector<ParcelRef> parcels;
  for (std::size_t weight = 0; !answered_.empty(); answered_.pop_front()) {
    weight += answered_.front()->weight_bytes();
    if (weight > kMessageWeight && !parcels.empty()) break;
    parcels.push_back(std::move(answered_.front()));
  }
  return parcels;
}

void Outbox::notify(std::unique_lock<std::mutex>& lock) {
  Room room;
  const std::int64_t bytes = std::min(kWindowBytes - bytes_, share_.room_bytes());
  if (!closed_ && jobs_ < kWindowJobs && bytes > 0) {
    room = {static_cast<std::size_t>(kWindowJobs - jobs_), static_cast<std::size_t>(bytes)};
  } else if (!closed_ && jobs_ == 0) {
    room = {1, 1};  // Others' unread replies may slow a stream, but not stop it.
  }
  const auto take_if = [](bool due, auto& waiter) {
    return due ? std::exchange(waiter, nullptr) : nullptr;
  };
  const Completion<Room> reader = take_if(closed_ || room.jobs > 0, on_room_);
  if (reader && room.jobs > 0) feeding_ = true;
  const bool over = closed_ && !feeding_ && jobs_ == 0;
  const Completion<bool> writer = take_if(!answered_.empty() || over, on_answers_);
  const bool light = writer && !closed_ && answered_.size() == 1 && answered_[0]->result.ok() &&
                     is_light(*answered_[0]->result);
  const Completion<bool> closer = take_if(reader_left_, on_reader_gone_);
  lock.unlock();
  if (reader) reader(room);
  if (writer) writer(light);
  if (closer) closer(true);
}

}  // namespace telemat::rpc
