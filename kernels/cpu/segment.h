#pragma once

#include <cstddef>

#include "core/launch.h"

namespace telemat::cpu {

/// About 1 MiB at most, or for a larger output one byte for each of its elements.
std::size_t segment_scratch_bytes(const Launch& launch, const SegmentKernel& kernel);

/// Adds the rows in order, in int64 or in compensated float64.
void run_segment(const Launch& launch, const SegmentKernel& kernel, const LaunchBuffers& buffers);

}  // namespace telemat::cpu
