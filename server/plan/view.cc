#include "server/plan/view.h"

#include <algorithm>
#include <numeric>

#include "core/shape.h"
#include "server/plan/estimate.h"

namespace telemat {

Box whole(const Shape& shape) {
  Box box;
  for (const std::int64_t length : shape) box.push_back({0, length});
  return box;
}

Shape shape_of(const Box& box) {
  Shape shape;
  for (const Tile& range : box) shape.push_back(range.length);
  return shape;
}

Box within(const Box& box, const Box& outer) {
  Box inner;
  for (std::size_t axis = 0; axis < outer.size(); ++axis) {
    inner.push_back({box[axis].first - outer[axis].first, box[axis].length});
  }
  return inner;
}

View slice(View view, const Box& box) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    view = slice(std::move(view), axis, box[axis]);
  }
  return view;
}

View slice(View view, std::size_t axis, Tile range) {
  view.offset += range.first * view.strides[axis];
  view.type.shape[axis] = range.length;
  return view;
}

Shape permuted(const Shape& values, const AxisList& order) {
  Shape result;
  for (const std::size_t axis : order) result.push_back(values[axis]);
  return result;
}

AxisList all_axes(std::size_t rank) {
  AxisList axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

AxisList memory_order(const View& view) {
  AxisList order = all_axes(view.strides.size());
  std::ranges::sort(order, {},
                    [&](std::size_t axis) { return std::pair{-view.strides[axis], axis}; });
  return order;
}

AxisList with_outermost(AxisList order, std::size_t axis) {
  if (const auto at = std::ranges::find(order, axis); at != order.end()) {
    std::rotate(order.begin(), at, at + 1);
  }
  return order;
}

Shape strides_in(const Shape& shape, const AxisList& order) {
  const Shape dense = dense_strides(permuted(shape, order));
  Shape strides(shape.size());
  for (std::size_t i = 0; i < order.size(); ++i) strides[order[i]] = dense[i];
  return strides;
}

bool has_strides(const View& view, const Shape& strides) {
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (view.type.shape[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

bool is_dense(const View& view) { return has_strides(view, dense_strides(view.type.shape)); }

bool is_contiguous(const View& view) {
  return has_strides(view, strides_in(view.type.shape, memory_order(view)));
}

Region region_of(const View& view) {
  if (view.type.elements() == 0) return {view.buffer};
  return {view.buffer, footprint({view.type.dtype, view.offset, view.strides}, view.type.shape)};
}

}  // namespace telemat
