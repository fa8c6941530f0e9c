// What each operation gives, as plain loops. The results are not yet rounded to their dtype, and
// hold a number that is not finite wherever the oracle cannot vouch for one.
#pragma once

#include <limits>
#include <utility>

#include "core/shape.h"
#include "tests/support/plain.h"

namespace telemat::testing::plain {

using Numbers = std::vector<double>;
using Operands = std::span<const Plain>;

inline constexpr double kUnknown = std::numeric_limits<double>::infinity();

/// With broadcasting: `index` may have more axes, and any value where the length is 1.
inline std::int64_t position_of(const Shape& index, const Shape& shape) {
  std::int64_t position = 0;
  auto along = index.end() - std::ssize(shape);
  for (const std::int64_t length : shape) {
    position = position * length + (length == 1 ? 0 : *along);
    ++along;
  }
  return position;
}

inline double at(const Plain& tensor, const Shape& index) {
  return tensor.numbers.at(position_of(index, tensor.type.shape));
}

/// In row-major order.
template <class Visit>
void for_each_index(const Shape& shape, Visit visit) {
  Shape index(shape.size());
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(std::as_const(index));
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

template <class Element>
Numbers each_index(const Shape& shape, Element element) {
  Numbers numbers;
  numbers.reserve(element_count(shape));
  for_each_index(shape, [&](const Shape& index) { numbers.push_back(element(index)); });
  return numbers;
}

inline std::size_t axis_of(int axis, const Plain& tensor) {
  return axis < 0 ? axis + tensor.type.shape.size() : axis;
}

// In plain_arithmetic.cc.
Numbers computed(ElementwiseOp op, Operands in, const TensorType& type);
Numbers computed(const MatMulOptions& options, Operands in, const TensorType& type);
Numbers computed(const Reduction& reduction, Operands in, const TensorType& type);
Numbers computed(const TopK& top, Operands in, const TensorType& type);
Numbers computed(const SegmentSum& sum, Operands in, const TensorType& type);

// In plain_arrangement.cc.
Numbers computed(const Transpose& transpose, Operands in, const TensorType& type);
Numbers computed(const Cast& cast, Operands in, const TensorType& type);
Numbers computed(const Reshape& reshape, Operands in, const TensorType& type);
Numbers computed(const Slice& slice, Operands in, const TensorType& type);
Numbers computed(const Broadcast& broadcast, Operands in, const TensorType& type);
Numbers computed(const Concatenate& concatenate, Operands in, const TensorType& type);
Numbers computed(const Take& take, Operands in, const TensorType& type);
Numbers computed(const TakeAlongAxis& take, Operands in, const TensorType& type);
Numbers computed(const Full& full, Operands in, const TensorType& type);
Numbers computed(const Eye& eye, Operands in, const TensorType& type);
Numbers computed(const Arange& arange, Operands in, const TensorType& type);
Numbers computed(const Random& random, Operands in, const TensorType& type);

}  // namespace telemat::testing::plain
