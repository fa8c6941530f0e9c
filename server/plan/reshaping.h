// Shows a stored tensor's elements in other arrangements.
#pragma once

#include "core/indexing.h"
#include "server/plan/spread.h"

namespace telemat {

/// It never copies. The step is positive, and something is picked.
Spread sliced(const Spread& tensor, std::size_t axis, const Stride& pick);

/// It copies only if no strides give that shape, or the parts do not end between its rows.
Spread reshaped(PlanBuilder& plan, const Spread& tensor, const Shape& shape);

/// The same bytes as another dtype of the same size.
Spread reinterpreted(Spread tensor, DType dtype);

/// If the shapes differ only in axes of length 1, the axes that rearrange one into the other.
std::optional<AxisList> same_but_for_units(const Shape& from, const Shape& to);

}  // namespace telemat
