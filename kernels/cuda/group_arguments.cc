#include "kernels/cuda/group_arguments.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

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
  const bool is_map = std::holds_alternative<MapKernel>(launch.kernel);
  const std::size_t output = std::max<std::size_t>(launch.inputs.size(), 1);
  const auto append = [&](std::size_t first, std::size_t last) {
    if (first == last) arguments.axes[arguments.rank++] = axis_of(1);
    for (std::size_t axis = first; axis < last; ++axis) {
      for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
        arguments.inputs[i].strides[arguments.rank] = launch.inputs[i].strides[axis];
      }
      if (is_map) arguments.inputs[output].strides[arguments.rank] = launch.output.strides[axis];
      arguments.axes[arguments.rank++] = axis_of(launch.shape[axis]);
    }
  };
  if (split) append(0, *split);
  append(split.value_or(0), launch.shape.size());
  std::ranges::copy(group.scalars, arguments.scalars);
  for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
    const Layout& input = launch.inputs[i];
    arguments.inputs[i].data = input.role == Role::kPositions
                                   ? std::bit_cast<const std::byte*>(input.offset)
                                   : buffers.inputs[i] + offset_bytes(input);
  }
  return arguments;
}

bool packs_along(const Launch& launch, const Layout& layout, std::size_t axis, int lanes) {
  if (layout.strides[axis] != 1 || launch.shape[axis] % lanes != 0) return false;
  if (layout.role != Role::kElements) return true;  // No pack of theirs is read from memory.
  for (std::size_t other = 0; other < launch.shape.size(); ++other) {
    if (other != axis && layout.strides[other] % lanes != 0) return false;
  }
  return layout.offset % lanes == 0;
}

bool is_closer(const Layout& layout, std::size_t axis, std::size_t other) {
  const std::int64_t near = std::abs(layout.strides[axis]);
  const std::int64_t far = std::abs(layout.strides[other]);
  return near != 0 && (far == 0 || near < far);
}

}  // namespace telemat::cuda
