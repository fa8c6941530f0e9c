#include <algorithm>
#include <numeric>

#include "core/shape.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/group_arguments.h"
#include "kernels/cuda/source.h"

namespace telemat::cuda {
namespace {

constexpr std::int64_t kShortestTiledAxis = 16;  // Below it, most of a tile's threads are idle.
constexpr double kFewestTiledBytes = 4096;       // Less stays in the cache however it is read.
constexpr std::int64_t kTallestBand = 16;

/// The axis along which the largest input runs, of those that run across the output.
std::optional<std::size_t> crossing_axis(const Launch& launch) {
  if (launch.shape.size() < 2 || launch.shape.back() < kShortestTiledAxis) return std::nullopt;
  const std::size_t last = launch.shape.size() - 1;
  std::optional<std::size_t> found;
  double most_bytes = kFewestTiledBytes;
  for (const Layout& input : launch.inputs) {
    const double bytes = distinct_bytes(input, launch.shape);
    if (input.role != Role::kElements || input.strides[last] == 0 || bytes < most_bytes) continue;
    std::size_t closest = last;
    for (std::size_t axis = 0; axis < last; ++axis) {
      if (launch.shape[axis] >= kShortestTiledAxis && is_closer(input, axis, closest)) {
        closest = axis;
      }
    }
    if (closest == last) continue;
    found = closest;
    most_bytes = bytes;
  }
  return found;
}

Status launch_tiles(const Target& target, const Launch& launch, const LaunchBuffers& buffers,
                    std::size_t rows, MapArguments map) {
  const Group& group = std::get<MapKernel>(launch.kernel).group;
  const std::size_t columns = launch.shape.size() - 1;
  HostGroupArguments inputs = group_arguments(launch, group, buffers, columns - 1);
  const std::size_t to = inputs.rank - 2;
  const std::size_t from = to - (columns - 1 - rows);
  std::swap(inputs.axes[from], inputs.axes[to]);
  for (Source& source : inputs.inputs) std::swap(source.strides[from], source.strides[to]);

  const int side = square_side(widest_bytes(group), static_cast<int>(launch.inputs.size()));
  const auto has_packs = [&](const Layout& input) {
    return input.strides[columns] == 0 || packs_along(launch, input, columns, side) ||
           packs_along(launch, input, rows, side);
  };
  const bool squares = launch.shape[rows] % side == 0 &&
                       packs_along(launch, launch.output, columns, side) &&
                       std::ranges::all_of(launch.inputs, has_packs);
  const std::int64_t tile = squares ? kSquaresInTile * side : kScalarTile;
  const std::int64_t down = ceil_div(launch.shape[rows], tile);
  const std::int64_t across = ceil_div(launch.shape[columns], tile);
  const std::int64_t band = std::gcd(down, kTallestBand);
  map.tiling = {static_cast<unsigned>(band), static_cast<unsigned>(across),
                static_cast<unsigned>(down / band)};
  const std::int64_t batches = map.count / (launch.shape[rows] * launch.shape[columns]);
  return target.module.launch(squares ? "map_squares" : "map_tiles", batches * down * across, 1,
                              {&map, &inputs}, target.stream);
}

}  // namespace

Status launch_map(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  const MapArguments map{
      buffers.output + offset_bytes(launch.output), element_count(launch.shape), {}};
  if (const auto axis = crossing_axis(launch)) {
    return launch_tiles(target, launch, buffers, *axis, map);
  }
  const Group& group = std::get<MapKernel>(launch.kernel).group;
  const HostGroupArguments inputs = group_arguments(launch, group, buffers, std::nullopt);
  const int lanes = kPackBytes / widest_bytes(group);
  const std::size_t rank = launch.shape.size();
  const auto dense = [&](const Layout& layout) {
    return layout.strides[0] == 1 && (layout.role != Role::kElements || layout.offset % lanes == 0);
  };
  const auto in_rows = [&](const Layout& layout) {
    return packs_along(launch, layout, rank - 1, lanes);
  };
  const auto all = [&](auto test) {
    return test(launch.output) && std::ranges::all_of(launch.inputs, [&](const Layout& input) {
             return input.strides.back() == 0 || test(input);
           });
  };
  const auto run = [&](const char* kernel, std::int64_t per_thread) {
    return target.module.launch(kernel, ceil_div(map.count, kThreads * per_thread), 1,
                                {&map, &inputs}, target.stream);
  };
  if (rank == 1 && all(dense)) return run("map_dense", std::int64_t{lanes} * kMapDenseUnroll);
  if (rank > 0 && all(in_rows)) return run("map_rows", std::int64_t{lanes} * kMapUnroll);
  return run("map_strided", kMapScalarUnroll);
}

}  // namespace telemat::cuda
