#include "server/device/cuda/cubins.h"

#include <spdlog/spdlog.h>

#include "core/clock.h"
#include "kernels/cuda/compiler.h"

namespace telemat {

Cubins::Cubins(const CudaOptions& options) {
  if (options.kernel_cache) disk_.emplace(*options.kernel_cache, options.max_kernels);
}

StatusOr<std::string> Cubins::get(const std::string& source, int architecture) {
  const std::string key = absl::StrCat(cuda::compiler_identity(architecture), "\n", source);
  std::promise<StatusOr<std::string>> promise;
  std::unique_lock lock(mutex_);
  const auto [entry, first] = under_way_.try_emplace(key, promise.get_future());
  const std::shared_future<StatusOr<std::string>> cubin = entry->second;
  lock.unlock();
  if (first) {
    promise.set_value(load_or_compile(key, source, architecture));
    lock.lock();
    under_way_.erase(entry);
  }
  return cubin.get();
}

StatusOr<std::string> Cubins::load_or_compile(const std::string& key, const std::string& source,
                                              int architecture) const {
  if (std::optional<std::string> known = disk_ ? disk_->load(key) : std::nullopt)
    return *std::move(known);
  const Time start = Clock::now();
  ASSIGN_OR_RETURN(std::string cubin, cuda::compile(source, architecture));
  spdlog::debug("compiled a module in {:.2f} s", to_seconds(Clock::now() - start));
  if (disk_) disk_->store(key, cubin);
  return cubin;
}

}  // namespace telemat
