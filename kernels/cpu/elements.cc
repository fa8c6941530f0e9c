#include "kernels/cpu/elements.h"

#include <cmath>
#include <limits>
#include <type_traits>

namespace telemat::cpu {
namespace {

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

/// The type in which arithmetic on T is done: unsigned, so that it wraps, or at least float.
template <class T>
auto widen(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>(x);
  } else {
    return static_cast<std::conditional_t<sizeof(T) == 8, double, float>>(x);
  }
}

template <class T, class Body>
void binary(std::span<const std::byte* const> operands, std::byte* out, std::int64_t count,
            Body body) {
  const auto* a = reinterpret_cast<const Stored<T>*>(operands[0]);
  const auto* b = reinterpret_cast<const Stored<T>*>(operands[1]);
  auto* result = reinterpret_cast<Stored<T>*>(out);
  for (std::int64_t i = 0; i < count; ++i) {
    result[i] = cast<T>(body(widen(static_cast<T>(a[i])), widen(static_cast<T>(b[i]))));
  }
}

}  // namespace

void convert(DType from, const std::byte* in, std::int64_t stride, DType to, std::byte* out,
             std::int64_t count) {
  visit_dtype(from, [=]<class From>(From) {
    visit_dtype(to, [=]<class To>(To) {
      const auto* source = reinterpret_cast<const Stored<From>*>(in);
      auto* result = reinterpret_cast<Stored<To>*>(out);
      for (std::int64_t i = 0; i < count; ++i) {
        result[i] = cast<To>(static_cast<From>(source[i * stride]));
      }
    });
  });
}

void apply(ElementwiseOp op, DType dtype, std::span<const std::byte* const> operands,
           std::byte* out, std::int64_t count) {
  visit_dtype(dtype, [&]<class T>(T) {
    switch (op) {
      case ElementwiseOp::kAdd:
        return binary<T>(operands, out, count, [](auto a, auto b) { return a + b; });
    }
  });
}

}  // namespace telemat::cpu
