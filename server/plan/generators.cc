#include "server/plan/generators.h"

#include <algorithm>

#include "core/shape.h"

namespace telemat {
namespace {

Formula positions(const Shape& shape, Shape strides) {
  return Formula::of(Positions{0, std::move(strides)}, {DType::kInt64, shape});
}

Formula with_constant(ElementwiseOp op, Formula left, const Scalar& right, DType result) {
  const TensorType type{result, left.type.shape};
  Formula constant = Formula::constant(right, left.type.dtype);
  return applied(op, std::array{std::move(left), std::move(constant)}, type);
}

}  // namespace

Formula full(const Scalar& value, const TensorType& type) {
  return broadcast(Formula::constant(value, type.dtype), type.shape);
}

Formula eye(const Eye& how) {
  const Formula above = positions(how.type.shape, {-1, 1});
  return cast(with_constant(ElementwiseOp::kEqual, above, how.diagonal, DType::kBool),
              how.type.dtype);
}

Formula arange(const Progression& progression, DType dtype) {
  const DType wide = default_dtype(progression.start);
  Formula numbers = cast(positions({progression.count}, {1}), wide);
  numbers = with_constant(ElementwiseOp::kMultiply, std::move(numbers), progression.step, wide);
  numbers = with_constant(ElementwiseOp::kAdd, std::move(numbers), progression.start, wide);
  return cast(std::move(numbers), dtype);
}

Formula random(const Random& how) {
  const Shape& shape = how.type.shape;
  const bool normal = how.distribution == Distribution::kNormal;
  return combined({normal ? Group::Kind::kNormal : Group::Kind::kUniform, how.type.dtype},
                  std::array{positions(shape, dense_strides(shape)),
                             Formula::constant(static_cast<std::int64_t>(how.seed), DType::kInt64)},
                  shape);
}

}  // namespace telemat
