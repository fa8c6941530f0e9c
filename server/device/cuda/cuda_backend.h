// Opens the GPUs. A build without CUDA has this too, and it answers with an error.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <vector>

#include "server/device/device.h"

namespace telemat {

struct CudaOptions {
  /// CUDA's device numbers; all usable ones if empty. One that is repeated makes several logical
  /// devices, which divide its memory.
  std::vector<int> ordinals{};
  /// For each logical device. By default, nearly all that is free.
  std::optional<std::size_t> memory_bytes{};
  std::optional<std::filesystem::path> kernel_cache{};
  /// The most entries in each cache of kernels or algorithms.
  std::size_t max_kernels = 1024;
};

/// If a GPU lacks `memory_bytes`, the error is reason::kLimitExceeded.
/// Call it before the server starts its threads: it edits the environment.
StatusOr<Devices> open_cuda_devices(const CudaOptions& options);

}  // namespace telemat
