// Writes a group's result for each element. The generated code defines Group before this file.
//
// The output's strides follow those of the inputs. It may be an input too: the thread that writes
// an element is the only one that uses it.
#pragma once

#include "memory.cuh"

namespace telemat::cuda {

constexpr int kOutput = Group::kInputs;
using Arguments = GroupArguments<kOutput + 1>;
using Place = Offsets<kOutput + 1>;
constexpr int kMapLanes = kPackBytes / Group::kWidestBytes;

/// Computes the `kLanes` lanes of `packs` from `first` on, and stores them side by side.
template <int kLanes, class Packs>
__forceinline__ void emit(const MapArguments& map, const Arguments& group, const Packs& packs,
                          int first, Index offset) {
  Pack<Group::Result, kLanes> result;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    result.lanes[lane] = Group::apply(packs, first + lane, group.scalars);
  }
  result.store(map.out, offset);
}

/// `locate(index)` is the Place of the `index`th output, and packs run along `axis`.
template <int kLanes, int kUnroll, class Locate>
__forceinline__ void map_packs(const MapArguments& map, const Arguments& group, Index end, int axis,
                               Locate locate) {
  const Index first = (Index{blockIdx.x} * kUnroll * kThreads + threadIdx.x) * kLanes;
  if (first >= end) return;
  const auto index = [&](int u) { return first + u * kThreads * kLanes; };
  const unsigned constants = kLanes > 1 ? constant_inputs<kOutput>(group, axis) : 0;
  Place at[kUnroll];
  Group::Packs<kLanes> packs[kUnroll];
  // A pack beyond the end repeats the first, so that no load needs a guard.
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) at[u] = locate(index(u) < end ? index(u) : first);
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) load_varying<Group>(packs[u], group, at[u], constants);
  if (constants != 0) {
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) splat_constant<Group>(packs[u], group, at[u], constants);
  }
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (index(u) < end) emit<kLanes>(map, group, packs[u], 0, at[u].of[kOutput]);
  }
}

/// There is one axis. The output is dense and aligned, and each input is that or constant.
extern "C" __global__ void __launch_bounds__(kThreads)
    map_dense(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  const auto locate = [&](Index index) {
    Place at;
#pragma unroll
    for (int i = 0; i < kOutput; ++i) at.of[i] = group.inputs[i].strides[0] == 0 ? 0 : index;
    at.of[kOutput] = index;
    return at;
  };
  const Index whole = map.count / kMapLanes * kMapLanes;
  map_packs<kMapLanes, kMapDenseUnroll>(map, group, whole, 0, locate);
  if (const Index index = whole + threadIdx.x; blockIdx.x == 0 && index < map.count) {
    Group::Packs<1> packs;
    load_varying<Group>(packs, group, locate(index), 0);
    emit<1>(map, group, packs, 0, index);
  }
}

/// The last axis is a whole number of packs. Along it the output is dense, and each input is dense
/// or constant.
extern "C" __global__ void __launch_bounds__(kThreads)
    map_rows(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  map_packs<kMapLanes, kMapUnroll>(map, group, map.count, group.rank - 1, [&](Index index) {
    return advance({}, group, 0, group.rank, index);
  });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    map_strided(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  map_packs<1, kMapScalarUnroll>(map, group, map.count, 0, [&](Index index) {
    return advance({}, group, 0, group.rank, index);
  });
}

}  // namespace telemat::cuda
