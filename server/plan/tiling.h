// Cuts a launch along several axes, where slices of one would leave steps that are far too long.
#pragma once

#include <optional>

#include "server/plan/view.h"

namespace telemat {

/// The tiles of a box that have at most these lengths, in row-major order.
struct Tiling {
  Box box;
  Shape lengths;

  std::int64_t count() const;
  Box at(std::int64_t index) const;
};

/// About half, rounded so that long tiles stay aligned for wide loads.
std::int64_t halved(std::int64_t length);

Launch restricted(Launch launch, const Box& box);

/// The estimate, less the part that no cut can shorten.
double work_seconds(const Launch& launch, const Rates& rates);

/// How long a tile of `launch` may be: about a slice, or what an operation of `times` such launches
/// must be allowed for its plan to stay in bounds.
double longest_tile_seconds(const Launch& launch, const Rates& rates, double times = 1);

/// The same, but empty if `slice` leaves no step that is much longer.
std::optional<double> tile_seconds(const Launch& launch, const Rates& rates, double times = 1);

/// Whether halves of this length along `axis` would each read every cache line of some input.
bool is_narrow(std::span<const Layout> inputs, std::size_t axis, std::int64_t length);

/// Tiles of at most `seconds`, as far as cuts of the output can give them. Not for a product or a
/// segment sum.
Tiling output_tiling(const Launch& launch, const Rates& rates, double seconds);

}  // namespace telemat
