// Exact int32 and int64 products from int8 limbs, by long multiplication. Column s sums the
// products of limbs i and s - i. Its low byte is a byte of the result, and the rest is carried on.
//
// Limbs that are all zeros are left out, as are columns beyond the result's width. A sum may wrap
// if only 32 bits of the result are left, so only int64 limits the span.
#pragma once

#include "limb_tiles.cuh"

namespace telemat::cuda {

struct Columns {
  __forceinline__ explicit Columns(const LimbTally& tally)
      : a_top(tally.top_limbs[0]),
        b_top(tally.top_limbs[1]),
        last(::min(a_top + b_top, kLimbs - 1)) {}

  /// The limbs of a that have a part in the column.
  __forceinline__ int first_limb(int column) const { return ::max(0, column - b_top); }
  __forceinline__ int limbs(int column) const {
    return ::min(column, a_top) + 1 - first_limb(column);
  }

  int a_top, b_top, last;
};

/// Adds the products in the next `count` slots.
__forceinline__ void add_products(Ring& ring, int count, int (&sums)[128]) {
  const int rows = multiplying_warp() / 4 * 64 * kBrickRowBytes;
  int running = 0;
  hopper::pin(sums);
  for (int i = 0; i < count; ++i) {
    const int slot = ring.take();
    hopper::begin_group();
#pragma unroll
    for (int step = 0; step < hopper::kSteps; ++step) {
      hopper::multiply_int8(sums, hopper::describe(ring.a(slot) + rows, step),
                            hopper::describe(ring.b(slot), step));
    }
    hopper::end_group();
    hopper::await_groups<1>();
    if (i > 0) ring.release(running);
    running = slot;
  }
  hopper::await_groups<0>();
  ring.release(running);
  hopper::pin(sums);
}

extern "C" __global__ void __cluster_dims__(kClusterBlocks, 1, 1) __launch_bounds__(kLimbThreads, 1)
    limb_product(const __grid_constant__ LimbProblem problem) {
  const Columns columns(*problem.tally);
  if (blockIdx.x == 0 && threadIdx.x == 0 && problem.marks != nullptr) {
    problem.marks[kInt8Mark + ::max(columns.a_top, columns.b_top)] = 1;
  }
  const auto copy = [&](Ring& ring, unsigned, const Tile& tile) {
    for (int column = 0; column <= columns.last; ++column) {
      for (int i = 0; i < columns.limbs(column); ++i) {
        const int limb = columns.first_limb(column) + i;
        for (unsigned chunk = tile.first_chunk; chunk < tile.end_chunk; ++chunk) {
          ring.fill(problem, tile, chunk, limb, column - limb);
        }
      }
    }
  };
  const auto multiply = [&](Ring& ring, unsigned, const Tile& tile) {
    int sums[128] = {};
    unsigned bytes[kLimbs - 1][32];  // In local memory: the registers are full.
#pragma unroll 1
    for (int column = 0;; ++column) {
      add_products(ring, columns.limbs(column) * (tile.end_chunk - tile.first_chunk), sums);
      if (column == columns.last) break;
#pragma unroll
      for (int i = 0; i < 128; i += 4) {
        bytes[column][i / 4] = __byte_perm(__byte_perm(sums[i], sums[i + 1], 0x40),
                                           __byte_perm(sums[i + 2], sums[i + 3], 0x40), 0x5410);
      }
#pragma unroll
      for (int& sum : sums) sum >>= 8;
    }

    constexpr int kAtOnce = 16;
    const TileStore store(problem.p, tile);
#pragma unroll
    for (int first = 0; first < 128; first += kAtOnce) {
      Out results[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        Sum result = static_cast<Sum>(sums[first + i]) << 8 * columns.last;
#pragma unroll
        for (int column = 0; column < kLimbs - 1; ++column) {
          const unsigned four = column < columns.last ? bytes[column][(first + i) / 4] : 0;
          result |= static_cast<Sum>(four >> i % 4 * 8 & 255) << 8 * column;
        }
        results[i] = static_cast<Out>(result);
      }
      store(first, results);
    }
  };
  run_tasks(problem, copy, multiply);
}

}  // namespace telemat::cuda
