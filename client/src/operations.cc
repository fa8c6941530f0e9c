#include "telemat/operations.h"

#include "client/src/raise.h"
#include "client/src/record.h"
#include "core/shape.h"

namespace telemat {

using detail::raise_if_error;
using detail::record;

Tensor add(Operand a, Operand b) { return record(ElementwiseOp::kAdd, std::move(a), std::move(b)); }

Tensor subtract(Operand a, Operand b) {
  return record(ElementwiseOp::kSubtract, std::move(a), std::move(b));
}

Tensor multiply(Operand a, Operand b) {
  return record(ElementwiseOp::kMultiply, std::move(a), std::move(b));
}

Tensor divide(Operand a, Operand b) {
  return record(ElementwiseOp::kDivide, std::move(a), std::move(b));
}

Tensor power(Operand base, Operand exponent) {
  return record(ElementwiseOp::kPower, std::move(base), std::move(exponent));
}

Tensor maximum(Operand a, Operand b) {
  return record(ElementwiseOp::kMaximum, std::move(a), std::move(b));
}

Tensor minimum(Operand a, Operand b) {
  return record(ElementwiseOp::kMinimum, std::move(a), std::move(b));
}

Tensor equal(Operand a, Operand b) {
  return record(ElementwiseOp::kEqual, std::move(a), std::move(b));
}

Tensor not_equal(Operand a, Operand b) {
  return record(ElementwiseOp::kNotEqual, std::move(a), std::move(b));
}

Tensor less(Operand a, Operand b) {
  return record(ElementwiseOp::kLess, std::move(a), std::move(b));
}

Tensor less_equal(Operand a, Operand b) {
  return record(ElementwiseOp::kLessEqual, std::move(a), std::move(b));
}

Tensor greater(Operand a, Operand b) {
  return record(ElementwiseOp::kGreater, std::move(a), std::move(b));
}

Tensor greater_equal(Operand a, Operand b) {
  return record(ElementwiseOp::kGreaterEqual, std::move(a), std::move(b));
}

Tensor logical_and(Operand a, Operand b) {
  return record(ElementwiseOp::kLogicalAnd, std::move(a), std::move(b));
}

Tensor logical_or(Operand a, Operand b) {
  return record(ElementwiseOp::kLogicalOr, std::move(a), std::move(b));
}

Tensor where(Operand condition, Operand a, Operand b) {
  return record(ElementwiseOp::kWhere, std::move(condition), std::move(a), std::move(b));
}

Tensor logical_not(Tensor a) { return record(ElementwiseOp::kLogicalNot, std::move(a)); }
Tensor negative(Tensor a) { return record(ElementwiseOp::kNegative, std::move(a)); }
Tensor abs(Tensor a) { return record(ElementwiseOp::kAbs, std::move(a)); }
Tensor sqrt(Tensor a) { return record(ElementwiseOp::kSqrt, std::move(a)); }
Tensor exp(Tensor a) { return record(ElementwiseOp::kExp, std::move(a)); }
Tensor log(Tensor a) { return record(ElementwiseOp::kLog, std::move(a)); }
Tensor tanh(Tensor a) { return record(ElementwiseOp::kTanh, std::move(a)); }
Tensor isnan(Tensor a) { return record(ElementwiseOp::kIsNan, std::move(a)); }

Tensor astype(Tensor a, DType dtype) { return record(Cast{dtype}, std::move(a)); }

Tensor transpose(Tensor a, const Axes& axes) { return record(Transpose{axes}, std::move(a)); }

Tensor reshape(Tensor a, Shape shape) { return record(Reshape{std::move(shape)}, std::move(a)); }

Tensor slice(Tensor a, std::vector<Range> ranges) {
  return record(Slice{std::move(ranges)}, std::move(a));
}

Tensor broadcast_to(Tensor a, Shape shape) {
  return record(Broadcast{std::move(shape)}, std::move(a));
}

Tensor expand_dims(Tensor a, int axis) {
  Shape shape = a.shape();
  const std::int64_t rank = std::ssize(shape) + 1;
  if (axis < -rank || axis >= rank) {
    raise_if_error(error(reason::kBadAxis, "expand_dims: a new axis of ", to_string(a.type()),
                         " must be from ", -rank, " to ", rank - 1, ", and not ", axis));
  }
  shape.insert(shape.begin() + (axis < 0 ? axis + rank : axis), 1);
  return reshape(std::move(a), std::move(shape));
}

Tensor squeeze(Tensor a, int axis) {
  const StatusOr<std::size_t> at = resolve_axis(axis, a.type());
  if (!at.ok()) raise_if_error(in_context("squeeze", at.status()));
  Shape shape = a.shape();
  if (shape[*at] != 1) {
    raise_if_error(error(reason::kShapeMismatch, "squeeze: axis ", axis, " of ",
                         to_string(a.type()), " does not have length 1"));
  }
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(*at));
  return reshape(std::move(a), std::move(shape));
}

Tensor concatenate(std::vector<Tensor> tensors, int axis) {
  std::vector<Operand> operands;
  operands.reserve(tensors.size());
  for (Tensor& tensor : tensors) operands.emplace_back(std::move(tensor));
  return detail::record_all(Concatenate{axis}, operands);
}

Tensor take(Tensor a, Tensor indices, int axis) {
  return record(Take{axis}, std::move(a), std::move(indices));
}

Tensor take(Tensor a, Tensor indices) {
  const std::int64_t elements = a.type().elements();
  return take(reshape(std::move(a), {elements}), std::move(indices), 0);
}

Tensor take_along_axis(Tensor a, Tensor indices, int axis) {
  return record(TakeAlongAxis{axis}, std::move(a), std::move(indices));
}

Tensor matmul(Tensor a, Tensor b, const MatMulOptions& options) {
  return record(options, std::move(a), std::move(b));
}

Tensor reduce(ReduceOp op, Tensor a, const ReduceOptions& options) {
  return record(Reduction{op, options}, std::move(a));
}

TopKResult topk(Tensor a, std::int64_t k, const TopKOptions& options) {
  return detail::record_topk({k, options}, std::move(a));
}

Tensor segment_sum(Tensor rows, Tensor labels, std::int64_t segments) {
  return record(SegmentSum{segments}, std::move(rows), std::move(labels));
}

}  // namespace telemat
