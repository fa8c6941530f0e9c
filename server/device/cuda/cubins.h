#pragma once

#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "server/device/cuda/cuda_backend.h"
#include "server/device/disk_cache.h"

namespace telemat {

/// Gives compiled modules to all the GPUs. Those that ask for one at the same time, as they do for
/// a sharded job, share one compilation. Thread-safe.
class Cubins {
 public:
  explicit Cubins(const CudaOptions& options);

  /// Waits for the compilation, if there must be one.
  StatusOr<std::string> get(const std::string& source, int architecture);

 private:
  StatusOr<std::string> load_or_compile(const std::string& key, const std::string& source,
                                        int architecture) const;

  std::optional<DiskCache> disk_;
  std::mutex mutex_;
  std::map<std::string, std::shared_future<StatusOr<std::string>>> under_way_;
};

}  // namespace telemat
