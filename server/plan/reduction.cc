#include <limits>

#include "core/inference.h"
#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/partials.h"

namespace telemat {
namespace {

Scalar empty_value(ReduceOp op) {
  if (op == ReduceOp::kMean || op == ReduceOp::kVar || op == ReduceOp::kStd) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return op == ReduceOp::kProd || op == ReduceOp::kAll;
}

/// An unsharded input in parts that are assigned to `devices`, though they are not yet there. They
/// are small enough to be taken one at a time.
Spread dealt_out(const Spread& input, const std::vector<std::size_t>& devices) {
  constexpr std::size_t kFewestParts = 8;
  std::vector<std::size_t> turns;
  while (turns.size() < kFewestParts) turns.insert(turns.end(), devices.begin(), devices.end());
  const Shape& shape = input.type.shape;
  Spread dealt{
      input.type, Split::even(shape, outermost_long_axis(input.views[0], shape), turns), {}};
  for (std::size_t part = 0; part < dealt.split.parts.size(); ++part) {
    dealt.views.push_back(slice(input.views[0], dealt.box(part)));
  }
  return dealt;
}

/// An unsharded input is reduced where it is, unless that has no room. Here and below, `result`
/// keeps every axis.
Spread settled(PlanBuilder& plan, const Spread& input, const TensorType& result) {
  const PlanSetting& setting = plan.setting();
  const Shape& shape = input.type.shape;
  if (input.split.is_cut()) return input;
  if (setting.spreads() && input.type.elements() > 1 &&
      setting.fills_a_device(input.type.size_bytes() + result.size_bytes())) {
    return dealt_out(input, setting.spread_over);
  }
  if (!setting.crowded && !plan.held_on(input.views[0], setting.home)) return input;
  return Spread::of_rows(plan, input.type,
                         {fetch(plan, input, whole(shape), setting.home, Strides::kRepeatable)});
}

/// Each part gives whole outputs, where it lies.
Spread reduce_each_part(PlanBuilder& plan, const Reduction& reduction, Spread input,
                        const std::vector<bool>& reduced, const TensorType& result) {
  if (!input.split.is_cut())
    input.split = Split::none(result.shape, plan.device_of(input.views[0]));
  Spread out = Spread::allocate(plan, result, input.split, all_axes(reduced.size()));
  for (std::size_t part = 0; part < out.views.size(); ++part) {
    const View view = fetch_part(plan, input, part, input.split.parts[part].device);
    lower_reduction(plan, reduction, view, reduced, out.views[part]);
  }
  return out;
}

/// The axis that is cut is reduced, so each part gives a state for every output.
Spread reduce_across_parts(PlanBuilder& plan, const Reduction& reduction, const Spread& input,
                           const std::vector<bool>& reduced, const TensorType& result) {
  const Shape& shape = input.type.shape;
  const Split& split = input.split;
  std::int64_t inner = 1;
  for (std::size_t axis = split.axis + 1; axis < shape.size(); ++axis) {
    if (reduced[axis]) inner *= shape[axis];
  }
  const std::int64_t length = input.type.elements() / result.elements();
  const CombineKernel combine{
      reduction.op, input.type.dtype,
      static_cast<double>(std::max<std::int64_t>(length - reduction.options.ddof, 0))};

  Partials partials{result, split.devices(), DType::kInt64, state_words(reduction.op)};
  partials.compute = [&](std::size_t part, const Box& box, const View& out) {
    const auto reduce = [&, part, box, out] {
      const auto [device, range] = split.parts[part];
      View view = fetch_part(plan, input, part, device);
      for (std::size_t axis = 0; axis < box.size(); ++axis) {
        if (!reduced[axis]) view = slice(std::move(view), axis, box[axis]);
      }
      const ReducePart place{range.first * inner, range.length * inner, shape[split.axis] * inner};
      lower_reduction(plan, reduction, view, reduced, out, place);
    };
    return Work{1, [reduce](std::size_t) { return reduce; }};
  };
  partials.merge = [&](const View& rows, const View& out) {
    lower_combine(plan, combine, rows, out);
  };
  return merge_partials(plan, partials);
}

}  // namespace

Spread plan_reduction(PlanBuilder& plan, const Reduction& reduction, const Spread& input,
                      const TensorType& type) {
  if (input.type.elements() == 0) return plan_fill(plan, empty_value(reduction.op), type);
  const std::vector<bool> reduced = *reduced_axes(reduction.options, input.type);
  TensorType result{type.dtype, input.type.shape};
  AxisList shown;
  for (std::size_t axis = 0; axis < reduced.size(); ++axis) {
    if (reduced[axis]) result.shape[axis] = 1;
    if (!reduced[axis] || reduction.options.keepdims) shown.push_back(axis);
  }
  const Spread placed = settled(plan, input, result);
  const bool across = placed.split.is_cut() && reduced[placed.split.axis];
  return rearranged(across ? reduce_across_parts(plan, reduction, placed, reduced, result)
                           : reduce_each_part(plan, reduction, placed, reduced, result),
                    shown);
}

}  // namespace telemat
