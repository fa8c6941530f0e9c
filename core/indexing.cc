#include "core/indexing.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "core/shape.h"
#include "core/signature.h"

namespace telemat {
namespace {

using Operands = std::span<const ValueType>;

Status check_integers(const char* what, const TensorType& type) {
  if (!is_float(type.dtype) && type.dtype != DType::kBool) return OkStatus();
  return error(reason::kBadDType, "the ", what, " must be integers, and they are ",
               to_string(type));
}

Status check_something_to_take(const TensorType& from, std::size_t axis,
                               const TensorType& indices) {
  RETURN_IF_ERROR(check_integers("indices", indices));
  if (from.shape[axis] > 0 || indices.elements() == 0) return OkStatus();
  return error(reason::kIndexOutOfRange, "axis ", axis, " of ", to_string(from),
               " is empty, so no index is in range");
}

}  // namespace

Stride resolve_range(const Range& range, std::int64_t length) {
  const bool back = range.step < 0;
  const std::int64_t lowest = back ? -1 : 0;
  const std::int64_t highest = length + lowest;
  const auto end = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + length : *given, lowest, highest) : otherwise;
  };
  const std::int64_t first = end(range.start, back ? highest : lowest);
  const std::int64_t stop = end(range.stop, back ? lowest : highest);
  if (back ? stop >= first : stop <= first) return {};
  const std::int64_t count = (stop - first + (back ? 1 : -1)) / range.step + 1;
  return {first, count, count > 1 ? range.step : 1};
}

StatusOr<TensorType> result_of(const Reshape& reshape, Operands operands) {
  const TensorType& input = operands[0].tensor;
  TensorType result{input.dtype, reshape.shape};
  const auto open = std::ranges::find(result.shape, -1);
  if (open != result.shape.end()) *open = 1;
  if (std::ranges::count(result.shape, -1) > 0) {
    return error(reason::kBadShape, "only one length may be -1");
  }
  RETURN_IF_ERROR(check_type(result));
  const std::int64_t given = result.elements();
  if (open != result.shape.end() && given > 0) *open = input.elements() / given;
  if (result.elements() == input.elements() && (open == result.shape.end() || given > 0)) {
    return result;
  }
  return error(reason::kShapeMismatch, "the ", input.elements(), " elements of ", to_string(input),
               " do not make the shape [", absl::StrJoin(reshape.shape, ", "), "]");
}

StatusOr<TensorType> result_of(const Slice& slice, Operands operands) {
  TensorType result = operands[0].tensor;
  if (slice.ranges.size() > result.shape.size()) {
    return error(reason::kBadAxis, "there are ", slice.ranges.size(), " ranges, and ",
                 to_string(result), " has only ", result.shape.size(), " axes");
  }
  for (std::size_t axis = 0; axis < slice.ranges.size(); ++axis) {
    if (slice.ranges[axis].step == 0) return error(reason::kBadValue, "a step cannot be 0");
    result.shape[axis] = resolve_range(slice.ranges[axis], result.shape[axis]).count;
  }
  return result;
}

StatusOr<TensorType> result_of(const Broadcast& how, Operands operands) {
  const TensorType& input = operands[0].tensor;
  TensorType result{input.dtype, how.shape};
  RETURN_IF_ERROR(check_type(result));
  if (broadcast(input.shape, result.shape) == result.shape) return result;
  return error(reason::kShapeMismatch, to_string(input), " does not broadcast to ",
               to_string(result), ": from the last axis back, its lengths must be the same or 1");
}

StatusOr<TensorType> result_of(const Concatenate& how, Operands operands) {
  const TensorType& first = operands[0].tensor;
  ASSIGN_OR_RETURN(const std::size_t axis, resolve_axis(how.axis, first));
  TensorType result{common_dtype(operands), first.shape};
  for (const ValueType& operand : operands.subspan(1)) {
    Shape others = operand.tensor.shape;
    if (others.size() == first.shape.size()) others[axis] = first.shape[axis];
    if (others != first.shape) {
      return error(reason::kShapeMismatch, "cannot join ", to_string(first), " and ",
                   to_string(operand.tensor), " along axis ", axis,
                   ": their other axes must be equal");
    }
    result.shape[axis] += operand.tensor.shape[axis];
    RETURN_IF_ERROR(check_type(result));
  }
  return result;
}

StatusOr<TensorType> result_of(const Take& take, Operands operands) {
  TensorType result = operands[0].tensor;
  const TensorType& indices = operands[1].tensor;
  ASSIGN_OR_RETURN(const std::size_t axis, resolve_axis(take.axis, result));
  RETURN_IF_ERROR(check_something_to_take(result, axis, indices));
  const auto at = result.shape.erase(result.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  result.shape.insert(at, indices.shape.begin(), indices.shape.end());
  return result;
}

StatusOr<TensorType> result_of(const TakeAlongAxis& take, Operands operands) {
  const TensorType& from = operands[0].tensor;
  const TensorType& indices = operands[1].tensor;
  ASSIGN_OR_RETURN(const std::size_t axis, resolve_axis(take.axis, from));
  RETURN_IF_ERROR(check_something_to_take(from, axis, indices));
  Shape others = from.shape;
  others[axis] = 1;
  std::optional<Shape> shape = broadcast(others, indices.shape);
  if (shape && indices.shape.size() == others.size()) {
    return TensorType{from.dtype, *std::move(shape)};
  }
  return error(reason::kShapeMismatch, "the indices ", to_string(indices), " do not suit ",
               to_string(from), ": they need as many axes, and all but axis ", axis,
               " must broadcast");
}

StatusOr<TensorType> result_of(const SegmentSum& sum, Operands operands) {
  const TensorType& rows = operands[0].tensor;
  const TensorType& labels = operands[1].tensor;
  RETURN_IF_ERROR(check_integers("labels", labels));
  if (rows.shape.empty() || labels.shape != Shape{rows.shape[0]}) {
    return error(reason::kShapeMismatch, "there must be one label for each row of ",
                 to_string(rows), ", and the labels are ", to_string(labels));
  }
  if (sum.segments < 0 || sum.segments > std::numeric_limits<std::int32_t>::max()) {
    return error(reason::kBadValue, "the number of segments is ", sum.segments,
                 ", and it must be from 0 to 2147483647");
  }
  if (sum.segments == 0 && labels.elements() > 0) {
    return error(reason::kIndexOutOfRange, "there are no segments, so no label is in range");
  }
  TensorType result{result_dtype(ReduceOp::kSum, rows.dtype), rows.shape};
  result.shape[0] = sum.segments;
  return result;
}

}  // namespace telemat
