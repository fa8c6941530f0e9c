// Brings binary elements to one of telemat's types. No value changes, except by a float's rounding.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "client/formats/contents.h"

namespace telemat::formats {

struct StoredType {
  DType dtype = DType::kFloat64;
  bool is_unsigned = false;  ///< Only for int16, int32 and int64, whose widths it has.
  bool big_endian = false;
};

/// `contents` has the stored dtype. The result has `options.dtype`, or else the narrowest that
/// holds the stored type; uint64 becomes int64 if its values fit.
Contents convert(Contents contents, const StoredType& stored, const ReadOptions& options);

template <class T>
T element_at(std::string_view elements, std::size_t index) {
  T value;
  std::memcpy(&value, elements.data() + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
inline constexpr bool kIsFloat = !std::is_integral_v<T>;

/// `value` as a T, unless that would overflow, or cut off a fraction.
template <class T, class From>
std::optional<T> narrowed(From value) {
  if constexpr (kIsFloat<T>) {
    T near;
    if constexpr (std::is_class_v<T>) {
      near = T(static_cast<double>(value));
    } else {
      near = static_cast<T>(value);
    }
    if (std::isinf(static_cast<double>(near)) && !std::isinf(value)) return std::nullopt;
    return near;
  } else if constexpr (kIsFloat<From>) {
    constexpr From kBeyond = 0x1p63;
    if (!(value >= -kBeyond && value < kBeyond) || value != std::trunc(value)) return std::nullopt;
    return narrowed<T>(static_cast<std::int64_t>(value));
  } else {
    using Limits = std::numeric_limits<T>;
    if (std::cmp_less(value, +Limits::min()) || std::cmp_greater(value, +Limits::max())) {
      return std::nullopt;
    }
    return static_cast<T>(value);
  }
}

}  // namespace telemat::formats
