#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/program.h"
#include "server/engine/chunk.h"
#include "server/engine/loans.h"
#include "server/engine/state.h"

namespace telemat {

/// Keeps one value alive, whatever happens to its name or id.
struct Pin : Resident {
  /// Null for a name. Holding it keeps an upload going, or lets it time out, after a release.
  SlotRef slot{};
  bool preview = false;  ///< The job that writes it was still running, and so might yet fail.
};

using PinnedTensor = Guarded<Pin>;

/// Refuses a range that does not lie within a tensor. `what` is such as "a chunk".
Status check_range(const char* what, ByteRange range, const TensorType& type);

// These need a turn, and call back within one.

/// Waits until `ref` has a value, which may be pending, and so starts to load a durable tensor. It
/// never calls back inside the scheduler.
void when_found(EngineState& state, const Tenant& tenant, const TensorRef& ref,
                const Completion<Pin>& done, const Interest& interest = {});
/// Waits until the upload or the job that writes `tensor` has ended. It may call back inside the
/// scheduler.
void when_written(const Pin& tensor, const std::function<void(const Status&)>& done,
                  const Interest& interest = {});
/// Does nothing for a name, or if the lease is gone.
void renew_lease_of(EngineState& state, const Tenant& tenant, const TensorRef& ref);

/// Leases, names and downloads. Thread-safe; completions run outside the engine's lock.
class Tensors {
 public:
  explicit Tensors(EngineState& state)
      : state_(state), loans_(state.devices.size(), state.limits.pinned_memory) {}

  StatusOr<std::string> open_lease(const Tenant& tenant, Duration ttl);
  Status renew_lease(const Tenant& tenant, const std::string& lease,
                     std::span<const std::uint64_t> release);
  Status close_lease(const Tenant& tenant, const std::string& lease);

  /// Completes once the tensor is whole. It does not load a durable one, which may have no value.
  void pin(const Tenant& tenant, const TensorRef& ref, Completion<PinnedTensor> done,
           const Interest& interest = {});

  /// For reading: completes once the tensor is whole and loaded, or as soon as the first rows of a
  /// job's result are final. Then the bytes count only if `confirm` succeeds.
  void pin_early(const Tenant& tenant, const TensorRef& ref, Completion<PinnedTensor> done,
                 const Interest& interest = {});

  /// Completes once the job that writes the tensor has ended, with its error if it has failed.
  void confirm(const PinnedTensor& tensor, Completion<std::monostate> done,
               const Interest& interest = {});

  /// Copies up to kLargestChunkBytes, which must lie within the tensor, to the host, once they are
  /// final. The chunk stops short at the end of a shard. It renews the lease of `ref`, if any.
  void read(const Tenant& tenant, const TensorRef& ref, const PinnedTensor& tensor, ByteRange range,
            Completion<Chunk> done);

  /// Permission to keep the chunk of `range` while a peer is waited for; or null.
  Loans::Loan borrow(const PinnedTensor& tensor, ByteRange range) {
    return loans_.take(tensor->value->extent_at(range.offset).device, range.size_bytes);
  }

  std::vector<TensorInfo> list(const Tenant& tenant, const std::string& prefix,
                               const std::string& after, std::size_t most);
  /// A durable name is gone from the disk too by the time that it completes.
  void erase(const Tenant& tenant, const TensorRef& ref, Completion<std::monostate> done);

 private:
  void pin(const Tenant& tenant, const TensorRef& ref, bool early, Completion<PinnedTensor> done,
           const Interest& interest);

  EngineState& state_;
  Loans loans_;
};

}  // namespace telemat
