// NumPy 2's rules for the type in which two operands meet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "core/error.h"
#include "telemat/types.h"

namespace telemat {

/// A number with no dtype of its own, like a Python scalar.
using Scalar = std::variant<bool, std::int64_t, double>;

DType promote(DType a, DType b);

/// A scalar changes the dtype only when it is of a higher kind (bool, integer, float).
DType promote(DType tensor, const Scalar& scalar);

/// The dtype of a scalar that meets no tensor: bool, int64 or float64.
DType default_dtype(const Scalar& scalar);

/// Writes `scalar` as one element of `dtype`. Floats round; an integer that does not fit, or a
/// float for an integer dtype, is refused.
Status write_element(const Scalar& scalar, DType dtype, std::byte* out);

}  // namespace telemat
