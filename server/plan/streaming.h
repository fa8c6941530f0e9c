// Lets a job work on the first rows of an operand while the rest arrive. Arrival is no part of a
// program, so nothing here may change a bit of a result, or the memory that the job needs.
#pragma once

#include <cstdint>
#include <vector>

#include "core/rates.h"
#include "server/plan/plan.h"
#include "server/plan/tiler.h"

namespace telemat {

/// About the most pieces that the slices of one launch are cut into, together.
inline constexpr std::int64_t kMostRowPieces = 64;

/// A plan that has more steps is cut no further, and keeps its order.
inline constexpr std::size_t kMostStreamedSteps = 1024;

/// The bytes of `input` that each row of `launch` moves on by. 0 unless it is a map, or a product
/// that can be cut by rows, and each row reads only beyond all that the one before it does.
std::int64_t bytes_per_row(const Launch& launch, std::size_t input);

/// Cuts the rows of `launch` into at most `most` pieces, given its `bytes_per_row` of an arriving
/// operand, which is not 0.
std::vector<Tile> row_pieces(const Launch& launch, std::int64_t row_bytes, std::int64_t most,
                             const Rates& rates);

/// Sets `whole_rows` if `launch` is a product that `row_pieces` would cut. Do this whether or not
/// anything is arriving: a backend may sum such a product in another order than one without it.
void mark_whole_rows(Launch& launch, std::int64_t most, const Rates& rates);

/// A device runs a job's launches in order, so the second of a chain would wait for the last row.
/// This moves each launch that writes a `streamed` buffer up to the steps that it needs, unless the
/// peaks would change. The edges must be worked out afterwards.
void hoist_streamed_steps(Plan& plan, const std::vector<bool>& streamed);

}  // namespace telemat
