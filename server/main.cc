// The only file that picks a backend.
#include <spdlog/spdlog.h>

#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_backend.h"
#include "server/process/process.h"

namespace telemat {
namespace {

StatusOr<Devices> open_devices(const Flags& flags, std::string& note) {
  using Backend = DeviceChoice::Backend;
  if (flags.devices.backend != Backend::kCpu) {
    StatusOr<Devices> gpus = open_cuda_devices({flags.devices.ordinals, flags.device_memory,
                                                flags.kernel_cache, flags.limits.max_kernels});
    if (gpus.ok() || has_reason(gpus.status(), reason::kLimitExceeded)) return gpus;
    if (flags.devices.backend == Backend::kCuda) {
      return absl::UnavailableError(absl::StrCat(
          "no usable GPU: ", gpus.status().message(), ". A container needs the NVIDIA Container ",
          "Toolkit and \"docker run --gpus all\", a device reservation in Compose, or a limit on ",
          "nvidia.com/gpu in Kubernetes. To compute without a GPU, give --devices cpu"));
    }
    note = absl::StrCat("no usable GPU, so jobs run on the CPU: ", gpus.status().message());
    spdlog::warn("{}", note);
  }
  return open_cpu_devices(flags.devices.count, flags.device_memory);
}

}  // namespace
}  // namespace telemat

int main(int argc, char** argv) { return telemat::run_server(argc, argv, telemat::open_devices); }
