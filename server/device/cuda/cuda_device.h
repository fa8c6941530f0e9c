#pragma once

#include <memory>

#include "server/device/cuda/gpu.h"

namespace telemat {

/// A logical device on `gpu`, with its own streams and memory pool.
StatusOr<std::unique_ptr<Device>> open_cuda_device(std::shared_ptr<Gpu> gpu,
                                                   std::size_t capacity_bytes);

}  // namespace telemat
