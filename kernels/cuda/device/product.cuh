// The tiled matrix product, for any strides. The generated code defines In and Out before this
// file. Each element is summed in order of k within a split, whatever the tile size and whatever
// else is in the list of problems.
#pragma once

#include "product_sums.cuh"

namespace telemat::cuda {

template <class S>
__forceinline__ S multiply_add(S a, S b, S sum) {
  if constexpr (kSame<In, bool>) {
    return sum | (a & b);
  } else if constexpr (kFloat<S>) {
    return fma(a, b, sum);
  } else {
    return sum + a * b;
  }
}

/// Fills tile[depth][side], with zeros beyond `sides` and `depths`. Neighbouring threads read
/// along whichever of the two is closer in memory.
template <int kTile>
__forceinline__ void load_tile(Sum (&tile)[kProductSide][kTile + 1], const Stored<In>* from,
                               Index side_stride, Index depth_stride, Index sides, Index depths) {
  const bool along_depth = depth_stride < side_stride;
#pragma unroll
  for (int pass = 0; pass < kTile * kProductSide / kThreads; ++pass) {
    const int i = pass * kThreads + threadIdx.x;
    const int side = along_depth ? i / kProductSide : i % kTile;
    const int depth = along_depth ? i % kProductSide : i / kTile;
    tile[depth][side] =
        side < sides && depth < depths
            ? cast<Sum>(static_cast<In>(from[side * side_stride + depth * depth_stride]))
            : Sum{};
  }
}

/// Each thread holds kEach x kEach sums of its block's tile.
template <int kEach>
__forceinline__ void multiply(const Problem& p) {
  constexpr int kTile = kEach * kProductSide;
  __shared__ Sum a_tile[kProductSide][kTile + 1];
  __shared__ Sum b_tile[kProductSide][kTile + 1];
  const int x = threadIdx.x % kProductSide;
  const int y = threadIdx.x / kProductSide;
  const Index across = (p.n + kTile - 1) / kTile;
  const Index tiles = across * ((p.m + kTile - 1) / kTile);

  for (Index task = blockIdx.x; task < tiles * p.batches * p.splits; task += gridDim.x) {
    const Index row = task % tiles / across * kTile;
    const Index column = task % tiles % across * kTile;
    const Index layer = task / tiles;
    const Index batch = layer % p.batches;
    const Index begin = layer / p.batches * p.span;
    const Index end = begin + p.span < p.k ? begin + p.span : p.k;
    const Stored<In>* a = matrix_at<In>(p, p.a, batch) + row * p.a.row_stride;
    const Stored<In>* b = matrix_at<In>(p, p.b, batch) + column * p.b.column_stride;

    Sum sums[kEach][kEach] = {};
    for (Index inner = begin; inner < end; inner += kProductSide) {
      load_tile<kTile>(a_tile, a + inner * p.a.column_stride, p.a.row_stride, p.a.column_stride,
                       p.m - row, end - inner);
      load_tile<kTile>(b_tile, b + inner * p.b.row_stride, p.b.column_stride, p.b.row_stride,
                       p.n - column, end - inner);
      __syncthreads();
#pragma unroll
      for (int depth = 0; depth < kProductSide; ++depth) {
#pragma unroll
        for (int i = 0; i < kEach * kEach; ++i) {
          Sum& sum = sums[i / kEach][i % kEach];
          sum = multiply_add(a_tile[depth][y + i / kEach * kProductSide],
                             b_tile[depth][x + i % kEach * kProductSide], sum);
        }
      }
      __syncthreads();
    }

    Stored<Out>* c = matrix_at<Out>(p, p.c, batch);
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i) {
      const Index r = row + y + i / kEach * kProductSide;
      const Index col = column + x + i % kEach * kProductSide;
      if (r >= p.m || col >= p.n) continue;
      const Sum sum = sums[i / kEach][i % kEach];
      if (p.splits > 1) {
        static_cast<Sum*>(p.partials)[(layer * p.m + r) * p.n + col] = sum;
      } else {
        write_sum(p, c + r * p.c.row_stride, col, sum);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    product_32(const __grid_constant__ ProblemList list) {
  multiply<2>(list.problems[blockIdx.y]);
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    product_64(const __grid_constant__ ProblemList list) {
  multiply<4>(list.problems[blockIdx.y]);
}

}  // namespace telemat::cuda
