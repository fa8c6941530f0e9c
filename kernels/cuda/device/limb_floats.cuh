// float32 products from three bfloat16 limbs, or from two float16 ones.
//
// The tensor cores truncate as they add. So they sum only one chunk at a time, the small products
// before the large, and ordinary additions gather the chunks.
#pragma once

#include "limb_sgemm.cuh"
#include "limb_tiles.cuh"

namespace telemat::cuda {

/// Whether the operands were cut exactly, no sum can overflow, and not all products are so small
/// that their lesser limbs underflow. The blocks of a cluster agree.
__forceinline__ bool is_served(const LimbProblem& problem, const Tile& tile) {
  unsigned rows = 0;
  for (int rank = 0; rank < kClusterBlocks; ++rank) {
    rows = ::max(rows, problem.a.peaks[tile.a_band / kClusterBlocks * kClusterBlocks + rank]);
  }
  const float a = __uint_as_float(rows);
  const float b = __uint_as_float(problem.b.peaks[tile.b_band]);
  return a * b * static_cast<float>(problem.p.k) < 0x1p126F &&
         (a * b >= 0x1p-110F || a == 0 || b == 0);
}

/// Limb 0 is the greatest, and a chunk's slots come from the least. Here a is held in registers,
/// since each of its limbs is used up to three times.
__forceinline__ void add_bfloat16_chunk(Ring& ring, int warp, float (&sums)[64],
                                        float (&totals)[64]) {
  int slots[3];
  hopper::Fragment a[3][hopper::kSteps];
#pragma unroll
  for (int limb = 2; limb >= 0; --limb) {
    slots[limb] = ring.take();
#pragma unroll
    for (int step = 0; step < hopper::kSteps; ++step) {
      a[limb][step] = hopper::load_fragment(ring.a(slots[limb]) + warp * 16 * kBrickRowBytes, step);
    }
  }
  const auto product = [&](int a_limb, int b_limb, bool adds = true) {
#pragma unroll
    for (int step = 0; step < hopper::kSteps; ++step) {
      hopper::multiply_bfloat16(sums, a[a_limb][step],
                                hopper::describe(ring.b(slots[b_limb]), step), adds || step > 0);
    }
  };
  hopper::pin(sums);
  hopper::begin_group();
  product(0, 2, false);
  product(2, 0);
  hopper::end_group();
  product(1, 1);
  product(0, 1);
  product(1, 0);
  hopper::end_group();
  product(0, 0);
  hopper::end_group();
  hopper::await_groups<2>();
  ring.release(slots[2]);
  hopper::await_groups<1>();
  ring.release(slots[1]);
  hopper::await_groups<0>();
  ring.release(slots[0]);
  hopper::pin(sums);
#pragma unroll
  for (int i = 0; i < 64; ++i) totals[i] += sums[i];
}

/// What undoes the scaling of one chunk, for a thread's rows and columns.
struct Scales {
  __forceinline__ Scales(const LimbProblem& problem, const Tile& tile, unsigned chunk, int warp) {
    const auto of = [&](const LimbOperand& operand, unsigned band) {
      return operand.scales + (Index{band} * problem.chunks + chunk) * kBrickSides;
    };
    const float* a = of(problem.a, tile.a_band) + warp * 16 + threadIdx.x % 32 / 4;
    const auto* b = reinterpret_cast<const float2*>(of(problem.b, tile.b_band)) + threadIdx.x % 4;
    rows[0] = __ldg(a);
    rows[1] = __ldg(a + 8);
#pragma unroll
    for (int i = 0; i < 16; ++i) columns[i] = __ldg(b + 4 * i);
  }

  __forceinline__ float add(int i, float sum, float total) const {
    return fmaf(sum * rows[i / 2 % 2], i % 2 == 0 ? columns[i / 4].x : columns[i / 4].y, total);
  }

  float rows[2];
  float2 columns[16];
};

__forceinline__ void add_float16_chunk(Ring& ring, int warp, const Scales& scales,
                                       float (&sums)[64], float (&totals)[64]) {
  const int low = ring.take();
  const int high = ring.take();
  const auto product = [&](int a_slot, int b_slot, bool adds = true) {
#pragma unroll
    for (int step = 0; step < hopper::kSteps; ++step) {
      hopper::multiply_float16(
          sums, hopper::describe(ring.a(a_slot) + warp / 4 * 64 * kBrickRowBytes, step),
          hopper::describe(ring.b(b_slot), step), adds || step > 0);
    }
  };
  hopper::pin(sums);
  hopper::begin_group();
  product(high, low, false);
  product(low, high);
  hopper::end_group();
  product(high, high);
  hopper::end_group();
  hopper::await_groups<1>();
  ring.release(low);
  hopper::await_groups<0>();
  ring.release(high);
  hopper::pin(sums);
#pragma unroll
  for (int i = 0; i < 64; ++i) totals[i] = scales.add(i, sums[i], totals[i]);
}

extern "C" __global__ void __cluster_dims__(kClusterBlocks, 1, 1) __launch_bounds__(kLimbThreads, 1)
    limb_product(const __grid_constant__ LimbProblem problem) {
  const auto copy = [&](Ring& ring, unsigned task, const Tile& tile) {
    if (!is_served(problem, tile)) {
      if (blockIdx.x % kClusterBlocks != 0) return;
      problem.refused[atomicAdd(&problem.tally->refused, 1)] = task;
      return;
    }
    for (unsigned chunk = tile.first_chunk; chunk < tile.end_chunk; ++chunk) {
      for (int limb = kLimbs - 1; limb >= 0; --limb) ring.fill(problem, tile, chunk, limb, limb);
    }
  };
  const auto multiply = [&](Ring& ring, unsigned, const Tile& tile) {
    if (!is_served(problem, tile)) return;
    const int warp = multiplying_warp();
    float totals[64] = {};
    float sums[64] = {};
    for (unsigned chunk = tile.first_chunk; chunk < tile.end_chunk; ++chunk) {
      if constexpr (kLimbs == 3) {
        add_bfloat16_chunk(ring, warp, sums, totals);
      } else {
        add_float16_chunk(ring, warp, Scales(problem, tile, chunk, warp), sums, totals);
      }
    }
    TileStore(problem.p, tile)(0, totals);
  };
  run_tasks(problem, copy, multiply);
}

}  // namespace telemat::cuda
