// What the host sides of the kernels with a group share.
#pragma once

#include <cstddef>

#include "core/launch.h"
#include "kernels/cuda/device/arguments.cuh"

namespace telemat::cuda {

using HostGroupArguments = GroupArguments<kMaxOperands>;

/// The arguments for the axes of `launch`. An axis of length 1 is added to each of the ranges
/// [0, split) and [split, rank) that is empty; with no split there is one range. The strides of a
/// map's output follow those of the Group::kInputs inputs.
HostGroupArguments group_arguments(const Launch& launch, const Group& group,
                                   const LaunchBuffers& buffers, std::optional<std::size_t> split);

/// Whether packs of `lanes` elements along `axis` of `layout` are always whole and aligned.
bool packs_along(const Launch& launch, const Layout& layout, std::size_t axis, int lanes);

/// Whether neighbours along `axis` are closer in memory than those along `other`. An axis along
/// which `layout` is constant counts as the farthest.
bool is_closer(const Layout& layout, std::size_t axis, std::size_t other);

}  // namespace telemat::cuda
