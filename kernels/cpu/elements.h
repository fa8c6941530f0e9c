// Loops over arrays of elements whose dtype is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/operations.h"

namespace telemat::cpu {

/// Casts `count` elements, `stride` apart, into a dense array. A bool comes out as 0 or 1.
void convert(DType from, const std::byte* in, std::int64_t stride, DType to, std::byte* out,
             std::int64_t count);

/// Applies `op` to dense arrays of `dtype`.
void apply(ElementwiseOp op, DType dtype, std::span<const std::byte* const> operands,
           std::byte* out, std::int64_t count);

}  // namespace telemat::cpu
