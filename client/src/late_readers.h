#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>

namespace telemat::detail {

/// The futures that read a name and send their job from a thread of their own. The stream's order
/// does not keep a later write behind those. Thread-safe.
class LateReaders {
 public:
  /// How many writes of names have begun.
  std::uint64_t writes() const { return writes_; }

  /// Gives a place to `leave` by; or nothing, if `writes()` is no longer `writes_seen`.
  std::optional<std::uint64_t> enter(std::optional<std::uint64_t> writes_seen) {
    const std::scoped_lock lock(mutex_);
    if (writes_seen && *writes_seen != writes_) return std::nullopt;
    places_.insert(next_place_);
    return next_place_++;
  }

  void leave(std::uint64_t place) {
    const std::scoped_lock lock(mutex_);
    places_.erase(place);
    left_.notify_all();
  }

  /// Waits for the readers that have entered so far.
  void before_write() {
    std::unique_lock lock(mutex_);
    ++writes_;
    left_.wait(lock, [&, end = next_place_] { return places_.empty() || *places_.begin() >= end; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable left_;
  std::set<std::uint64_t> places_;
  std::uint64_t next_place_ = 0;
  std::atomic<std::uint64_t> writes_ = 0;
};

}  // namespace telemat::detail
