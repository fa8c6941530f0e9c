// SGEMM, for the tiles that `limb_product` refuses. Only the device knows which they are.
#pragma once

#include "limb_tiles.cuh"

namespace telemat::cuda {

constexpr int kSgemmDepth = 8;

/// The padding keeps the rows aligned, and spreads a warp's stores over the banks.
using SgemmPanel = float[kSgemmDepth][kBrickSides + 4];

/// Brings one thread's share of an operand to shared memory, a panel at a time.
class SgemmFeed {
 public:
  __forceinline__ SgemmFeed(const float* from, Index side_stride, Index depth_stride, Index sides)
      : along_depth_(depth_stride <= side_stride),
        sides_(static_cast<int>(::max(Index{0}, ::min(sides, Index{kBrickSides})))),
        from_(from + side(0) * side_stride + depth(0) * depth_stride),
        step_((side(1) - side(0)) * side_stride + (depth(1) - depth(0)) * depth_stride),
        panel_step_(kSgemmDepth * depth_stride) {}

  /// Reads the next panel, with zeros beyond `depths`.
  __forceinline__ void load(int depths) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      held_[i] = side(i) < sides_ && depth(i) < depths ? __ldg(from_ + i * step_) : 0;
    }
    from_ += panel_step_;
  }

  __forceinline__ void store(SgemmPanel& panel) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) panel[depth(i)][side(i)] = held_[i];
  }

 private:
  static constexpr int kLoads = kSgemmDepth * kBrickSides / kThreads;

  __forceinline__ int side(int i) const {
    return along_depth_ ? threadIdx.x / kSgemmDepth + i * (kThreads / kSgemmDepth)
                        : threadIdx.x % kBrickSides;
  }
  __forceinline__ int depth(int i) const {
    return along_depth_ ? threadIdx.x % kSgemmDepth
                        : threadIdx.x / kBrickSides + i * (kThreads / kBrickSides);
  }

  bool along_depth_;
  int sides_;
  const float* from_;
  Index step_, panel_step_;
  float held_[kLoads];
};

/// A thread has eight rows and eight columns: four in a row, in each half of the tile.
constexpr int sgemm_side(int thread, int i) {
  return i / 4 * (kBrickSides / 2) + thread * 4 + i % 4;
}

__forceinline__ void sgemm_tile(const Problem& p, const Tile& tile) {
  __shared__ alignas(16) SgemmPanel panels[2][2];
  const Index first = Index{tile.first_chunk} * kChunkDepth;
  SgemmFeed a(
      matrix_at<float>(p, p.a, tile.batch) + tile.row * p.a.row_stride + first * p.a.column_stride,
      p.a.row_stride, p.a.column_stride, p.m - tile.row);
  SgemmFeed b(matrix_at<float>(p, p.b, tile.batch) + tile.column * p.b.column_stride +
                  first * p.b.row_stride,
              p.b.column_stride, p.b.row_stride, p.n - tile.column);
  const int x = threadIdx.x % 16;
  const int y = threadIdx.x / 16;
  float sums[8][8] = {};
  auto depths = static_cast<int>(::min(p.span, p.k - first));
  a.load(depths);
  b.load(depths);
  __syncthreads();
  for (int turn = 0; depths > 0; turn ^= 1) {
    a.store(panels[turn][0]);
    b.store(panels[turn][1]);
    __syncthreads();
    depths -= kSgemmDepth;
    a.load(depths);
    b.load(depths);
#pragma unroll
    for (int depth = 0; depth < kSgemmDepth; ++depth) {
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        sums[i / 8][i % 8] = fmaf(panels[turn][0][depth][sgemm_side(y, i / 8)],
                                  panels[turn][1][depth][sgemm_side(x, i % 8)], sums[i / 8][i % 8]);
      }
    }
  }
  float* c = matrix_at<float>(p, p.c, tile.batch);
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const Index row = tile.row + sgemm_side(y, i / 8);
    const Index column = tile.column + sgemm_side(x, i % 8);
    if (row >= p.m || column >= p.n) continue;
    if (p.splits > 1) {
      static_cast<float*>(p.partials)[(tile.layer * p.m + row) * p.n + column] = sums[i / 8][i % 8];
    } else {
      write_sum(p, c + row * p.c.row_stride, column, sums[i / 8][i % 8]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    limb_sgemm(const __grid_constant__ LimbProblem problem) {
  const unsigned refused = problem.tally->refused;
  if (blockIdx.x == 0 && threadIdx.x == 0 && problem.marks != nullptr) {
    if (refused > 0) problem.marks[kSgemmMark] = 1;
    if (refused < problem.tasks) problem.marks[kLimbs == 3 ? kBFloat16Mark : kFloat16Mark] = 1;
  }
  for (unsigned i = blockIdx.x; i < refused * kClusterBlocks; i += gridDim.x) {
    sgemm_tile(problem.p, Tile(problem, problem.refused[i / kClusterBlocks], i % kClusterBlocks));
  }
}

}  // namespace telemat::cuda
