// The arguments of the topk kernels. Both the host compiler and NVRTC read this file.
#pragma once

#include "arguments.cuh"

namespace telemat::cuda {

constexpr int kTopWarps = kThreads / 32;
constexpr int kMostSelected =
    256;  ///< The longest list that a warp keeps; a greater k sorts tiles.
constexpr int kTopTile = 2048;

/// As Ranked.
struct alignas(16) Entry {
  unsigned long long bits;
  Index index;
};

/// How the inputs lie along the ranked axis.
enum class TopWalk : unsigned char {
  kPacks,          ///< Each is whole, aligned packs.
  kPacksOrSplats,  ///< Each is that or constant.
  kSingles,
};

struct TopArguments {
  Entry* lists;  ///< [rows][splits][kept]
  Index rows;
  Index length;
  Index splits;
  Index span;  ///< The elements of one split: whole packs, and under 2^31.
  Index kept;
  Index first_index;
  TopWalk walk;
  bool smallest;
};

/// `count` sorted lists of `length` entries for each row. The strides count entries.
struct TopLists {
  const Entry* entries;
  Index count;
  Index length;
  Index row_stride;
  Index list_stride;
};

/// Each `fan` neighbouring lists of a row become one.
struct MergeTopArguments {
  TopLists in;
  Entry* out;  ///< [rows][merged][kept]
  Index rows;
  Index merged;
  Index kept;
  Index slots;  ///< Threads for each merged list: enough for all that it reads and all it keeps.
  int fan;
  bool smallest;
};

}  // namespace telemat::cuda
