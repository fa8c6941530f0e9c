// Cuts both operands into bricks. The generated code defines In, Out and kLimbs before this file.
#pragma once

#include "hopper.cuh"
#include "limb_arguments.cuh"
#include "product_sums.cuh"

namespace telemat::cuda {

constexpr bool kFloats = kFloat<In>;
constexpr int kChunkDepth = chunk_depth(kFloats);
constexpr int kCutSides = kCutBytes / (kChunkDepth * sizeof(In));

/// One thread makes 16 bytes of each limb at a time.
constexpr int kUnits = kBrickRowBytes / 16;
constexpr int kUnitDepth = kChunkDepth / kUnits;

/// Between these, every limb of a float and every scale is a normal number.
constexpr float kLeastCutFloat = 0x1p-100F;
constexpr float kGreatestCutFloat = 0x1p100F;
constexpr unsigned kNanBits = 0x7fffffff;

struct alignas(16) Unit {
  unsigned words[4];
};

/// Rounds two floats to the limb's type, and leaves in them what that lost.
__forceinline__ unsigned take_limbs(float& first, float& second) {
  unsigned pair;
  float2 taken;
  if constexpr (kLimbs == 3) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    taken = {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  } else {
    asm("{ .reg .f16 low, high; cvt.rn.f16x2.f32 %0, %3, %4; mov.b32 {low, high}, %0;"
        "  cvt.f32.f16 %1, low; cvt.f32.f16 %2, high; }"
        : "=r"(pair), "=f"(taken.x), "=f"(taken.y)
        : "f"(second), "f"(first));
  }
  first -= taken.x;
  second -= taken.y;
  return pair;
}

/// Gives the bits of the greatest magnitude, or of NaN if some element cannot be cut. For float16,
/// a side's chunk is first scaled to just under 2^15.
template <int kDepth>
__forceinline__ unsigned cut_unit(float (&x)[kDepth], Unit (&limbs)[kLimbs], float& scale) {
  unsigned peak = 0;
#pragma unroll
  for (const float each : x) {
    const float size = fabsf(each);
    const bool ordinary = size < kGreatestCutFloat && (size >= kLeastCutFloat || size == 0);
    peak = ::max(peak, ordinary ? __float_as_uint(size) : kNanBits);
  }
  if constexpr (kLimbs == 2) {
#pragma unroll
    for (int apart = 1; apart < kUnits; apart *= 2) {
      peak = ::max(peak, __shfl_xor_sync(~0U, peak, apart));
    }
    const unsigned exponent = (::max(peak, __float_as_uint(kLeastCutFloat)) >> 23) - 14;
    scale = __uint_as_float(exponent << 23);
#pragma unroll
    for (float& each : x) each *= __uint_as_float((254 - exponent) << 23);
  }
#pragma unroll
  for (Unit& limb : limbs) {
#pragma unroll
    for (int i = 0; i < 4; ++i) limb.words[i] = take_limbs(x[2 * i], x[2 * i + 1]);
  }
  return peak;
}

/// Limbs are digits from -128 to 127, the least first. Gives the highest that is not zero.
template <class T, int kDepth>
__forceinline__ unsigned cut_unit(T (&x)[kDepth], Unit (&limbs)[kLimbs], float&) {
  constexpr auto kSigns = static_cast<Sum>(0x8080808080808080);
  Sum any = 1;
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    const Sum digits = (static_cast<Sum>(x[i]) + kSigns) ^ kSigns;
    any |= digits;
#pragma unroll
    for (int limb = 0; limb < kLimbs; ++limb) {
      limbs[limb].words[i / 4] |= static_cast<unsigned>(digits >> 8 * limb & 255) << i % 4 * 8;
    }
  }
  return (63 - __clzll(any)) / 8;
}

using CutTile = In[kCutSides][kChunkDepth + 1];

