#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "core/ration.h"
#include "server/device/workers.h"
#include "server/engine/engine.h"
#include "server/local/descriptor.h"

namespace telemat::local {

/// A client's memory, mapped and pinned. The client may change it at any time, so only a device's
/// copies touch it.
struct Region {
  std::uint64_t number = 0;
  std::span<std::byte> bytes{};
  /// Called on a worker thread, once the region is unmapped and no longer counted.
  std::function<void()> on_gone{};
};

/// It may be dropped on any thread and under any lock.
using RegionRef = std::shared_ptr<Region>;

/// Maps and unmaps regions on threads of its own, and keeps the engine's count of them.
/// Thread-safe. Destruction waits until every region is gone.
class Mapper {
 public:
  explicit Mapper(Engine& engine);
  Mapper(const Mapper&) = delete;
  Mapper& operator=(const Mapper&) = delete;
  ~Mapper();

  /// Checks `file` and the limits, and maps the file's first bytes in `sender`'s turn. The file is
  /// closed before `done` is called.
  void map(const Sender& sender, Descriptor file, std::uint64_t size_bytes,
           Completion<RegionRef> done);

 private:
  struct Mapping;

  /// Gives the new region's number.
  StatusOr<std::uint64_t> count(const Tenant& tenant, std::size_t mapped_bytes);
  Status map_and_pin(Mapping& mapping, std::size_t size_bytes) const;
  void unmap(std::unique_ptr<Mapping> mapping);

  Engine& engine_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  Ration regions_;
  Ration bytes_;
  std::uint64_t last_number_ = 0;
  /// With two, one client's large region does not hold up the others.
  Workers workers_{2};
};

}  // namespace telemat::local
