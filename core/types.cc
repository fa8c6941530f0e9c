#include "telemat/types.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/shape.h"

namespace telemat {
namespace {

constexpr auto kDTypeNames =
    std::to_array<std::string_view>({"bool", "uint8", "int8", "int16", "int32", "int64", "float16",
                                     "bfloat16", "float32", "float64"});
constexpr auto kReduceNames =
    std::to_array<std::string_view>({"sum", "prod", "mean", "min", "max", "argmin", "argmax", "var",
                                     "std", "sum_squares", "norm", "all", "any"});
constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"full", "native", "tf32", "fast"});

template <class Names, class Enum>
std::string_view look_up(const Names& names, Enum value) {
  const std::size_t index = static_cast<std::size_t>(value) - 1;
  return index < names.size() ? names[index] : std::string_view{};
}

template <class Enum, class Names>
std::optional<Enum> parse(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin() + 1);
}

}  // namespace

std::int64_t TensorType::elements() const { return element_count(shape); }

std::size_t TensorType::size_bytes() const {
  return static_cast<std::size_t>(elements()) * size_of(dtype);
}

std::size_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) { return sizeof element; });
}

bool is_float(DType dtype) { return dtype >= DType::kFloat16; }

std::string_view name_of(DType dtype) { return look_up(kDTypeNames, dtype); }
std::string_view name_of(ReduceOp op) { return look_up(kReduceNames, op); }
std::string_view name_of(Precision precision) { return look_up(kPrecisionNames, precision); }

std::optional<DType> parse_dtype(std::string_view name) { return parse<DType>(kDTypeNames, name); }

std::optional<ReduceOp> parse_reduce_op(std::string_view name) {
  return parse<ReduceOp>(kReduceNames, name);
}

std::optional<Precision> parse_precision(std::string_view name) {
  return parse<Precision>(kPrecisionNames, name);
}

std::string to_string(const TensorType& type) {
  return absl::StrCat(std::string(name_of(type.dtype)), "[", absl::StrJoin(type.shape, ", "), "]");
}

}  // namespace telemat
