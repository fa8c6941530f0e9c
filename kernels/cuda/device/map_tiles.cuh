// The maps for inputs that run across the output. A block takes a square tile of the last two
// axes, which are its rows and columns, and the other axes are a batch. A warp is 4 threads down
// and 8 across, so that it uses whole sectors whichever way an input runs.
#pragma once

#include "map.cuh"

namespace telemat::cuda {

/// A thread's position in the tiles.
struct Spot {
  unsigned batch;
  Index row, column;

  /// The corner of this block's tile.
  __forceinline__ Spot(const Tiling& tiling, int tile) {
    const unsigned strip = blockIdx.x / tiling.band;
    const unsigned band = strip / tiling.across;
    batch = band / tiling.bands;
    row = Index{band % tiling.bands * tiling.band + blockIdx.x % tiling.band} * tile;
    column = Index{strip % tiling.across} * tile;
  }

  __forceinline__ bool is_inside(const Arguments& group) const {
    return row < group.axes[group.rank - 2].length && column < group.axes[group.rank - 1].length;
  }

  __forceinline__ Place place(const Arguments& group) const {
    Place at = advance({}, group, 0, group.rank - 2, batch);
    at = advance(at, group, group.rank - 2, group.rank - 1, row);
    return advance(at, group, group.rank - 1, group.rank, column);
  }
};

constexpr int kSide = square_side(Group::kWidestBytes, Group::kInputs);

/// Fills each line of `square` with what `read(pack, line)` puts in a pack of the same kind.
template <template <class, int> class Kind, class T, class Read>
__forceinline__ void fill_lines(Kind<T, kSide * kSide>& square, Read read) {
#pragma unroll
  for (int line = 0; line < kSide; ++line) {
    Kind<T, kSide> pack;
    read(pack, line);
#pragma unroll
    for (int lane = 0; lane < kSide; ++lane) square.lanes[line * kSide + lane] = pack.lanes[lane];
  }
}

template <class Square>
__forceinline__ void transpose_if(bool wanted, Square& square) {
  const Square before = square;
#pragma unroll
  for (int i = 0; i < kSide * kSide; ++i) {
    const auto kept = before.lanes[i], turned = before.lanes[i % kSide * kSide + i / kSide];
    square.lanes[i] = wanted ? turned : kept;
  }
}

/// Each thread takes a square, and both axes are whole numbers of them. The output has packs along
/// its rows. Each input has packs along its rows or its columns, or has constant rows.
extern "C" __global__ void __launch_bounds__(kThreads)
    map_squares(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  Spot spot(map.tiling, kSquaresInTile * kSide);
  spot.row += (warp / 2 * 4 + lane / 8) * kSide;
  spot.column += (warp % 2 * 8 + lane % 8) * kSide;
  if (!spot.is_inside(group)) return;
  const Place at = spot.place(group);
  const auto down = [&](int i) { return group.inputs[i].strides[group.rank - 2]; };
  const auto across = [&](int i) { return group.inputs[i].strides[group.rank - 1]; };

  // Each step is done for all inputs before the next, so that all loads are in flight together.
  Group::Packs<kSide * kSide> squares;
  Group::each(squares, [&](auto& square, int i) {
    const Index step = across(i) == 1 ? down(i) : across(i);
    fill_lines(square, [&](auto& pack, int line) {
      pack.load(group.inputs[i].data, at.of[i] + line * step, across(i) != 0);
    });
  });
  Group::each(squares, [&](auto& square, int i) {
    transpose_if(across(i) != 1, square);
    if (across(i) != 0) return;
    fill_lines(square, [&](auto& pack, int line) {
      pack.splat(group.inputs[i].data, at.of[i] + line * down(i));
    });
  });
#pragma unroll
  for (int line = 0; line < kSide; ++line) {
    emit<kSide>(map, group, squares, line * kSide, at.of[kOutput] + line * down(kOutput));
  }
}

/// For any sizes and strides. Each thread takes single elements, a warp's height apart.
extern "C" __global__ void __launch_bounds__(kThreads)
    map_tiles(const __grid_constant__ MapArguments map, const __grid_constant__ Arguments group) {
  constexpr int kUnroll = kScalarTile * kScalarTile / kThreads;
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  Spot spot(map.tiling, kScalarTile);
  spot.row += warp / 4 * 4 * kUnroll + lane / 8;
  spot.column += warp % 4 * 8 + lane % 8;
  if (!spot.is_inside(group)) return;
  const Place first = spot.place(group);
  const auto has = [&](int u) { return spot.row + 4 * u < group.axes[group.rank - 2].length; };
  const auto at = [&](int u) {
    return advance(first, group, group.rank - 2, group.rank - 1, has(u) ? 4 * u : 0);
  };
  Group::Packs<1> packs[kUnroll];
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) load_varying<Group>(packs[u], group, at(u), 0);
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (has(u)) emit<1>(map, group, packs[u], 0, at(u).of[kOutput]);
  }
}

}  // namespace telemat::cuda
