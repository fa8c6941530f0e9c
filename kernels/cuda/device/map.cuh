// Writes a group's result for each element. The generated code defines Group before this file.
#pragma once

#include "memory.cuh"

namespace telemat::cuda {

using Arguments = GroupArguments<Group::kInputs>;
constexpr int kMapLanes = kPackBytes / Group::kWidestBytes;

/// `load(packs, index)` reads the inputs for the output at `index`.
template <int kLanes, int kUnroll, class Load>
__forceinline__ void map_packs(const MapArguments& map, const Arguments& group, Index end,
                               Load load) {
  const Index first = (Index{blockIdx.x} * kUnroll * kThreads + threadIdx.x) * kLanes;
  Group::Packs<kLanes> packs[kUnroll];
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    const Index index = first + u * kThreads * kLanes;
    if (index < end) load(packs[u], index);
  }
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    const Index index = first + u * kThreads * kLanes;
    if (index >= end) return;
    Pack<Group::Result, kLanes> result;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      result.lanes[lane] = Group::apply(packs[u], lane, group.scalars);
    }
    result.store(map.out, index);
  }
}

/// Every input is dense and aligned.
extern "C" __global__ void __launch_bounds__(kThreads)
    map_dense(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  const auto load = [&](auto& packs, Index index) {
    Group::each(packs, [&](auto& pack, int i) { pack.load(group.inputs[i].data, index); });
  };
  const Index whole = map.count / kMapLanes * kMapLanes;
  map_packs<kMapLanes, kMapDenseUnroll>(map, group, whole, load);
  if (const Index index = whole + threadIdx.x; blockIdx.x == 0 && index < map.count) {
    Group::Packs<1> packs;
    load(packs, index);
    static_cast<Stored<Group::Result>*>(map.out)[index] = Group::apply(packs, 0, group.scalars);
  }
}

/// The last axis is a whole number of packs, and along it each input is dense or constant.
extern "C" __global__ void __launch_bounds__(kThreads)
    map_rows(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  map_packs<kMapLanes, kMapUnroll>(map, group, map.count, [&](auto& packs, Index index) {
    const auto at = advance({}, group, 0, group.rank, index);
    Group::each(packs, [&](auto& pack, int i) {
      if (group.inputs[i].strides[group.rank - 1] == 0) {
        pack.splat(group.inputs[i].data, at.of[i]);
      } else {
        pack.load(group.inputs[i].data, at.of[i]);
      }
    });
  });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    map_strided(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  map_packs<1, kMapScalarUnroll>(map, group, map.count, [&](auto& packs, Index index) {
    const auto at = advance({}, group, 0, group.rank, index);
    Group::each(packs, [&](auto& pack, int i) { pack.load(group.inputs[i].data, at.of[i]); });
  });
}

}  // namespace telemat::cuda
