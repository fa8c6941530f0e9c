#include "kernels/cuda/group_arguments.h"

#include <algorithm>
#include <bit>

#include "core/shape.h"

namespace telemat::cuda {
namespace {

static_assert(kMaxRank > kMaxAxes && kMaxOperands >= kMaxGroupNodes / 2);

/// Granlund and Montgomery's constants: n / length is (mulhi(n, multiplier) + n) >> shift.
Axis axis_of(std::int64_t length) {
  __extension__ using Wide = unsigned __int128;
  const auto divisor = static_cast<std::uint64_t>(length);
  const auto shift = static_cast<int>(std::bit_width(divisor - 1));
  const Wide excess = (Wide{1} << shift) - divisor;
  return {length, static_cast<std::uint64_t>((excess << 64) / divisor) + 1, shift};
}

}  // namespace

HostGroupArguments group_arguments(const Launch& launch, const Group& group,
                                   const LaunchBuffers& buffers, std::optional<std::size_t> split) {
  HostGroupArguments arguments{};
  const auto append = [&](std::size_t first, std::size_t last) {
    if (first == last) arguments.axes[arguments.rank++] = axis_of(1);
    for (std::size_t axis = first; axis < last; ++axis) {
      for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
        arguments.inputs[i].strides[arguments.rank] = launch.inputs[i].strides[axis];
      }
      arguments.axes[arguments.rank++] = axis_of(launch.shape[axis]);
    }
  };
  if (split) append(0, *split);
  append(split.value_or(0), launch.shape.size());
  std::ranges::copy(group.scalars, arguments.scalars);
  for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
    arguments.inputs[i].data = buffers.inputs[i] + offset_bytes(launch.inputs[i]);
  }
  return arguments;
}

bool packs_along(const Launch& launch, const Layout& layout, std::size_t axis, int lanes) {
  if (layout.strides[axis] != 1 || launch.shape[axis] % lanes != 0) return false;
  for (std::size_t other = 0; other < launch.shape.size(); ++other) {
    if (other != axis && layout.strides[other] % lanes != 0) return false;
  }
  return layout.offset % lanes == 0;
}

}  // namespace telemat::cuda
