// The kernels' arguments. Both the host compiler and NVRTC read this file, so it includes nothing.
#pragma once

namespace telemat::cuda {

using Index = long long;

constexpr int kThreadBits = 8;
constexpr int kThreads = 1 << kThreadBits;
constexpr int kMaxRank = 9;  // A reduction of all eight axes has one more, of length 1, to keep.
constexpr int kMaxOperands = 32;  // Of each kind: a group of 64 nodes has no more.
constexpr int kPackBytes = 16;

/// An axis, with the constants that turn division by its length into a multiplication.
struct Axis {
  Index length;
  unsigned long long multiplier;
  int shift;
};

struct Source {
  const void* data;
  Index strides[kMaxRank];
};

/// A kernel declares only the inputs that it has, and so reads a prefix of what the host fills.
template <int kInputs>
struct GroupArguments {
  int rank;
  Axis axes[kMaxRank];
  unsigned long long scalars[kMaxOperands];
  Source inputs[kInputs];
};

/// Packs for each thread. A dense map is fastest with one; the others share out their index work.
constexpr int kMapDenseUnroll = 1;
constexpr int kMapUnroll = 2;
constexpr int kMapScalarUnroll = 4;

struct MapArguments {
  void* out;
  Index count;
};

/// The bits [shift, shift + bits) of a thread's index number the threads that share an output.
struct Team {
  int shift;
  int bits;
};

struct ReduceArguments {
  void* out;
  void* partials;  ///< [splits][outputs] states; null if the first kernel finishes the work.
  Index outputs;
  Index length;  ///< The elements of one output.
  Index span;    ///< The elements of one output in one split.
  double divisor;
  int splits;
  int kept_rank;
  Team team;
};

/// As ReducePart.
struct PartArguments {
  Index offset, run, period;
};

struct CombineArguments {
  void* out;
  const void* states;
  Index outputs;
  Index output_stride;
  Index part_stride;
  double divisor;
  int parts;
};

/// How one thread of a reduction reads. Each load takes `across` outputs or `along` elements of
/// one, and `unroll` loads for each of `outputs` runs are in flight together.
struct Access {
  int across;
  int along;
  int unroll;
  int outputs;
  bool nested;  ///< The reduced elements span several axes.
};

enum class Walk : unsigned char { kRows, kShortRows, kColumns, kSingles, kShortSingles, kNested };

constexpr Access access_of(Walk walk, int element_bytes) {
  const int pack = kPackBytes / element_bytes;
  if (walk == Walk::kRows) return {1, pack, element_bytes == 1 ? 2 : 4, 1, false};
  if (walk == Walk::kShortRows) return {1, pack, 1, element_bytes == 1 ? 2 : 4, false};
  if (walk == Walk::kColumns) return {pack < 4 ? pack : 4, 1, element_bytes < 4 ? 8 : 4, 1, false};
  if (walk == Walk::kSingles) return {1, 1, element_bytes == 8 ? 8 : 16, 1, false};
  if (walk == Walk::kShortSingles) return {1, 1, 4, 4, false};
  return {1, 1, 4, 1, true};
}

constexpr int kMaxStateBytes = 24;

constexpr int kMaxBatchRank = 6;
constexpr int kMaxProblems = 8;
constexpr int kProductSide = 16;  ///< Threads along each side of a tile, and its depth in k.

struct MatrixArguments {
  void* data;
  Index row_stride;
  Index column_stride;
  Index batch_strides[kMaxBatchRank];
};

struct Problem {
  MatrixArguments a, b, c;
  Index m, n, k;
  Index batches;
  Index span;      ///< The part of k in one split.
  void* partials;  ///< [splits][batches][m][n] sums, when there is more than one split.
  int splits;
  int accumulate;  ///< Nonzero to add to what c holds.
  int batch_rank;
  Index batch[kMaxBatchRank];
};

/// Row y of the grid works on problem y.
struct ProblemList {
  Problem problems[kMaxProblems];
};

}  // namespace telemat::cuda
