// Operations that rearrange, pick and join elements. Negative axes count from the end.
#pragma once

#include <vector>

#include "telemat/tensor.h"

namespace telemat {

// Views: operations read through these without a copy where they can.

/// Reorders the axes; reverses them by default.
Tensor transpose(Tensor a, const Axes& axes = {});

/// The same elements in row-major order. One length may be -1, to be worked out.
Tensor reshape(Tensor a, Shape shape);

/// One range for each of the first axes: `a[1:, ::2]` is `slice(a, {{.start = 1}, {.step = 2}})`.
Tensor slice(Tensor a, std::vector<Range> ranges);

Tensor broadcast_to(Tensor a, Shape shape);

/// Inserts an axis of length 1, which is `axis` of the result.
Tensor expand_dims(Tensor a, int axis);

/// Removes `axis`, which must have length 1.
Tensor squeeze(Tensor a, int axis);

/// Joins one or more tensors whose other axes are equal.
Tensor concatenate(std::vector<Tensor> tensors, int axis = 0);

// Indices are integers, and negative ones count from the end. One out of range fails the job.

/// The entries at `indices` along `axis`, which the axes of `indices` replace.
Tensor take(Tensor a, Tensor indices, int axis);
/// The elements at `indices` in the flattened tensor.
Tensor take(Tensor a, Tensor indices);

/// From each line along `axis`, the elements that the same line of `indices` picks.
Tensor take_along_axis(Tensor a, Tensor indices, int axis);

}  // namespace telemat
