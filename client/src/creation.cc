// The methods of Client that make a tensor on the server.
#include "client/src/record.h"
#include "telemat/client.h"

namespace telemat {

using detail::record_on;

Tensor Client::full(Shape shape, Operand value, std::optional<DType> dtype) const {
  const DType own = std::visit(Overloaded{[](const Tensor& tensor) { return tensor.dtype(); },
                                          [](const Number& bare) { return default_dtype(bare); }},
                               detail::Access::value(value));
  return record_on(session_, Full{{dtype.value_or(own), std::move(shape)}}, {&value, 1});
}

Tensor Client::zeros(Shape shape, DType dtype) const {
  return full(std::move(shape), false, dtype);
}

Tensor Client::ones(Shape shape, DType dtype) const { return full(std::move(shape), true, dtype); }

Tensor Client::eye(std::int64_t rows, const EyeOptions& options) const {
  const TensorType type{options.dtype, {rows, options.columns.value_or(rows)}};
  return record_on(session_, Eye{type, options.diagonal}, {});
}

Tensor Client::arange(Operand stop) const { return arange(0, std::move(stop)); }

Tensor Client::arange(Operand start, Operand stop, Operand step, std::optional<DType> dtype) const {
  std::array operands{std::move(start), std::move(stop), std::move(step)};
  return record_on(session_, Arange{dtype}, operands);
}

Tensor Client::uniform(Shape shape, std::uint64_t seed, DType dtype) const {
  return record_on(session_, Random{Distribution::kUniform, {dtype, std::move(shape)}, seed}, {});
}

Tensor Client::normal(Shape shape, std::uint64_t seed, DType dtype) const {
  return record_on(session_, Random{Distribution::kNormal, {dtype, std::move(shape)}, seed}, {});
}

}  // namespace telemat
