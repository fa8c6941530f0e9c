// Operations on tensors, with NumPy's meaning. Each is checked at once, throwing Error if it
// cannot work, and recorded. Nothing is sent until a result is wanted or the recording grows long.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <utility>
#include <variant>

#include "telemat/tensor.h"

namespace telemat {

namespace detail {
using Number = std::variant<bool, std::int64_t, double>;

template <class T>
concept Arithmetic = std::integral<T> || std::floating_point<T>;

/// Throws if `value` is beyond int64.
Number unsigned_number(std::uint64_t value);

template <Arithmetic T>
Number number(T value) {
  if constexpr (std::same_as<T, bool>) {
    return value;
  } else if constexpr (std::unsigned_integral<T>) {
    return unsigned_number(value);
  } else if constexpr (std::integral<T>) {
    return std::int64_t{value};
  } else {
    return static_cast<double>(value);
  }
}

/// An axis beyond int stays out of range, and does not wrap into it.
template <std::integral T>
int axis_number(T axis) {
  return std::in_range<int>(axis) ? static_cast<int>(axis) : std::numeric_limits<int>::max();
}

Tensor add_number(Tensor a, Number b);
}  // namespace detail

/// The sum of each pair of elements, with broadcasting.
Tensor add(Tensor a, Tensor b);

/// A bare number does not widen the tensor: float32 plus 0.5 is float32.
template <detail::Arithmetic T>
Tensor add(Tensor a, T b) {
  return detail::add_number(std::move(a), detail::number(b));
}

template <detail::Arithmetic T>
Tensor add(T a, Tensor b) {
  return add(std::move(b), a);
}

inline Tensor operator+(Tensor a, Tensor b) { return add(std::move(a), std::move(b)); }

template <detail::Arithmetic T>
Tensor operator+(Tensor a, T b) {
  return add(std::move(a), b);
}

template <detail::Arithmetic T>
Tensor operator+(T a, Tensor b) {
  return add(a, std::move(b));
}

/// The matrix product of vectors, matrices or stacks of matrices.
Tensor matmul(Tensor a, Tensor b, const MatMulOptions& options = {});

/// Reorders the axes; reverses them by default. Operations read through it without a copy.
Tensor transpose(Tensor a, const Axes& axes = {});

Tensor reduce(ReduceOp op, Tensor a, const ReduceOptions& options = {});

// Each reduction takes nothing (all axes), one axis, or options: sum(a), sum(a, 1),
// var(a, {.axes = {0, 2}, .ddof = 1}). The axis is deduced so that {} cannot mean axis 0.
#define TELEMAT_REDUCTION(name, op)                                   \
  inline Tensor name(Tensor a, const ReduceOptions& options = {}) {   \
    return reduce(ReduceOp::op, std::move(a), options);               \
  }                                                                   \
  template <std::integral Axis>                                       \
  Tensor name(Tensor a, Axis axis) {                                  \
    return name(std::move(a), {.axes = {detail::axis_number(axis)}}); \
  }

TELEMAT_REDUCTION(sum, kSum)
TELEMAT_REDUCTION(prod, kProd)
TELEMAT_REDUCTION(mean, kMean)
TELEMAT_REDUCTION(min, kMin)
TELEMAT_REDUCTION(max, kMax)
TELEMAT_REDUCTION(argmin, kArgMin)
TELEMAT_REDUCTION(argmax, kArgMax)
TELEMAT_REDUCTION(var, kVar)
TELEMAT_REDUCTION(stddev, kStd)
TELEMAT_REDUCTION(sum_squares, kSumSquares)
TELEMAT_REDUCTION(norm, kNorm)
TELEMAT_REDUCTION(all, kAll)
TELEMAT_REDUCTION(any, kAny)

#undef TELEMAT_REDUCTION

}  // namespace telemat
