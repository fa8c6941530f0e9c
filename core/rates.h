#pragma once

#include <cstddef>

namespace telemat {

/// A device's rough speeds, for estimates. They follow from its model and never from timing, so
/// that the same program is always cut in the same places.
struct Rates {
  double memory_bytes_per_second = 1e10;
  double link_bytes_per_second = 1e10;  ///< To or from the host.
  double peer_bytes_per_second = 1e10;  ///< From another device.
  double float32_flops = 1e11;
  double float64_flops = 5e10;
  double half_flops = 1e11;  ///< tf32 is taken as half of this.
  double integer_ops = 1e10;
  double launch_seconds = 5e-6;
  double slice_seconds = 0.1;  ///< Longer operations are cut into slices of about this.
  /// Kernels may read an inline operand, or write a reply, of up to this size in pinned memory.
  std::size_t in_place_bytes = 0;
  /// The least of an arriving operand that is worth a launch of its own.
  std::size_t piece_bytes = std::size_t{4} << 20;
  /// For the kernels of core/limbs.h, which the device lacks if these are 0.
  int limb_multiprocessors = 0;
  double limb_flops = 0;

  bool operator==(const Rates&) const = default;
};

}  // namespace telemat
