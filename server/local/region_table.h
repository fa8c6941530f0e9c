#pragma once

#include <mutex>
#include <unordered_map>

#include "server/local/mapper.h"

namespace telemat::local {

/// The regions that one connection may name. Thread-safe.
class RegionTable {
 public:
  /// Whether there is room for `count` more.
  Status check_room(std::size_t count);
  /// After `close`, this just drops the region.
  void add(RegionRef region);
  StatusOr<RegionRef> remove(std::uint64_t number);
  /// The result keeps the region mapped.
  StatusOr<HostMemory> find(std::uint64_t number, ByteRange range);
  void close();

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, RegionRef> regions_;
  bool closed_ = false;
};

}  // namespace telemat::local
