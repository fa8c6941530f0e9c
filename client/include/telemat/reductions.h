// Operations that combine many elements: products, reductions, top-k and sums by label.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <utility>

#include "telemat/tensor.h"

namespace telemat {

namespace detail {
/// An axis beyond int stays out of range, and does not wrap into it.
template <std::integral T>
int axis_number(T axis) {
  return std::in_range<int>(axis) ? static_cast<int>(axis) : std::numeric_limits<int>::max();
}
}  // namespace detail

/// The matrix product of vectors, matrices or stacks of matrices.
Tensor matmul(Tensor a, Tensor b, const MatMulOptions& options = {});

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

struct TopKResult {
  Tensor values;
  Tensor indices;  ///< int64.
};

/// The `k` greatest elements along an axis, greatest first, with ties to the lower index.
TopKResult topk(Tensor a, std::int64_t k, const TopKOptions& options = {});

/// Row `i` of the result is the sum of the rows whose label is `i`. There is one integer label for
/// each row, and one that is not from 0 to `segments - 1` fails the job.
Tensor segment_sum(Tensor rows, Tensor labels, std::int64_t segments);

}  // namespace telemat
