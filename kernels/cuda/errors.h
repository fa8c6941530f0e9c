#pragma once

#include <cuda_runtime_api.h>

#include "core/error.h"

namespace telemat::cuda {

/// The status of a CUDA call that was `doing` something. An error that only a new process can
/// cure is reason::kDeviceFault. It also clears this thread's last error.
Status check(cudaError_t result, const char* doing);

}  // namespace telemat::cuda
