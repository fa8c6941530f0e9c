// Products on Hopper's tensor cores, from operands whose elements are cut into narrow limbs. Both
// the host compiler and NVRTC read this file.
//
// An operand's sides are the rows of a or the columns of b, and its depth is k. A brick holds one
// limb of 128 sides and one chunk of the depth, laid out as the tensor cores read it. Bricks are
// padded with zeros, so only the cutting and the stores know of edges and strides.
#pragma once

#include "arguments.cuh"

namespace telemat::cuda {

constexpr int kBrickSides = 128;
constexpr int kBrickRowBytes = 128;
constexpr int kBrickBytes = kBrickSides * kBrickRowBytes;

/// The blocks of a cluster take tiles that lie one below the other, and share the bricks of b.
constexpr int kClusterBlocks = 2;
constexpr int kLimbThreads = 384;
constexpr int kLimbSharedBytes = 226 << 10;

/// What one block of `limb_cut` reads.
constexpr int kCutBytes = 32 << 10;

constexpr int chunk_depth(bool floats) { return floats ? kBrickRowBytes / 2 : kBrickRowBytes; }
/// How many bricks wide a tile of the result is. It is one high.
constexpr int tile_bricks(bool floats) { return floats ? 1 : 2; }

struct LimbOperand {
  unsigned char* bricks;  ///< [copies][bands][chunks][limbs], where a band is kBrickSides sides.
  float* scales;          ///< [copies][bands][chunks][kBrickSides], for float16 limbs.
  unsigned* peaks;        ///< [copies][bands]: the bits of the greatest float, or of NaN.
  unsigned copies;        ///< 1 if the whole batch has the same matrix.
  unsigned bands;
  unsigned cuts;  ///< Blocks of `limb_cut`.
};

/// It and the peaks start as zeros.
struct LimbTally {
  unsigned top_limbs[2];  ///< The highest integer limb of a and of b that is not all zeros.
  unsigned refused;
};

/// As in kLimbMethods. Integers add their highest limb.
enum LimbMark : unsigned char { kSgemmMark, kBFloat16Mark, kFloat16Mark, kInt8Mark };

struct LimbProblem {
  Problem p;  ///< Its span is whole chunks.
  LimbOperand a, b;
  LimbTally* tally;
  unsigned* refused;     ///< The tasks whose floats cannot be cut, in no order.
  unsigned char* marks;  ///< May be null.
  unsigned chunks;
  unsigned tasks;  ///< Each is a cluster's tiles, for one matrix and one split.
};

}  // namespace telemat::cuda
