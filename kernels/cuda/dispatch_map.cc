#include <algorithm>

#include "core/shape.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/group_arguments.h"
#include "kernels/cuda/source.h"

namespace telemat::cuda {

Status launch_map(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  const Group& group = std::get<MapKernel>(launch.kernel).group;
  const HostGroupArguments inputs = group_arguments(launch, group, buffers, std::nullopt);
  const MapArguments map{buffers.output + offset_bytes(launch.output), element_count(launch.shape)};
  const int lanes = kPackBytes / widest_bytes(group);
  const std::size_t rank = launch.shape.size();
  const auto dense = [&](const Layout& layout) {
    return layout.strides[0] == 1 && layout.offset % lanes == 0;
  };
  const auto in_rows = [&](const Layout& layout) {
    return layout.strides[rank - 1] == 0 || packs_along(launch, layout, rank - 1, lanes);
  };
  const auto all = [&](auto test) {
    return test(launch.output) && std::ranges::all_of(launch.inputs, test);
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
