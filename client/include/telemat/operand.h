#pragma once

#include <concepts>
#include <cstdint>
#include <utility>
#include <variant>

#include "telemat/tensor.h"

namespace telemat {

/// A bare number. Like one of Python's, it does not widen a tensor: float32 plus 0.5 is float32.
using Number = std::variant<bool, std::int64_t, double>;

namespace detail {
template <class T>
concept Arithmetic = std::integral<T> || std::floating_point<T>;

/// Throws if `value` is beyond int64.
Number unsigned_number(std::uint64_t value);

template <Arithmetic T>
Number number(T value) {
  if constexpr (std::same_as<T, bool>) {
    return value;
  } else if constexpr (std::unsigned_integral<T>) {
    return unsigned_number(value);
  } else if constexpr (std::integral<T>) {
    return std::int64_t{value};
  } else {
    return static_cast<double>(value);
  }
}
}  // namespace detail

/// A parameter that takes a tensor or a bare number.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Tensor tensor) : value_(std::move(tensor)) {}
  Operand(Number number) : value_(number) {}
  template <detail::Arithmetic T>
  Operand(T number) : value_(detail::number(number)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend struct detail::Access;

  std::variant<Tensor, Number> value_;
};

}  // namespace telemat
