#include "server/plan/nodes.h"

#include <limits>

#include "core/shape.h"
#include "server/plan/generators.h"
#include "server/plan/operations.h"
#include "server/plan/reshaping.h"

namespace telemat {
namespace {

Scalar empty_value(ReduceOp op) {
  if (op == ReduceOp::kMean || op == ReduceOp::kVar || op == ReduceOp::kStd) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return op == ReduceOp::kProd || op == ReduceOp::kAll;
}

RangeCheck index_check(const std::string& name, int given_axis, const TensorType& table) {
  const std::size_t axis = *resolve_axis(given_axis, table);
  const std::int64_t length = table.shape[axis];
  return {-length, static_cast<std::uint64_t>(2 * length), reason::kIndexOutOfRange,
          name + ": index ",
          absl::StrCat(" is out of range for axis ", axis, " of ", to_string(table),
                       "; it must be from ", -length, " to ", length - 1)};
}

/// What the elements of the second operand must be, if anything.
std::optional<RangeCheck> range_check(const Operation& operation, const TensorType& first,
                                      const ValueType& second, const TensorType& result) {
  if (const auto* take = std::get_if<Take>(&operation)) {
    return index_check(operation_name(operation), take->axis, first);
  }
  if (const auto* take = std::get_if<TakeAlongAxis>(&operation)) {
    return index_check(operation_name(operation), take->axis, first);
  }
  if (const auto* sum = std::get_if<SegmentSum>(&operation)) {
    return RangeCheck{0, static_cast<std::uint64_t>(sum->segments), reason::kIndexOutOfRange,
                      "segment_sum: label ",
                      absl::StrCat(" is out of range; it must be from 0 to ", sum->segments - 1)};
  }
  if (operation == Operation(ElementwiseOp::kPower) && !is_float(result.dtype) && !second.scalar &&
      second.tensor.dtype >= DType::kInt8 && result.elements() > 0) {
    return RangeCheck{0, std::uint64_t{1} << 63, reason::kBadValue,
                      "power: an integer cannot be raised to the negative power ",
                      "; convert it to a float with astype"};
  }
  return std::nullopt;
}

}  // namespace

Formula NodePlanner::run(const Operation& operation, const GraphValue& value,
                         const TensorType& type) {
  value_ = &value;
  type_ = type;
  check(operation);
  const bool stored =
      std::holds_alternative<Reduction>(operation) || std::holds_alternative<Take>(operation) ||
      std::holds_alternative<TakeAlongAxis>(operation) ||
      std::holds_alternative<Concatenate>(operation) || std::holds_alternative<TopK>(operation) ||
      std::holds_alternative<SegmentSum>(operation);
  // Before it is planned, since the work of cutting it into pieces grows with its size.
  if (type.elements() == 0 || (stored && !plan_.admits(type))) {
    return Formula::of(Spread::placeholder(plan_, type));
  }
  return std::visit([&](const auto& how) { return plan(how); }, operation);
}

void NodePlanner::check(const Operation& operation) {
  if (value_->operands.size() != 2 || type_of(1).elements() == 0) return;
  if (auto range = range_check(operation, type_of(0), values_.type(number(1)), type_)) {
    if (!checked_.emplace(number(1), range->lowest, range->count).second) return;
    plan_check(plan_, tensor(1), *std::move(range));
  }
}

Formula NodePlanner::plan(ElementwiseOp op) { return values_.apply(op, value_->operands, type_); }

Formula NodePlanner::plan(const MatMulOptions& options) {
  if (type_of(0).elements() == 0) return full(false, type_);
  const Spread a = tensor(0);
  return pending_product(options, a, tensor(1), type_);
}

Formula NodePlanner::plan(const Reduction& reduction) {
  if (type_of(0).elements() == 0) return full(empty_value(reduction.op), type_);
  return Formula::of(plan_reduction(plan_, reduction, values_.formula(number(0)), type_));
}

Formula NodePlanner::plan(const Transpose& transpose) {
  const Axes order = *permutation(transpose, type_of(0));
  return rearranged(values_.formula(number(0)), {order.begin(), order.end()});
}

Formula NodePlanner::plan(const Cast& how) {
  return cast(values_.operand(number(0), type_of(0).dtype, 0), how.dtype);
}

Formula NodePlanner::plan(const Reshape& /*how*/) {
  if (const std::optional<AxisList> axes = same_but_for_units(type_of(0).shape, type_.shape)) {
    return rearranged(values_.formula(number(0)), *axes);
  }
  const Spread input = tensor(0);
  if (!plan_.status().ok()) return Formula::of(Spread::placeholder(plan_, type_));
  return Formula::of(reshaped(plan_, input, type_.shape));
}

Formula NodePlanner::plan(const Slice& slice) {
  std::vector<Stride> picks;
  AxisList reversed;
  for (std::size_t axis = 0; axis < slice.ranges.size(); ++axis) {
    Stride& pick = picks.emplace_back(resolve_range(slice.ranges[axis], type_of(0).shape[axis]));
    if (pick.step > 0) continue;
    pick = {pick.first + (pick.count - 1) * pick.step, pick.count, -pick.step};
    reversed.push_back(axis);
  }
  // A smaller product is stored, since other slices of it would repeat its work.
  const auto is_large = [&](const PendingProduct& product) {
    return product.result.size_bytes() > plan_.setting().tile_bytes();
  };
  Formula result = sliced(with_products_stored(plan_, values_.formula(number(0)), is_large), picks);
  // No view runs backwards.
  for (const std::size_t axis : reversed) {
    if (!plan_.admits(type_)) break;
    const std::int64_t count = type_.shape[axis];
    const Spread table = store(plan_, std::move(result));
    const Spread indices =
        store(plan_, arange({count - 1, std::int64_t{-1}, count}, DType::kInt64));
    result = Formula::of(plan_take(plan_, table, indices, axis, type_));
  }
  return result;
}

Formula NodePlanner::plan(const Broadcast& /*how*/) {
  return broadcast(values_.operand(number(0), type_.dtype, type_.elements()), type_.shape);
}

Formula NodePlanner::plan(const Concatenate& how) {
  std::vector<Formula> operands;
  for (std::size_t i = 0; i < value_->operands.size(); ++i) {
    if (type_of(i).elements() > 0) operands.push_back(values_.operand(number(i), type_.dtype, 0));
  }
  if (operands.size() == 1) return operands[0];
  return Formula::of(plan_concatenate(plan_, std::move(operands), *resolve_axis(how.axis, type_),
                                      type_, value_->output));
}

Formula NodePlanner::plan(const Take& take) {
  const Spread table = tensor(0);
  return Formula::of(
      plan_take(plan_, table, tensor(1), *resolve_axis(take.axis, table.type), type_));
}

Formula NodePlanner::plan(const TakeAlongAxis& take) {
  const Spread table = tensor(0);
  return Formula::of(
      plan_take_along_axis(plan_, table, tensor(1), *resolve_axis(take.axis, table.type), type_));
}

Formula NodePlanner::plan(const Full& /*how*/) { return plan(Broadcast{}); }

Formula NodePlanner::plan(const Eye& how) { return eye(how); }

Formula NodePlanner::plan(const Arange& /*how*/) {
  const std::array numbers{values_.type(number(0)), values_.type(number(1)),
                           values_.type(number(2))};
  return arange(*progression_of(numbers), type_.dtype);
}

Formula NodePlanner::plan(const Random& how) { return random(how); }

Formula NodePlanner::plan(const TopK& top) {
  const std::pair key{TopK{top.k, top.options}, number(0)};
  if (!rankings_.contains(key)) rankings_[key] = plan_topk(plan_, top, values_.formula(number(0)));
  return Formula::of(rankings_[key].at(top.indices ? 1 : 0));
}

Formula NodePlanner::plan(const SegmentSum& /*how*/) {
  if (type_of(0).elements() == 0) return full(false, type_);
  const Spread rows = tensor(0);
  if (!plan_.status().ok()) return Formula::of(Spread::placeholder(plan_, type_));
  return Formula::of(plan_segment_sum(plan_, rows, tensor(1), type_));
}

}  // namespace telemat
