#include "server/plan/spread.h"

#include <algorithm>
#include <utility>

#include "core/shape.h"

namespace telemat {

Split Split::none(const Shape& shape, std::size_t device) {
  return {0, {{device, {0, shape.empty() ? 1 : shape[0]}}}};
}

Split Split::even(const Shape& shape, std::size_t axis, const std::vector<std::size_t>& devices) {
  Split split{axis, {}};
  for (const Tile& range : share_out(shape[axis], devices.size())) {
    split.parts.push_back({devices[split.parts.size()], range});
  }
  return split;
}

std::vector<std::size_t> Split::devices() const {
  std::vector<std::size_t> result(parts.size());
  std::ranges::transform(parts, result.begin(), &Part::device);
  return result;
}

Box Split::box(const Shape& shape, std::size_t part) const {
  Box result = whole(shape);
  if (is_cut()) result[axis] = parts[part].range;
  return result;
}

std::vector<Box> Split::panels(PlanBuilder& plan, const Shape& shape, std::size_t part,
                               std::size_t each_bytes) const {
  const std::size_t most_bytes = plan.setting().panel_bytes();
  std::vector<Box> boxes{box(shape, part)};
  std::size_t index_bytes = each_bytes * element_count(shape);
  for (const std::size_t along : with_outermost(all_axes(shape.size()), axis)) {
    index_bytes /= shape[along];
    for (const Box& larger : std::exchange(boxes, {})) {
      for (const Tile& range : plan.panels(larger[along], index_bytes, most_bytes)) {
        boxes.emplace_back(larger)[along] = range;
      }
    }
    if (index_bytes <= most_bytes) break;
  }
  return boxes;
}

Spread Spread::of_rows(const PlanBuilder& plan, const TensorType& type, std::vector<View> views) {
  Split split;
  std::int64_t first = 0;
  for (const View& view : views) {
    split.parts.push_back({plan.device_of(view), {first, row_count(view.type)}});
    first += row_count(view.type);
  }
  return {type, std::move(split), std::move(views)};
}

Spread Spread::allocate(PlanBuilder& plan, const TensorType& type, const Split& split,
                        const AxisList& order, std::int64_t words) {
  Spread tensor{type, split, {}};
  for (std::size_t part = 0; part < split.parts.size(); ++part) {
    const TensorType own{type.dtype, shape_of(tensor.box(part))};
    View& view = tensor.views.emplace_back(
        plan.allocate(split.parts[part].device, {type.dtype, {own.elements(), words}}));
    view = {view.buffer, own, strides_in(own.shape, order)};
    for (std::int64_t& stride : view.strides) stride *= words;
  }
  return tensor;
}

Spread Spread::placeholder(PlanBuilder& plan, const TensorType& type) {
  return of_rows(plan, type, {plan.allocate(plan.setting().home, type)});
}

Spread rearranged(Spread tensor, const AxisList& axes) {
  const auto pick = [&](Shape& values) {
    Shape picked;
    for (const std::size_t axis : axes) picked.push_back(axis == kNewAxis ? 1 : values[axis]);
    values = std::move(picked);
  };
  pick(tensor.type.shape);
  for (View& view : tensor.views) {
    pick(view.type.shape);
    pick(view.strides);
  }
  if (tensor.split.is_cut()) {
    tensor.split.axis = std::ranges::find(axes, tensor.split.axis) - axes.begin();
  } else {
    tensor.split = Split::none(tensor.type.shape, tensor.split.parts[0].device);
  }
  return tensor;
}

std::size_t first_long_axis(const Shape& shape) {
  const auto found = std::ranges::find_if(shape, [](std::int64_t length) { return length > 1; });
  return found == shape.end() ? 0 : found - shape.begin();
}

std::size_t outermost_long_axis(const View& view, const Shape& shape) {
  const AxisList order = memory_order(view);
  return order[first_long_axis(permuted(shape, order))];
}

void interleave(PlanBuilder& plan, const std::vector<Work>& shares) {
  std::vector<Work::Rest> begun;
  for (std::size_t round = 0; round == 0 || !begun.empty(); ++round) {
    std::vector<Work::Rest> next;
    for (const Work& work : shares) {
      if (round < work.rounds) next.push_back(work.begin(round));
    }
    for (const Work::Rest& rest : begun) rest();
    begun = std::move(next);
    if (!plan.status().ok()) return;
  }
}

}  // namespace telemat