/// Neighbouring threads read along the depth, or else along the sides. Zeros lie beyond both.
template <bool kAlongDepth>
__forceinline__ void load_cut(CutTile& tile, const In* from, Index side_stride, Index depth_stride,
                              Index sides, Index depths) {
  constexpr int kWidth = kAlongDepth ? kChunkDepth : kCutSides;
  constexpr int kLines = kThreads / kWidth;
  constexpr int kLoads = kCutSides * kChunkDepth / kThreads;
  const int x = threadIdx.x % kWidth;
  const int y = threadIdx.x / kWidth;
  const Index y_stride = kAlongDepth ? side_stride : depth_stride;
  const Index all_lines = x < (kAlongDepth ? depths : sides) ? (kAlongDepth ? sides : depths) : 0;
  const int lines = static_cast<int>(::min(all_lines, Index{kLoads * kLines}));
  from += x * (kAlongDepth ? depth_stride : side_stride) + y * y_stride;
  In loaded[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    loaded[i] = y + i * kLines < lines ? __ldg(from + i * kLines * y_stride) : In{};
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    (kAlongDepth ? tile[y + i * kLines][x] : tile[x][y + i * kLines]) = loaded[i];
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 4)
    limb_cut(const __grid_constant__ LimbProblem problem) {
  __shared__ CutTile tile;
  const Problem& p = problem.p;
  const bool left = blockIdx.x < problem.a.cuts;
  const LimbOperand& operand = left ? problem.a : problem.b;
  const Index side_stride = left ? p.a.row_stride : p.b.column_stride;
  const Index depth_stride = left ? p.a.column_stride : p.b.row_stride;
  const bool along_depth = depth_stride <= side_stride;

  const unsigned strips = operand.bands * (kBrickSides / kCutSides);
  const unsigned block = left ? blockIdx.x : blockIdx.x - problem.a.cuts;
  const unsigned copy = block / (strips * problem.chunks);
  const unsigned within = block % (strips * problem.chunks);
  const unsigned chunk = along_depth ? within % problem.chunks : within / strips;
  const Index side = Index{along_depth ? within / problem.chunks : within % strips} * kCutSides;
  const Index depth = Index{chunk} * kChunkDepth;
  const In* from =
      matrix_at<In>(p, left ? p.a : p.b, copy) + side * side_stride + depth * depth_stride;
  const Index sides = (left ? p.m : p.n) - side;
  if (along_depth) {
    load_cut<true>(tile, from, side_stride, depth_stride, sides, p.k - depth);
  } else {
    load_cut<false>(tile, from, side_stride, depth_stride, sides, p.k - depth);
  }
  __syncthreads();

  const Index band = Index{copy} * operand.bands + side / kBrickSides;
  const Index place = band * problem.chunks + chunk;
  const int unit = threadIdx.x % kUnits;
  unsigned peak = 0;
  for (int row = threadIdx.x / kUnits; row < kCutSides; row += kThreads / kUnits) {
    In x[kUnitDepth];
#pragma unroll
    for (int i = 0; i < kUnitDepth; ++i) x[i] = tile[row][unit * kUnitDepth + i];
    Unit limbs[kLimbs] = {};
    float scale = 1;
    peak = ::max(peak, cut_unit(x, limbs, scale));
    const int brick_row = side % kBrickSides + row;
    if (kLimbs == 2 && unit == 0) operand.scales[place * kBrickSides + brick_row] = scale;
    unsigned char* to =
        operand.bricks + place * kLimbs * kBrickBytes + hopper::swizzled(brick_row, unit);
#pragma unroll
    for (int limb = 0; limb < kLimbs; ++limb) {
      *reinterpret_cast<Unit*>(to + limb * kBrickBytes) = limbs[limb];
    }
  }

  __shared__ unsigned warp_peaks[kThreads / 32];
  peak = __reduce_max_sync(~0U, peak);
  if (threadIdx.x % 32 == 0) warp_peaks[threadIdx.x / 32] = peak;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const unsigned each : warp_peaks) peak = ::max(peak, each);
  atomicMax(kFloats ? operand.peaks + band : problem.tally->top_limbs + (left ? 0 : 1), peak);
}

}  // namespace telemat::cuda
