#include "core/shape.h"
#include "server/plan/fold.h"
#include "server/plan/operations.h"
#include "server/plan/reshaping.h"

namespace telemat {
namespace {

ReducePart part_of(const Box& box, const Shape& shape, const std::vector<bool>& reduced) {
  ReducePart part;
  Shape all;
  Shape firsts;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!reduced[axis]) continue;
    all.push_back(shape[axis]);
    firsts.push_back(box[axis].first);
    part.lengths.push_back(box[axis].length);
  }
  part.strides = dense_strides(all);
  for (std::size_t i = 0; i < all.size(); ++i) part.offset += firsts[i] * part.strides[i];
  return part;
}

}  // namespace

Spread plan_reduction(PlanBuilder& plan, const Reduction& reduction, const Formula& input,
                      const TensorType& type) {
  Fold fold{*reduced_axes(reduction.options, input.type),
            {type.dtype, input.type.shape},
            state_words(reduction.op)};
  AxisList shown;
  for (std::size_t axis = 0; axis < fold.reduced.size(); ++axis) {
    if (fold.reduced[axis]) fold.result.shape[axis] = 1;
    if (!fold.reduced[axis] || reduction.options.keepdims) shown.push_back(axis);
  }
  fold.launch = [&](const LocalFormula& tile, const Box& box, const View& out, bool finish) {
    return reduction_launch(
        reduction, tile, fold.reduced, out,
        finish ? std::nullopt : std::optional(part_of(box, input.type.shape, fold.reduced)));
  };
  const std::int64_t length = input.type.elements() / type.elements();
  const auto divisor =
      static_cast<double>(std::max<std::int64_t>(length - reduction.options.ddof, 0));
  fold.merge = [&](const View& rows, const View& out, bool finish) {
    lower_merge(plan, CombineKernel{reduction.op, input.type.dtype, divisor, finish}, rows,
                fold.state_words, out, finish ? 1 : fold.state_words);
  };
  return rearranged(plan_fold(plan, input, fold), shown);
}

std::array<Spread, 2> plan_topk(PlanBuilder& plan, const TopK& top, const Formula& input) {
  const std::size_t axis = *resolve_axis(top.options.axis, input.type);
  const Ranking ranking{top.k, top.options.smallest};
  Fold fold{std::vector<bool>(input.type.shape.size()),
            {DType::kInt64, input.type.shape},
            ranking.words(),
            ranking.words()};
  fold.reduced[axis] = true;
  fold.result.shape[axis] = 1;
  fold.launch = [&](const LocalFormula& tile, const Box& box, const View& out, bool) {
    return top_launch(ranking, tile, fold.reduced, box[axis].first, out);
  };
  fold.merge = [&](const View& rows, const View& out, bool) {
    lower_merge(plan, MergeTopKernel{input.type.dtype, ranking}, rows, ranking.words(), out,
                ranking.words());
  };

  // Both results are views of the states.
  Spread states = plan_fold(plan, input, fold);
  states.type.shape[axis] = top.k;
  if (!states.split.is_cut()) {
    states.split = Split::none(states.type.shape, states.split.parts[0].device);
  }
  for (View& view : states.views) {
    view.type.shape[axis] = top.k;
    view.strides[axis] = 2;
  }
  Spread values = reinterpreted(states, input.type.dtype);
  const auto scale = static_cast<std::int64_t>(sizeof(std::int64_t) / size_of(input.type.dtype));
  for (View& view : values.views) {
    for (std::int64_t& stride : view.strides) stride *= scale;
  }
  for (View& view : states.views) ++view.offset;
  return {std::move(values), std::move(states)};
}

void plan_check(PlanBuilder& plan, const Spread& integers, RangeCheck check) {
  const std::array operands{cast(Formula::of(integers), DType::kInt64),
                            Formula::constant(check.shift(), DType::kInt64)};
  const Formula shifted = applied(ElementwiseOp::kAdd, operands, operands[0].type);
  plan.check(plan_reduction(plan, {ReduceOp::kMax}, shifted, {DType::kInt64, {}}).views[0],
             std::move(check));
}

}  // namespace telemat
