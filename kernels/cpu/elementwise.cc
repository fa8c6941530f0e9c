#include "kernels/cpu/elementwise.h"

#include <cmath>
#include <type_traits>
#include <utility>

#include "kernels/cpu/casts.h"

namespace telemat::cpu {
namespace {

/// The type in which arithmetic on T is done: unsigned, so that it wraps, or at least float.
template <class T>
auto wide(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>(x);
  } else {
    return static_cast<std::conditional_t<sizeof(T) == 8, double, float>>(x);
  }
}

template <class T>
bool is_nan(T x) {
  return std::isnan(wide(x));
}

template <class T>
auto magnitude(T x) {
  if constexpr (!std::is_integral_v<T>) {
    return std::abs(wide(x));
  } else if constexpr (std::is_signed_v<T>) {
    return x < 0 ? -wide(x) : wide(x);
  } else {
    return x;
  }
}

template <class Wide>
Wide power(Wide base, Wide exponent) {
  if constexpr (std::is_floating_point_v<Wide>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    Wide result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
      if ((exponent & 1U) != 0) result *= base;
    }
    return result;
  }
}

/// The dtypes that a signature can give an operation.
enum class Domain : std::uint8_t { kAll, kNumbers, kFloats, kBools };

template <class T>
constexpr bool contains(Domain domain) {
  if (domain == Domain::kAll) return true;
  if (std::is_same_v<T, bool>) return domain == Domain::kBools;
  return domain == Domain::kNumbers || (domain == Domain::kFloats && !std::is_integral_v<T>);
}

/// A body that returns a bool gives bools, and the result of any other is rounded to T.
template <class T, class... Operands, class Body, std::size_t... kIndex>
void loop(Arrays arrays, Body body, std::index_sequence<kIndex...>) {
  using Result =
      std::conditional_t<std::is_same_v<std::invoke_result_t<Body, Operands...>, bool>, bool, T>;
  auto* out = reinterpret_cast<Stored<Result>*>(arrays.out);
  for (std::int64_t i = 0; i < arrays.count; ++i) {
    out[i] = cast<Result>(body(static_cast<Operands>(
        reinterpret_cast<const Stored<Operands>*>(arrays.operands[kIndex])[i])...));
  }
}

template <Domain kDomain, class Body>
void each(const Arrays& arrays, Body body) {
  visit_dtype(arrays.dtype, [&]<class T>(T) {
    if constexpr (contains<T>(kDomain)) {
      if constexpr (std::is_invocable_v<Body, T>) {
        loop<T, T>(arrays, body, std::make_index_sequence<1>{});
      } else if constexpr (std::is_invocable_v<Body, T, T>) {
        loop<T, T, T>(arrays, body, std::make_index_sequence<2>{});
      } else {
        loop<T, bool, T, T>(arrays, body, std::make_index_sequence<3>{});
      }
    }
  });
}

}  // namespace

void apply(ElementwiseOp op, const Arrays& arrays) {
  using enum Domain;
  using enum ElementwiseOp;
  switch (op) {
    case kAdd:
      return each<kAll>(arrays, [](auto a, auto b) { return wide(a) + wide(b); });
    case kSubtract:
      return each<kNumbers>(arrays, [](auto a, auto b) { return wide(a) - wide(b); });
    case kMultiply:
      return each<kAll>(arrays, [](auto a, auto b) { return wide(a) * wide(b); });
    case kDivide:
      return each<kFloats>(arrays, [](auto a, auto b) { return wide(a) / wide(b); });
    case kPower:
      return each<kNumbers>(arrays, [](auto a, auto b) { return power(wide(a), wide(b)); });
    case kNegative:
      return each<kNumbers>(arrays, [](auto a) { return -wide(a); });
    case kAbs:
      return each<kAll>(arrays, [](auto a) { return magnitude(a); });
    case kSqrt:
      return each<kFloats>(arrays, [](auto a) { return std::sqrt(wide(a)); });
    case kExp:
      return each<kFloats>(arrays, [](auto a) { return std::exp(wide(a)); });
    case kLog:
      return each<kFloats>(arrays, [](auto a) { return std::log(wide(a)); });
    case kTanh:
      return each<kFloats>(arrays, [](auto a) { return std::tanh(wide(a)); });
    case kMaximum:
      return each<kAll>(arrays, [](auto a, auto b) { return a >= b || is_nan(a) ? a : b; });
    case kMinimum:
      return each<kAll>(arrays, [](auto a, auto b) { return a <= b || is_nan(a) ? a : b; });
    case kEqual:
      return each<kAll>(arrays, [](auto a, auto b) { return a == b; });
    case kNotEqual:
      return each<kAll>(arrays, [](auto a, auto b) { return a != b; });
    case kLess:
      return each<kAll>(arrays, [](auto a, auto b) { return a < b; });
    case kLessEqual:
      return each<kAll>(arrays, [](auto a, auto b) { return a <= b; });
    case kGreater:
      return each<kAll>(arrays, [](auto a, auto b) { return a > b; });
    case kGreaterEqual:
      return each<kAll>(arrays, [](auto a, auto b) { return a >= b; });
    case kLogicalAnd:
      return each<kBools>(arrays, [](bool a, bool b) { return a && b; });
    case kLogicalOr:
      return each<kBools>(arrays, [](bool a, bool b) { return a || b; });
    case kLogicalNot:
      return each<kBools>(arrays, [](bool a) { return !a; });
    case kIsNan:
      return each<kAll>(arrays, [](auto a) { return is_nan(a); });
    case kWhere:
      return each<kAll>(arrays, [](bool condition, auto a, auto b) { return condition ? a : b; });
  }
}

}  // namespace telemat::cpu
