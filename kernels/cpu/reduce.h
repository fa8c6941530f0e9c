#pragma once

#include "core/launch.h"

namespace telemat::cpu {

/// Accumulates in float64 or int64, pairwise.
void run_reduce(const Launch& launch, const ReduceKernel& kernel, const LaunchBuffers& buffers);

}  // namespace telemat::cpu
