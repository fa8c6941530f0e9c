#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/program.h"
#include "server/engine/chunk.h"
#include "server/engine/state.h"

namespace telemat {

/// Keeps one value alive, whatever happens to its name or id.
using PinnedTensor = Guarded<Resident>;

/// Leases, names and downloads. Thread-safe; completions run outside the engine's lock.
class Tensors {
 public:
  explicit Tensors(EngineState& state) : state_(state) {}

  StatusOr<std::string> open_lease(const Tenant& tenant, Duration ttl);
  Status renew_lease(const Tenant& tenant, const std::string& lease,
                     std::span<const std::uint64_t> release);
  Status close_lease(const Tenant& tenant, const std::string& lease);

  /// Completes once the tensor is whole.
  void pin(const Tenant& tenant, const TensorRef& ref, Completion<PinnedTensor> done);

  /// Copies up to kLargestChunkBytes, which must lie within the tensor, to the host. The chunk
  /// stops short at the end of a shard. It renews the lease of `ref`, if that has one.
  void read(const Tenant& tenant, const TensorRef& ref, const PinnedTensor& tensor, ByteRange range,
            Completion<Chunk> done);

  std::vector<TensorInfo> list(const Tenant& tenant, const std::string& prefix,
                               const std::string& after, std::size_t most);
  Status erase(const Tenant& tenant, const TensorRef& ref);

 private:
  void pin_slot(const SlotRef& slot, const TensorRef& ref, const Completion<PinnedTensor>& done);
  void pin_resident(const StatusOr<Resident>& found, const TensorRef& ref,
                    const Completion<PinnedTensor>& done, const SlotRef& slot);

  EngineState& state_;
};

}  // namespace telemat
