#include "tests/support/plain.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/support/plain_operations.h"

namespace telemat::testing {
namespace {

using plain::Numbers;
using plain::Operands;

template <class T>
T narrowed(double x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::int64_t>(x));
  } else {
    return static_cast<T>(x);
  }
}

/// One unit in the last place for the short types, and a few for those that are their own
/// accumulators.
double tolerance_of(DType dtype) {
  if (dtype == DType::kFloat64) return 0x1p-48;
  if (dtype == DType::kFloat32) return 0x1p-20;
  return dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
}

/// Whether a backend may miss even a whole result by a little.
bool is_approximate(const Operation& operation, Operands operands, DType result) {
  if (const auto* reduction = std::get_if<Reduction>(&operation)) {
    return is_float(result_dtype(reduction->op, DType::kInt32));
  }
  const auto* op = std::get_if<ElementwiseOp>(&operation);
  if (op == nullptr) return false;
  using enum ElementwiseOp;
  if (*op == kPower) return is_float(result) && operands[1].numbers != Numbers{2};
  return *op == kExp || *op == kLog || *op == kTanh;
}

}  // namespace

Plain Plain::of(const Scalar& scalar) {
  const double number = std::visit([](auto x) { return static_cast<double>(x); }, scalar);
  return {{default_dtype(scalar), {}}, {number}};
}

Plain Plain::of(TensorType type, Numbers numbers) {
  visit_dtype(type.dtype, [&]<class T>(T) {
    for (double& x : numbers) x = static_cast<double>(narrowed<T>(x));
  });
  return {std::move(type), std::move(numbers)};
}

InlineTensor Plain::tensor() const {
  const auto bytes = std::make_shared<std::vector<std::byte>>(type.size_bytes());
  visit_dtype(type.dtype, [&]<class T>(T) {
    std::ranges::transform(numbers, reinterpret_cast<T*>(bytes->data()), narrowed<T>);
  });
  return {type, *bytes, bytes};
}

std::string Plain::compare(std::span<const std::byte> bytes) const {
  if (bytes.size() != type.size_bytes())
    return absl::StrCat(bytes.size(), " bytes for ", to_string(type));
  return visit_dtype(type.dtype, [&]<class T>(T got) {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      std::memcpy(static_cast<void*>(&got), &bytes[i * sizeof got], sizeof got);
      const double allowed = exact ? 0 : tolerance_of(type.dtype) * std::abs(numbers[i]);
      if (std::abs(static_cast<double>(got) - numbers[i]) <= allowed) continue;
      return absl::StrCat(to_string(type), " has ", static_cast<double>(got), " at ", i, ", not ",
                          numbers[i]);
    }
    return std::string();
  });
}

std::optional<Plain> evaluate(const Operation& operation, Operands operands,
                              const TensorType& type) {
  const auto finite = [](const Numbers& numbers) {
    return std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); });
  };
  Numbers numbers =
      std::visit([&](const auto& op) { return plain::computed(op, operands, type); }, operation);
  if (!finite(numbers)) return std::nullopt;
  const bool whole = std::ranges::all_of(numbers, [](double x) { return x == std::trunc(x); });
  Plain result = Plain::of(type, std::move(numbers));
  result.exact = whole && !is_approximate(operation, operands, type.dtype);
  return finite(result.numbers) ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace telemat::testing
