// Loops that move arrays of elements whose dtype is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/launch.h"

namespace telemat::cpu {

/// The element that is `offset` elements, perhaps fewer than none, beyond `base`.
template <class Byte>
Byte* element_at(Byte* base, DType dtype, std::int64_t offset) {
  return base + offset * static_cast<std::int64_t>(size_of(dtype));
}

/// Casts `count` elements, `stride` apart, into a dense array. A bool comes out as 0 or 1.
void convert(DType from, const std::byte* in, std::int64_t stride, DType to, std::byte* out,
             std::int64_t count);

/// Copies the bits of a dense array to places `stride` apart, which may be where they are.
void scatter(DType dtype, const std::byte* in, std::byte* out, std::int64_t stride,
             std::int64_t count);

/// Picks, for each of `count` indices, the element that `lookup` finds from the matching offset.
void look_up(DType dtype, const std::byte* table, const std::int64_t* offsets,
             const std::int64_t* indices, const Lookup& lookup, std::byte* out, std::int64_t count);

}  // namespace telemat::cpu
