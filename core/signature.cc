#include "core/signature.h"

#include <algorithm>

namespace telemat {
namespace {

bool is_bare_integer(const ValueType& operand) {
  return operand.scalar && std::holds_alternative<std::int64_t>(*operand.scalar);
}

StatusOr<DType> working_dtype(Typing typing, std::span<const ValueType> operands) {
  const DType common = common_dtype(operands);
  switch (typing) {
    case Typing::kNoBool:
      if (common != DType::kBool) break;
      return error(reason::kBadDType, "bools have no sign; use not_equal or logical_not, or ",
                   "convert them with astype");
    case Typing::kPower:
      if (!is_float(common) && is_bare_integer(operands[1]) &&
          std::get<std::int64_t>(operands[1].scalar.value()) < 0) {
        return error(reason::kBadValue, "an integer cannot be raised to a negative power; ",
                     "convert it to a float with astype");
      }
      return common == DType::kBool ? DType::kInt8 : common;
    case Typing::kQuotient:
      return is_float(common) ? common : DType::kFloat64;
    case Typing::kReal:
      return is_float(common) ? common : promote(common, DType::kFloat16);
    case Typing::kPredicate:
      // An integer may be compared with one that its dtype could not hold.
      return !is_float(common) && std::ranges::any_of(operands, is_bare_integer) ? DType::kInt64
                                                                                 : common;
    case Typing::kLogical:
      return DType::kBool;
    case Typing::kSelection:
      return common_dtype(operands.subspan(1));
    case Typing::kSame:
      break;
  }
  return common;
}

}  // namespace

DType common_dtype(std::span<const ValueType> operands) {
  // Promotion is not associative: uint8, int8 and float16 meet in float16 in any order.
  DType common = DType::kBool;
  for (const ValueType& operand : operands) {
    if (!operand.scalar) common = std::max(common, operand.tensor.dtype);
  }
  const DType highest = common;
  for (const ValueType& operand : operands) {
    if (!operand.scalar) common = promote(common, promote(highest, operand.tensor.dtype));
  }
  for (const ValueType& operand : operands) {
    if (operand.scalar) common = promote(common, *operand.scalar);
  }
  return common;
}

StatusOr<std::uint64_t> operand_bits(const Scalar& scalar, DType dtype) {
  if (dtype == DType::kBool) {
    return std::uint64_t{std::visit([](auto x) { return static_cast<bool>(x); }, scalar)};
  }
  std::uint64_t bits = 0;
  RETURN_IF_ERROR(write_element(scalar, dtype, reinterpret_cast<std::byte*>(&bits)));
  return bits;
}

StatusOr<Signature> signature_of(ElementwiseOp op, std::span<const ValueType> operands) {
  const Typing typing = info_of(op).typing;
  ASSIGN_OR_RETURN(const DType working, working_dtype(typing, operands));
  Signature signature{std::vector(operands.size(), working),
                      typing == Typing::kPredicate ? DType::kBool : working};
  if (typing == Typing::kSelection) signature.operands[0] = DType::kBool;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (const std::optional<Scalar>& scalar = operands[i].scalar) {
      RETURN_IF_ERROR(operand_bits(*scalar, signature.operands[i]).status());
    }
  }
  return signature;
}

}  // namespace telemat
