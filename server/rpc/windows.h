#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "core/ration.h"
#include "server/engine/limits.h"

namespace telemat::rpc {

/// What all the Pipelines together hold: in unanswered jobs and unsent replies, and apart from that
/// in messages whose jobs have to wait. Thread-safe.
class Windows {
 public:
  /// One tenant's part of the first, by the rule of a Ration. It takes no lock, since every reply
  /// passes here, and must not outlive the whole.
  class Share {
   public:
    Share(Windows& all, std::atomic<std::int64_t>& held_bytes)
        : all_(all), held_bytes_(held_bytes) {}

    /// Negative once too much is held.
    std::int64_t room_bytes() const {
      const std::int64_t free_bytes = all_.limit_bytes_ - all_.used_bytes_;
      if (!all_.shared_) return free_bytes;
      // Every stream may have one job, so a tenant with many can take all that is free.
      const std::int64_t assured_bytes = all_.limit_bytes_ / 64;
      return std::max((free_bytes - held_bytes_) / 2, assured_bytes - held_bytes_);
    }

    /// A negative amount gives back.
    void add(std::int64_t bytes) {
      all_.used_bytes_ += bytes;
      if (all_.shared_) held_bytes_ += bytes;
    }

   private:
    Windows& all_;
    std::atomic<std::int64_t>& held_bytes_;
  };

  explicit Windows(const Limits& limits)
      : limit_bytes_(static_cast<std::int64_t>(limits.max_queued_bytes)),
        shared_(limits.several_tenants),
        waiting_bytes_(std::max(limits.max_queued_bytes, 8 * limits.max_message), shared_) {}

  /// Counts a waiting message for as long as it lives, which must not be longer than this does.
  using Hold = std::unique_ptr<Windows, std::function<void(Windows*)>>;

  /// Null if there is no room.
  Hold hold(const Tenant& tenant, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (!waiting_bytes_.allows(tenant, bytes)) return nullptr;
    waiting_bytes_.take(tenant, bytes);
    return {this, [tenant, bytes](Windows* all) {
              const std::scoped_lock again(all->mutex_);
              all->waiting_bytes_.give_back(tenant, bytes);
            }};
  }

  Share share_of(const Tenant& tenant) {
    const std::scoped_lock lock(mutex_);
    return {*this, held_bytes_[tenant]};
  }

 private:
  const std::int64_t limit_bytes_;
  const bool shared_;
  std::atomic<std::int64_t> used_bytes_ = 0;
  std::mutex mutex_;
  std::map<Tenant, std::atomic<std::int64_t>> held_bytes_;
  Ration waiting_bytes_;
};

}  // namespace telemat::rpc
