#pragma once

#include <cstddef>

#include "core/launch.h"

namespace telemat::cpu {

/// Whether BLAS does the arithmetic: for floating-point products that are not small.
bool uses_blas(const Launch& launch);

std::size_t product_scratch_bytes(const Launch& launch);

void run_product(const Launch& launch, const LaunchBuffers& buffers);

}  // namespace telemat::cpu
