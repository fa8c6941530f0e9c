#include "server/device/cuda/cuda_backend.h"

namespace telemat {

StatusOr<Devices> open_cuda_devices(const CudaOptions& /*options*/) {
  return absl::UnavailableError("this server was built without CUDA");
}

}  // namespace telemat
