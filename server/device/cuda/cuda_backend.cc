#include "server/device/cuda/cuda_backend.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "kernels/cuda/errors.h"
#include "server/device/cuda/cuda_device.h"

namespace telemat {
namespace {

using cuda::check;

/// Left for kernels' code, the libraries, and the rounding of the pool.
constexpr std::size_t kHeadroomBytes = std::size_t{1} << 30;

/// What each further logical device takes beside its budget.
constexpr std::size_t kWorkspacesBytes = kComputeStreamCount * cuda::kBlasWorkspaceBytes;

void set_environment() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread that reads the environment has started.
  for (const char* lowers_precision :
       {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION",
        "CUBLAS_EMULATE_DOUBLE_PRECISION", "CUBLAS_EMULATION_STRATEGY"}) {
    unsetenv(lowers_precision);
  }
  // Streams that share a hardware queue wait for each other.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  // NOLINTEND(concurrency-mt-unsafe)
}

StatusOr<Devices> open_logical_devices(int ordinal, std::size_t count, const CudaOptions& options,
                                       const std::shared_ptr<Cubins>& cubins) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Gpu> gpu, Gpu::open(ordinal, options, cubins));
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  RETURN_IF_ERROR(check(cudaMemGetInfo(&free_bytes, &total_bytes), "reading the free memory"));
  const std::size_t headroom =
      std::min(kHeadroomBytes, free_bytes / 4) + (count - 1) * kWorkspacesBytes;
  const std::size_t share = (free_bytes - std::min(headroom, free_bytes)) / count;
  if (options.memory_bytes.value_or(1) > share) {
    return error(reason::kLimitExceeded,
                 options.memory_bytes ? "--device-memory is " + format_bytes(*options.memory_bytes)
                                      : absl::StrCat("--devices asks for ", count),
                 ", but GPU ", ordinal, " has only ", format_bytes(share), " free for each device");
  }
  Devices devices(count);
  for (auto& device : devices) {
    ASSIGN_OR_RETURN(device, open_cuda_device(gpu, options.memory_bytes.value_or(share)));
  }
  return devices;
}

}  // namespace

StatusOr<Devices> open_cuda_devices(const CudaOptions& options) {
  set_environment();
  int present = 0;
  const cudaError_t counted = cudaGetDeviceCount(&present);
  if (counted == cudaErrorInsufficientDriver) {
    return absl::UnavailableError("there is no NVIDIA driver, or it is older than release 580");
  }
  RETURN_IF_ERROR(check(counted, "looking for GPUs"));

  const auto cubins = std::make_shared<Cubins>(options);
  Devices devices;
  if (options.ordinals.empty()) {
    Status skipped = absl::UnavailableError("there is no GPU");
    for (int ordinal = 0; ordinal < present; ++ordinal) {
      StatusOr<Devices> one = open_logical_devices(ordinal, 1, options, cubins);
      if (one.ok()) {
        devices.push_back(std::move(one->front()));
      } else if (has_reason(one.status(), reason::kLimitExceeded)) {
        return one.status();
      } else {
        skipped = one.status();
        spdlog::warn("leaving out GPU {}: {}", ordinal, std::string(skipped.message()));
      }
    }
    if (devices.empty()) return skipped;
    return devices;
  }

  std::map<int, Devices> opened;
  for (const int ordinal : options.ordinals) {
    if (ordinal >= present) {
      return absl::UnavailableError(
          absl::StrCat("there is no GPU ", ordinal, ": this machine shows ", present));
    }
    Devices& logical = opened[ordinal];
    if (logical.empty()) {
      ASSIGN_OR_RETURN(logical,
                       open_logical_devices(ordinal, std::ranges::count(options.ordinals, ordinal),
                                            options, cubins));
    }
    devices.push_back(std::move(logical.back()));
    logical.pop_back();
  }
  return devices;
}

}  // namespace telemat
