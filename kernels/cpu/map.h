#pragma once

#include "core/launch.h"

namespace telemat::cpu {

/// Reads each block before it writes it, so the output may be one of the inputs.
void run_map(const Launch& launch, const MapKernel& kernel, const LaunchBuffers& buffers);

}  // namespace telemat::cpu
