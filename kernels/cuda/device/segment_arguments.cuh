// The arguments of the segment_sum kernels. Both the host compiler and NVRTC read this file.
#pragma once

#include "arguments.cuh"

namespace telemat::cuda {

constexpr int kDigitBits = kThreadBits;  ///< A block has a thread for each digit.
constexpr int kDigits = 1 << kDigitBits;
constexpr int kSortRounds = 8;
constexpr int kSortTile = kSortRounds * kThreads;
constexpr int kRunRows = 64;  ///< Bounds the sequential part of a sum.

struct alignas(8) LabelledRow {
  unsigned label;
  unsigned row;
};

/// One pass of the sort, by the digit at `shift`. The first reads the labels, and drops the rows
/// that are out of range; the others read `from`.
struct SortArguments {
  const void* labels;
  Index label_stride;
  Index segments;
  const LabelledRow* from;
  LabelledRow* to;
  unsigned* tile_counts;   ///< [kDigits][tiles]; once scanned, the count in all earlier tiles.
  unsigned* digit_counts;  ///< [kDigits]
  unsigned* kept_rows;     ///< The first pass sets it.
  unsigned rows;
  unsigned tiles;
  int shift;
};

/// One level of the tree of sums. Level 0 reads the input, and each other the carries of the last.
struct SegmentArguments {
  const void* data;
  Index row_stride;
  Index column_stride;
  Index columns;
  const LabelledRow* order;
  const unsigned* kept_rows;
  void* out;
  void* carries;  ///< Dense rows of sums; null at the last level, which has one run.
  LabelledRow* carry_order;
  int level;
};

/// Each run carries its first segment and its last, either of which may go on in another run.
constexpr Index carries_of(Index rows) { return (rows + kRunRows - 1) / kRunRows * 2; }

/// The columns that a thread takes from aligned rows. More would not leave room for their sums.
constexpr int segment_lanes(int element_bytes) { return element_bytes == 8 ? 2 : 4; }

}  // namespace telemat::cuda
