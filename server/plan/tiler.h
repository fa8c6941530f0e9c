// Cuts tensors into shards and panels, and long launches into slices.
#pragma once

#include <cstdint>
#include <vector>

#include "core/launch.h"
#include "core/program.h"
#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

struct Tile {
  std::int64_t first = 0;
  std::int64_t length = 0;

  std::int64_t end() const { return first + length; }
  bool operator==(const Tile&) const = default;
};

/// Tiles of this many keep their buffers' alignment and fill a product kernel's tiles.
inline constexpr std::int64_t kGranule = 256;

/// Grids end at 65,535 along the axis that libraries use for batches.
inline constexpr std::int64_t kLongestBatch = 32768;

/// A power of two that tiles of about `length` can be rounded to at little cost in balance.
std::int64_t granule_for(std::int64_t length);

/// Its length is 0 or less if they have nothing in common.
Tile overlap(Tile a, Tile b);

/// Cuts [0, length) into at most `pieces` near-equal tiles that start at multiples of `granule`.
std::vector<Tile> tile(std::int64_t length, std::int64_t pieces, std::int64_t granule);

/// Cuts [0, length) into `shares` near-equal tiles, or into single indices if there are too few.
std::vector<Tile> share_out(std::int64_t length, std::size_t shares);

/// The length of near-equal tiles of at most `most_bytes`, or 1 if one index is larger.
std::int64_t panel_length(std::int64_t length, std::size_t bytes_per_index, std::size_t most_bytes);

/// The rows of a tensor; one if it has no axes.
std::int64_t row_count(const TensorType& type);

/// Near-equal shards, on the first devices, of a tensor that is not empty.
std::vector<Extent> even_extents(const TensorType& type, std::size_t devices);

/// The rows that each extent of a tensor holds.
std::vector<Shard> shards_of(const TensorType& type, std::span<const Extent> extents);

/// The part of `launch` over a range of one axis.
Launch restricted(Launch launch, std::size_t axis, Tile range);

/// Launches that together do the work of `launch`, each of about `rates.slice_seconds` where an
/// axis of the output allows it. No sum is cut in two.
std::vector<Launch> slice(const Launch& launch, const Rates& rates);

/// Drops axes of length 1 and merges neighbours that every layout walks as one, among axes
/// [first, last). Returns where that range ends afterwards.
std::size_t coalesce(Launch& launch, std::size_t first, std::size_t last);

}  // namespace telemat
