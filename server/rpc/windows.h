#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

#include "core/request.h"
#include "server/engine/limits.h"

namespace telemat::rpc {

/// What all the Pipelines together hold in unanswered jobs and unsent replies. Tenants share the
/// limit by the rule of a Ration, but with no lock, since every reply passes here. Thread-safe.
class Windows {
 public:
  /// One tenant's part. It must not outlive the whole.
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
        shared_(limits.several_tenants) {}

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
};

}  // namespace telemat::rpc
