#pragma once

#include <list>
#include <memory>

#include "core/program.h"
#include "core/ration.h"
#include "server/engine/chunk.h"
#include "server/engine/state.h"

namespace telemat {

/// One stream's view of an upload. It holds no memory, so it may be dropped anywhere.
struct Upload {
  Tenant tenant;
  LeasedId id;
  TensorType type;
  std::weak_ptr<Slot> slot;
};

struct UploadProgress {
  std::uint64_t received_bytes = 0;
  bool complete = false;
  std::vector<ByteRange> missing;  ///< The first gaps.
};

// These need a turn.

UploadProgress progress_of(const Value& value);
/// The value that a write may now go to. It renews the lease and puts off the upload's stall, and
/// fails an upload that is in too many pieces. The scheduler may call it.
StatusOr<ValueRef> admit_write(EngineState& state, const Upload& upload);

/// Fills leased tensors. Thread-safe; completions run outside the engine's lock.
class Uploads {
 public:
  explicit Uploads(EngineState& state)
      : state_(state), ration_(state.limits.max_uploads, state.limits.several_tenants) {}

  /// Opens an upload, reserving its memory, or joins the one that has this id and type.
  StatusOr<Upload> open(const Tenant& tenant, const LeasedId& id, const TensorType& type,
                        const Placement& placement = {});

  /// Lends up to kLargestChunkBytes, for the caller to fill and pass to `write`. The range must
  /// lie within the tensor. The chunk stops short at the end of a shard.
  void stage(const Upload& upload, ByteRange range, Completion<Chunk> done);

  /// Starts copying the chunk to where it was staged for.
  Status write(const Upload& upload, std::uint64_t offset, Chunk chunk);

  /// Completes when all that has been written is on the device.
  void flush(const Upload& upload, Completion<UploadProgress> done);

  /// Fails an upload that is not whole, and frees its memory.
  void discard(const Upload& upload, const Status& status);

  StatusOr<UploadProgress> progress(const Tenant& tenant, const LeasedId& id);

  // These need a turn.
  std::size_t size();
  bool any() const { return !open_.empty(); }
  void report(std::map<Tenant, TenantStatus>& tenants);
  void expire();
  void fail_all(const Status& status);

 private:
  struct Open {
    Tenant tenant;
    std::string lease;
    std::weak_ptr<Slot> slot;
  };

  void forget_ended();

  EngineState& state_;
  std::list<Open> open_;
  Ration ration_;  ///< Of `open_`.
};

}  // namespace telemat
