// The kernels of a topk. Each state is a heap while it is built, so they need no room of their own.
#pragma once

#include "core/launch.h"

namespace telemat::cpu {

void run_top(const Launch& launch, const TopKernel& kernel, const LaunchBuffers& buffers);

void run_merge_top(const Launch& launch, const MergeTopKernel& kernel,
                   const LaunchBuffers& buffers);

}  // namespace telemat::cpu
