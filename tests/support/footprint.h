// The bytes that a launch touches in each of its buffers.
#pragma once

#include <vector>

#include "core/launch.h"
#include "core/program.h"

namespace telemat::testing {

/// Runs of bytes, in the order of their offsets.
using Footprint = std::vector<ByteRange>;

/// For a table, all that some index could pick. Empty for an input with no buffer.
Footprint input_footprint(const Launch& launch, std::size_t input);
Footprint output_footprint(const Launch& launch);

bool overlap(const Footprint& a, const Footprint& b);

}  // namespace telemat::testing
