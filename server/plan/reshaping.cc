#include "server/plan/reshaping.h"

#include "core/shape.h"
#include "server/plan/lowering.h"
#include "server/plan/movement.h"

namespace telemat {
namespace {

/// The elements in one index of `axis`.
std::int64_t inner_count(const Shape& shape, std::size_t axis) {
  return dense_strides(shape)[axis];
}

/// Works from the last axis back. Each new axis is taken out of a run of old ones that are evenly
/// spaced in memory.
std::optional<Shape> strides_for(const View& view, const Shape& shape) {
  Shape strides(shape.size(), 1);
  std::size_t old = view.strides.size();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      const std::int64_t length = view.type.shape[--old];
      if (length == 1) continue;
      if (left == 1) stride = view.strides[old];
      if (view.strides[old] != stride * left) return std::nullopt;
      left *= length;
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

View reshaped(PlanBuilder& plan, View view, const Shape& shape) {
  std::optional<Shape> strides = strides_for(view, shape);
  if (!strides) view = dense_copy(plan, view, view.type.dtype);
  view.strides = strides.value_or(dense_strides(shape));
  view.type.shape = shape;
  return view;
}

/// The same parts along an axis of `shape`, if it has one that they divide.
std::optional<Split> same_parts(const Spread& tensor, const Shape& shape) {
  const std::int64_t from = inner_count(tensor.type.shape, tensor.split.axis);
  const std::int64_t span = from * tensor.type.shape[tensor.split.axis];
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t to = inner_count(shape, axis);
    if (shape[axis] == 1 || to * shape[axis] != span) continue;
    Split split{axis, tensor.split.parts};
    for (Part& part : split.parts) {
      if (part.range.length * from % to != 0) return std::nullopt;
      part.range = {part.range.first * from / to, part.range.length * from / to};
    }
    return split;
  }
  return std::nullopt;
}

}  // namespace

Spread sliced(const Spread& tensor, std::size_t axis, const Stride& pick) {
  Spread result{tensor.type, {tensor.split.axis, {}}, {}};
  result.type.shape[axis] = pick.count;
  const auto picked_before = [&](std::int64_t index) {
    return index <= pick.first ? 0 : std::min(ceil_div(index - pick.first, pick.step), pick.count);
  };
  for (std::size_t part = 0; part < tensor.views.size(); ++part) {
    const Tile held = tensor.box(part)[axis];
    const std::int64_t first = picked_before(held.first);
    const Tile kept{first, picked_before(held.end()) - first};
    if (kept.length == 0) continue;
    View& view = result.views.emplace_back(slice(
        tensor.views[part], axis, {pick.first + first * pick.step - held.first, kept.length}));
    view.strides[axis] *= pick.step;
    Part& place = result.split.parts.emplace_back(tensor.split.parts[part]);
    if (axis == tensor.split.axis) place.range = kept;
  }
  if (!result.split.is_cut()) {
    result.split = Split::none(result.type.shape, result.split.parts[0].device);
  }
  return result;
}

Spread reshaped(PlanBuilder& plan, const Spread& tensor, const Shape& shape) {
  const TensorType type{tensor.type.dtype, shape};
  if (!tensor.split.is_cut()) {
    return Spread::of_rows(plan, type, {reshaped(plan, tensor.views[0], shape)});
  }
  if (const std::optional<Split> split = same_parts(tensor, shape)) {
    Spread result{type, *split, {}};
    for (std::size_t part = 0; part < tensor.views.size(); ++part) {
      result.views.push_back(reshaped(plan, tensor.views[part], shape_of(result.box(part))));
    }
    return result;
  }
  const std::vector<std::size_t> devices = tensor.split.devices();
  if (const std::size_t rows = first_long_axis(tensor.type.shape); tensor.split.axis != rows) {
    return reshaped(plan, resplit(plan, tensor, Split::even(tensor.type.shape, rows, devices)),
                    shape);
  }
  // As one long vector, its cuts can move to where the new rows end.
  Split runs = Split::even(shape, first_long_axis(shape), devices);
  const std::int64_t row = inner_count(shape, std::exchange(runs.axis, 0));
  for (Part& part : runs.parts) part.range = {part.range.first * row, part.range.length * row};
  return reshaped(plan, resplit(plan, reshaped(plan, tensor, {type.elements()}), runs), shape);
}

Spread reinterpreted(Spread tensor, DType dtype) {
  tensor.type.dtype = dtype;
  for (View& view : tensor.views) view.type.dtype = dtype;
  return tensor;
}

std::optional<AxisList> same_but_for_units(const Shape& from, const Shape& to) {
  AxisList axes(to.size(), kNewAxis);
  std::size_t old = 0;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (from[old] == 1) ++old;
    if (from[old] != to[axis]) return std::nullopt;
    axes[axis] = old++;
  }
  return axes;
}

}  // namespace telemat
