#include "server/plan/tiling.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/estimate.h"

namespace telemat {
namespace {

constexpr double kMostSlicesInAStep = 2;
/// Halving gives anything from half of this to all of it, so tiles are about a slice.
constexpr double kTileShareOfMost = 0.75;

/// One operation may use about a quarter of the fused operations that a plan can have, and an
/// eighth of its steps.
constexpr double kMostTileNodes = 1 << 17;
constexpr std::size_t kFewestNodesOfATile = 4;

/// Only a map may have gaps in its output.
std::optional<std::size_t> output_axis_to_halve(const Launch& tile) {
  std::optional<std::size_t> first;
  for (std::size_t axis = 0; axis < tile.shape.size(); ++axis) {
    if (tile.shape[axis] == 1 || tile.output.strides[axis] == 0) continue;
    if (!std::holds_alternative<MapKernel>(tile.kernel) ||
        !is_narrow(tile.inputs, axis, tile.shape[axis])) {
      return axis;
    }
    first = first.value_or(axis);
  }
  return first;
}

}  // namespace

std::int64_t Tiling::count() const {
  std::int64_t total = 1;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    total *= ceil_div(box[axis].length, lengths[axis]);
  }
  return total;
}

Box Tiling::at(std::int64_t index) const {
  Box result = box;
  for (std::size_t axis = box.size(); axis-- > 0;) {
    const std::int64_t along = ceil_div(box[axis].length, lengths[axis]);
    result[axis] =
        overlap({box[axis].first + index % along * lengths[axis], lengths[axis]}, box[axis]);
    index /= along;
  }
  return result;
}

std::int64_t halved(std::int64_t length) {
  const std::int64_t half = ceil_div(length, 2);
  return round_up(half, half > 2048 ? 256 : (half > 64 ? 16 : 1));
}

Launch restricted(Launch launch, const Box& box) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    launch = restricted(std::move(launch), axis, box[axis]);
  }
  return launch;
}

double work_seconds(const Launch& launch, const Rates& rates) {
  return estimate_seconds(launch, rates) - rates.launch_seconds;
}

double longest_tile_seconds(const Launch& launch, const Rates& rates, double times) {
  const Group* group = group_of(launch.kernel);
  const auto nodes = static_cast<double>(
      std::max(group != nullptr ? group->nodes.size() : 0, kFewestNodesOfATile));
  return kTileShareOfMost * kMostSlicesInAStep *
         std::max(rates.slice_seconds,
                  work_seconds(launch, rates) * times * nodes / kMostTileNodes);
}

std::optional<double> tile_seconds(const Launch& launch, const Rates& rates, double times) {
  const double seconds = longest_tile_seconds(launch, rates, times);
  const auto is_long = [&](const Launch& part) {
    return work_seconds(part, rates) > seconds / kTileShareOfMost;
  };
  if (!is_long(launch) || std::ranges::none_of(slice(launch, rates), is_long)) return std::nullopt;
  return seconds;
}

bool is_narrow(std::span<const Layout> inputs, std::size_t axis, std::int64_t length) {
  return length < 2 * kGranule && std::ranges::any_of(
                                      inputs,
                                      [&](const Layout& input) {
                                        return input.role != Role::kPositions &&
                                               input.strides[axis] == 1;
                                      });
}

Tiling output_tiling(const Launch& launch, const Rates& rates, double seconds) {
  Launch tile = launch;
  while (work_seconds(tile, rates) > seconds) {
    const std::optional<std::size_t> axis = output_axis_to_halve(tile);
    if (!axis) break;
    tile.shape[*axis] = halved(tile.shape[*axis]);
  }
  return {whole(launch.shape), tile.shape};
}

}  // namespace telemat
