#include "telemat/tensor.h"

#include "client/src/raise.h"
#include "client/src/session.h"
#include "core/shape.h"
#include "telemat/operations.h"

namespace telemat {

using detail::Access;

namespace {

/// Consumes the operands, so that a temporary does not count as a live handle and get kept.
template <class... Tensors>
Tensor record(Operation operation, Tensor first, Tensors... rest) {
  std::shared_ptr<detail::Session> session = Access::handle(first).session;
  std::vector<detail::VertexRef> operands{Access::vertex(first, *session),
                                          Access::vertex(rest, *session)...};
  first = {};
  ((rest = {}), ...);
  auto vertex = detail::value_or_raise(session->record(std::move(operation), std::move(operands)));
  return Access::wrap(std::move(session), std::move(vertex));
}

}  // namespace

Tensor add(Tensor a, Tensor b) { return record(ElementwiseOp::kAdd, std::move(a), std::move(b)); }

Tensor matmul(Tensor a, Tensor b, const MatMulOptions& options) {
  return record(options, std::move(a), std::move(b));
}

Tensor transpose(Tensor a, const Axes& axes) { return record(Transpose{axes}, std::move(a)); }

Tensor reduce(ReduceOp op, Tensor a, const ReduceOptions& options) {
  return record(Reduction{op, options}, std::move(a));
}

Tensor detail::add_number(Tensor a, Number b) {
  Tensor number =
      Access::wrap(Access::handle(a).session, std::make_shared<Vertex>(ValueType::of(b), b));
  return add(std::move(a), std::move(number));
}

detail::Number detail::unsigned_number(std::uint64_t value) {
  if (value > std::numeric_limits<std::int64_t>::max()) {
    raise_if_error(error(reason::kBadValue, value, " does not fit int64"));
  }
  return static_cast<std::int64_t>(value);
}

void detail::require_type(const TensorType& type, DType wanted,
                          std::optional<std::size_t> elements) {
  if (type.dtype != wanted) {
    raise_if_error(error(reason::kBadDType, "cannot read ", to_string(type), " as ",
                         std::string(name_of(wanted))));
  }
  if (elements && *elements != static_cast<std::size_t>(type.elements())) {
    raise_if_error(error(reason::kSizeMismatch, to_string(type), " has ", type.elements(),
                         " elements, and there is room for ", *elements));
  }
}

Array::Array(TensorType type) : type_(std::move(type)) {
  detail::raise_if_error(check_type(type_));
  bytes_ = std::make_unique_for_overwrite<std::byte[]>(type_.size_bytes());
}

const TensorType& Tensor::type() const { return Access::handle(*this).vertex->type.tensor; }

Array Tensor::array() const {
  Array result(type());
  read(result.bytes(), {});
  return result;
}

void Tensor::read(std::span<std::byte> out, const std::stop_token& stop) const {
  const detail::Handle& handle = Access::handle(*this);
  const detail::Target target{handle.vertex, out};
  detail::raise_if_error(handle.session->run({&target, 1}, std::nullopt, stop).status());
}

}  // namespace telemat
