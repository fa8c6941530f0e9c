#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "server/engine/state.h"
#include "server/engine/tensors.h"
#include "server/engine/uploads.h"

namespace telemat {

/// Names one copy among those that are unanswered.
struct CopyId {
  std::uint64_t client = 0;
  std::uint64_t tag = 0;
  auto operator<=>(const CopyId&) const = default;
};

/// Copies between tensors and the memory of clients on this host, with no staging. Each checks its
/// range against the tensor. Thread-safe; completions run outside the engine's lock, and only once
/// the devices have let go of the memory.
class DirectCopies {
 public:
  explicit DirectCopies(EngineState& state) : state_(state) {}

  /// Clients take turns. A client's uploads to one device are copied in order, except that one
  /// whose tensor awaits its memory is passed. Its uploads to one tensor succeed in order.
  void upload(CopyId id, const Upload& upload, std::uint64_t offset, HostMemory source,
              Completion<UploadProgress> done);

  /// Copies rows as they become final. Unless it is `provisional`, it succeeds only once whatever
  /// writes the tensor has.
  void download(CopyId id, const Tenant& tenant, const TensorRef& ref, std::uint64_t offset,
                HostMemory target, bool provisional, Completion<TensorInfo> done);

  /// Ends one of a client's copies, or all of them, with reason::kCallCancelled.
  void cancel(std::uint64_t client, std::optional<std::uint64_t> tag);

 private:
  struct Download;
  using Downloads = std::multimap<CopyId, std::shared_ptr<Download>>;

  void start(Download& download);
  void copied(Download& download, const Status& status);
  void finish(Download& download, const Status& status);

  EngineState& state_;
  Downloads downloads_;
};

}  // namespace telemat
