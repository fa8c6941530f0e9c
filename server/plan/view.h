// Tensors seen through strides in the buffers of a plan.
#pragma once

#include <vector>

#include "server/plan/plan.h"
#include "server/plan/tiler.h"

namespace telemat {

/// No two of its elements share a place. The strides and the offset count elements.
struct View {
  BufferId buffer = 0;
  TensorType type;
  Shape strides;
  std::int64_t offset = 0;
  bool operator==(const View&) const = default;
};

/// A range along each axis.
using Box = std::vector<Tile>;

using AxisList = std::vector<std::size_t>;

Box whole(const Shape& shape);
Shape shape_of(const Box& box);
/// `box` as counted from the corner of `outer`, over as many axes as `outer` has.
Box within(const Box& box, const Box& outer);

View slice(View view, const Box& box);
View slice(View view, std::size_t axis, Tile range);

/// The `order[i]`th of `values` becomes the ith.
Shape permuted(const Shape& values, const AxisList& order);

/// Axes 0 to `rank`, in order.
AxisList all_axes(std::size_t rank);
/// The view's axes, from the outermost in memory to the innermost.
AxisList memory_order(const View& view);
AxisList with_outermost(AxisList order, std::size_t axis);
/// The strides that leave no gaps, with the axes in this order in memory.
Shape strides_in(const Shape& shape, const AxisList& order);

/// Whether it has these strides along every axis that is longer than 1.
bool has_strides(const View& view, const Shape& strides);
/// Row-major, with no gaps.
bool is_dense(const View& view);
/// In any order of its axes, with no gaps.
bool is_contiguous(const View& view);

/// From the first byte of a view to its last.
Region region_of(const View& view);

}  // namespace telemat
