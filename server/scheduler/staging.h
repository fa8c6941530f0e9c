// Pinned host memory, lent out in pieces.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>

#include "core/request.h"
#include "server/device/device.h"
#include "server/scheduler/range_set.h"

namespace telemat {

class StagingPool;

/// A piece of a pool, which it returns when it goes. No queued copy may still use it then.
class Staging {
 public:
  Staging(StagingPool& pool, Tenant tenant, ByteRange range, std::span<std::byte> bytes)
      : pool_(pool), tenant_(std::move(tenant)), range_(range), bytes_(bytes) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  StagingPool& pool_;
  Tenant tenant_;
  ByteRange range_;
  std::span<std::byte> bytes_;
};

/// It must outlive its pieces.
class StagingPool {
 public:
  StagingPool(Buffer memory, std::size_t size_bytes)
      : memory_(std::move(memory)), size_bytes_(size_bytes) {}

  /// The most that one tenant may hold, so that the others are never left with nothing.
  std::size_t tenant_limit_bytes() const { return size_bytes_ / 4 * 3; }
  std::size_t used_bytes() const { return used_.size_bytes(); }

  /// Null if there is no room now.
  std::unique_ptr<Staging> take(const Tenant& tenant, std::size_t size_bytes);

 private:
  friend class Staging;

  Buffer memory_;
  std::size_t size_bytes_;
  RangeSet used_;
  std::map<Tenant, std::size_t> held_bytes_;
};

}  // namespace telemat
