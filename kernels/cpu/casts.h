// How one element is stored, and how it becomes another dtype.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "telemat/types.h"

namespace telemat::cpu {

/// A bool in a tensor may be any byte, which a C++ bool may not.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class To, class From>
To cast(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_class_v<From>) {
    return cast<To>(static_cast<float>(x));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(x) ? To{} : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

/// Calls `visitor` with an unsigned integer as wide as an element of `dtype`.
template <class Visitor>
void visit_bits(DType dtype, Visitor visitor) {
  const std::size_t size = size_of(dtype);
  if (size == 1) return visitor(std::uint8_t{});
  if (size == 2) return visitor(std::uint16_t{});
  if (size == 4) return visitor(std::uint32_t{});
  visitor(std::uint64_t{});
}

}  // namespace telemat::cpu
