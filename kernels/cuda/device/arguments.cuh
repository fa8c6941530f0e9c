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
  const void* data;  ///< For Role::kPositions, the offset itself.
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

/// The side of a transposing map's tile: in squares of one thread each, or else in elements.
constexpr int kSquaresInTile = 16;
constexpr int kScalarTile = 32;

/// A thread holds a square of every input in its registers.
constexpr int square_side(int element_bytes, int inputs) {
  return element_bytes == 8 || inputs > 4 ? 2 : 4;
}

/// Blocks go down a band of tiles before they go across it, so that those that run together cover
/// long runs of memory both ways.
struct Tiling {
  unsigned band;    ///< The tiles down one band.
  unsigned across;  ///< The tiles across it.
  unsigned bands;   ///< In each matrix of the batch.
};

struct MapArguments {
  void* out;
  Index count;
  Tiling tiling;  ///< Only for the transposing kernels.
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
  Index offset;
  int rank;
  Index lengths[kMaxRank];
  Index strides[kMaxRank];
};

struct CombineArguments {
  void* out;
  const void* states;
  Index outputs;
  Index output_stride;
  Index part_stride;
  double divisor;
  int parts;
  bool finish;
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

enum class Walk : unsigned char {
  kRows,
  kShortRows,
  kColumns,
  kSingles,
  kShortSingles,
  kNested,
  kNestedRows,
};

constexpr Access access_of(Walk walk, int element_bytes, int inputs) {
  // Each input has loads of its own in flight, and they all need registers.
  const int share = inputs > 4 ? 4 : (inputs > 2 ? 2 : 1);
  const auto shared = [share](int loads) { return loads > share ? loads / share : 1; };
  const int pack = kPackBytes / element_bytes;
  const int packs = shared(element_bytes == 1 ? 2 : 4);
  if (walk == Walk::kRows) return {1, pack, packs, 1, false};
  if (walk == Walk::kNestedRows) return {1, pack, packs, 1, true};
  if (walk == Walk::kShortRows) return {1, pack, 1, packs, false};
  if (walk == Walk::kColumns) {
    return {pack < 4 ? pack : 4, 1, shared(element_bytes < 4 ? 8 : 4), 1, false};
  }
  if (walk == Walk::kSingles) return {1, 1, shared(element_bytes == 8 ? 8 : 16), 1, false};
  if (walk == Walk::kShortSingles) return {1, 1, 4, shared(4), false};
  return {1, 1, shared(4), 1, true};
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
  Index span;        ///< The part of k in one split.
  void* partials;    ///< [splits][batches][m][n] sums, when there is more than one split.
  const void* bias;  ///< Null, or an element for each column.
  unsigned long long floor;
  int has_floor;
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
