#pragma once

#include "core/launch.h"

namespace telemat::cpu {

void run_combine(const Launch& launch, const CombineKernel& kernel, const LaunchBuffers& buffers);

}  // namespace telemat::cpu
