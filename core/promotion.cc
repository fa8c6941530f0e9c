#include "core/promotion.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace telemat {
namespace {

int kind_of(DType dtype) {
  if (dtype == DType::kBool) return 0;
  return is_float(dtype) ? 2 : 1;
}

}  // namespace

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::kUInt8 && high == DType::kInt8) return DType::kInt16;
  if (low == DType::kFloat16 && high == DType::kBFloat16) return DType::kFloat32;
  if (is_float(low) || !is_float(high) || size_of(low) == 1) return high;
  return std::max(high, low == DType::kInt16 ? DType::kFloat32 : DType::kFloat64);
}

DType promote(DType tensor, const Scalar& scalar) {
  const DType alone = default_dtype(scalar);
  return kind_of(alone) > kind_of(tensor) ? alone : tensor;
}

DType default_dtype(const Scalar& scalar) {
  if (std::holds_alternative<bool>(scalar)) return DType::kBool;
  return std::holds_alternative<double>(scalar) ? DType::kFloat64 : DType::kInt64;
}

Status write_element(const Scalar& scalar, DType dtype, std::byte* out) {
  return visit_dtype(dtype, [&]<class T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      if (std::holds_alternative<double>(scalar)) {
        return error(reason::kBadDType, "floating-point numbers cannot be given for ",
                     std::string(name_of(dtype)), "; give integers");
      }
      const auto value = std::visit([](auto x) { return static_cast<std::int64_t>(x); }, scalar);
      if (value < std::numeric_limits<T>::min() || value > std::numeric_limits<T>::max()) {
        return error(reason::kBadValue, value, " does not fit ", std::string(name_of(dtype)));
      }
      element = static_cast<T>(value);
    } else {
      element = static_cast<T>(std::visit([](auto x) { return static_cast<double>(x); }, scalar));
    }
    std::memcpy(out, &element, sizeof element);
    return OkStatus();
  });
}

}  // namespace telemat
