// The CPU kernels. Each runs to its end on the calling thread and allocates no tensor memory.
#pragma once

#include <cstddef>

#include "core/launch.h"

namespace telemat::cpu {

std::size_t scratch_bytes(const Launch& launch);

/// The kind of kernel that `run` will use, for job reports.
const char* method(const Launch& launch);

void run(const Launch& launch, const LaunchBuffers& buffers);

}  // namespace telemat::cpu
