// Rules on shapes and axes.
#pragma once

#include <cstdint>
#include <optional>

#include "core/error.h"
#include "telemat/types.h"

namespace telemat {

inline constexpr int kMaxAxes = 8;

/// Far beyond any device, and small enough that sums and multiples of sizes cannot overflow.
inline constexpr std::int64_t kMaxTensorBytes = std::int64_t{1} << 50;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Refuses an unknown dtype, too many axes, a negative length or an absurd size. Everything else
/// may assume that a type has passed this.
Status check_type(const TensorType& type);

std::int64_t element_count(const Shape& shape);

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);

/// NumPy's broadcast of two shapes, if they have one.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);

/// `axes` of a tensor of `type`, each from 0 to its rank; refuses repeats.
StatusOr<Axes> resolve_axes(const Axes& axes, const TensorType& type);
StatusOr<std::size_t> resolve_axis(int axis, const TensorType& type);

}  // namespace telemat
