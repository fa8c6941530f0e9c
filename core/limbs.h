// Products on the tensor cores, from operands whose elements are cut into narrow limbs: how the
// work is divided, and a model of its cost. The public docs call a limb a part.
#pragma once

#include <array>

#include "core/launch.h"
#include "core/rates.h"

namespace telemat {

/// The values decide among these, so the kernels set a byte of LaunchBuffers::marks for each that
/// they use.
inline constexpr auto kLimbMethods =
    std::to_array<const char*>({"sgemm", "bfloat16x3", "float16x2", "int8x1", "int8x2", "int8x3",
                                "int8x4", "int8x5", "int8x6", "int8x7", "int8x8"});

/// For each element of the product's operands; 0 if its type or precision rules limbs out.
int limb_count(const Launch& product);

/// Whether it is a product that has a limb span.
bool uses_limbs(const Launch& launch);

/// The sizes in a product that uses limbs. A band is 128 rows of a or columns of b, a chunk is a
/// part of k, and a task is two tiles of the result, for one split of k.
struct LimbGeometry {
  static constexpr std::int64_t kBandSides = 128;
  static constexpr std::int64_t kChunkBytes = 128;
  static constexpr std::int64_t kTaskBands = 2;
  /// Four products of int8 limbs and a carry stay within an int32 up to this many chunks.
  static constexpr std::int64_t kMostInt64Chunks = 255;

  struct Operand {
    std::int64_t copies;  ///< 1 if the whole batch has the same matrix.
    std::int64_t bands;
    std::size_t peaks_offset = 0, scales_offset = 0, bricks_offset = 0;
  };

  explicit LimbGeometry(const Launch& product);

  bool floats;
  int limbs;
  std::int64_t chunk_depth, chunks, span_chunks, splits, tasks;
  std::array<Operand, 2> operands{};

  /// The offsets are in the scratch, which starts with a tally. What lies before the list of
  /// refused tasks must be cleared.
  std::size_t refused_offset, partials_offset, scratch_bytes;
};

/// For a product that uses limbs. It takes integers to need all of theirs.
double limb_seconds(const Launch& product, const Rates& rates);

/// The product with the span that the model finds fastest. `limb_count` must not be 0.
Launch with_limbs(Launch product, const Rates& rates);

/// Whether limbs can be used, and beat a hopeful model of the other kernels.
bool limbs_pay(const Launch& product, const Rates& rates);

}  // namespace telemat
