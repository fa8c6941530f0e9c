// What the map and reduce kernels' host sides share.
#pragma once

#include <cstddef>

#include "core/launch.h"
#include "kernels/cuda/device/arguments.cuh"

namespace telemat::cuda {

using HostGroupArguments = GroupArguments<kMaxOperands>;

/// The arguments for the axes of `launch`. An axis of length 1 is added to each of the ranges
/// [0, split) and [split, rank) that is empty; a map, which has one range, passes no split.
HostGroupArguments group_arguments(const Launch& launch, const Group& group,
                                   const LaunchBuffers& buffers, std::optional<std::size_t> split);

/// Whether packs of `lanes` elements along `axis` of `layout` are always whole and aligned.
bool packs_along(const Launch& launch, const Layout& layout, std::size_t axis, int lanes);

}  // namespace telemat::cuda
