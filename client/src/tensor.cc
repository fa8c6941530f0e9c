#include "telemat/tensor.h"

#include <limits>

#include "client/src/errand.h"
#include "client/src/raise.h"
#include "client/src/session.h"
#include "core/shape.h"
#include "telemat/operand.h"

namespace telemat {

using detail::Access;

Number detail::unsigned_number(std::uint64_t value) {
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
  read(result.bytes());
  return result;
}

void Tensor::read(std::span<std::byte> out) const {
  const detail::Handle& handle = Access::handle(*this);
  const detail::Target target{handle.vertex, detail::Fetch{out}};
  detail::raise_if_error(handle.session->run({&target, 1}, {}, {}).status());
}

std::unique_ptr<detail::Pending> Tensor::start_reading(std::span<std::byte> out) const {
  const detail::Handle& handle = Access::handle(*this);
  detail::Targets targets;
  targets.push_back({handle.vertex, detail::Fetch{out}});
  return start_errand(handle.session, std::move(targets), {});
}

}  // namespace telemat
