// Cuts tensors into row blocks and long launches into slices.
#pragma once

#include <cstdint>
#include <vector>

#include "core/launch.h"
#include "core/program.h"
#include "core/rates.h"

namespace telemat {

struct Tile {
  std::int64_t first = 0;
  std::int64_t length = 0;
};

/// Cuts [0, length) into at most `pieces` near-equal tiles that start at multiples of `granule`.
std::vector<Tile> tile(std::int64_t length, std::int64_t pieces, std::int64_t granule);

/// The bytes of each block of whole rows, for a tensor that arrives piece by piece.
std::vector<ByteRange> row_blocks(const TensorType& type);

/// Launches that together do the work of `launch`, each of about `rates.slice_seconds` where an
/// axis of the output allows it. No sum is cut in two.
std::vector<Launch> slice(const Launch& launch, const Rates& rates);

/// Drops axes of length 1 and merges neighbours that every layout walks as one, among axes
/// [first, last). Returns where that range ends afterwards.
std::size_t coalesce(Launch& launch, std::size_t first, std::size_t last);

}  // namespace telemat
