#include "core/operations.h"

#include <algorithm>
#include <array>

namespace telemat {
namespace {

using enum ElementwiseOp;

constexpr auto kElementwise = std::to_array<ElementwiseInfo>({
    {kAdd, "add", 2, Typing::kSame},
    {kSubtract, "subtract", 2, Typing::kNoBool},
    {kMultiply, "multiply", 2, Typing::kSame},
    {kDivide, "divide", 2, Typing::kQuotient, 3},
    {kPower, "power", 2, Typing::kPower, 16},
    {kNegative, "negative", 1, Typing::kNoBool},
    {kAbs, "abs", 1, Typing::kSame},
    {kSqrt, "sqrt", 1, Typing::kReal, 4},
    {kExp, "exp", 1, Typing::kReal, 8},
    {kLog, "log", 1, Typing::kReal, 8},
    {kTanh, "tanh", 1, Typing::kReal, 8},
    {kMaximum, "maximum", 2, Typing::kSame},
    {kMinimum, "minimum", 2, Typing::kSame},
    {kEqual, "equal", 2, Typing::kPredicate},
    {kNotEqual, "not_equal", 2, Typing::kPredicate},
    {kLess, "less", 2, Typing::kPredicate},
    {kLessEqual, "less_equal", 2, Typing::kPredicate},
    {kGreater, "greater", 2, Typing::kPredicate},
    {kGreaterEqual, "greater_equal", 2, Typing::kPredicate},
    {kLogicalAnd, "logical_and", 2, Typing::kLogical},
    {kLogicalOr, "logical_or", 2, Typing::kLogical},
    {kLogicalNot, "logical_not", 1, Typing::kLogical},
    {kIsNan, "isnan", 1, Typing::kPredicate},
    {kWhere, "where", 3, Typing::kSelection},
});

struct Kind {
  const char* name;  ///< Null if it depends on the operation.
  std::size_t operands;
};

/// By the index of an Operation.
constexpr auto kKinds = std::to_array<Kind>({
    {nullptr, 0},
    {"matmul", 2},
    {nullptr, 1},
    {"transpose", 1},
    {"astype", 1},
    {"reshape", 1},
    {"slice", 1},
    {"broadcast_to", 1},
    {"concatenate", 1},
    {"take", 2},
    {"take_along_axis", 2},
    {"full", 1},
    {"eye", 0},
    {"arange", 3},
    {nullptr, 0},
    {"topk", 1},
    {"segment_sum", 2},
});
static_assert(kKinds.size() == std::variant_size_v<Operation>);

}  // namespace

std::span<const ElementwiseInfo> elementwise_operations() { return kElementwise; }

const ElementwiseInfo& info_of(ElementwiseOp op) {
  return kElementwise.at(static_cast<std::size_t>(op) - 1);
}

std::string operation_name(const Operation& operation) {
  if (const auto* op = std::get_if<ElementwiseOp>(&operation)) return info_of(*op).name;
  if (const auto* how = std::get_if<Reduction>(&operation)) return std::string(name_of(how->op));
  if (const auto* how = std::get_if<Random>(&operation)) {
    return how->distribution == Distribution::kNormal ? "normal" : "uniform";
  }
  return kKinds.at(operation.index()).name;
}

std::size_t operand_count(const Operation& operation) {
  if (const auto* op = std::get_if<ElementwiseOp>(&operation)) return info_of(*op).operands;
  return kKinds.at(operation.index()).operands;
}

std::vector<std::string> supported_operations() {
  std::vector<std::string> names{"uniform", "normal"};
  for (const Kind& kind : kKinds) {
    if (kind.name != nullptr) names.emplace_back(kind.name);
  }
  for (const ElementwiseInfo& info : kElementwise) names.emplace_back(info.name);
  for (int op = 1; !name_of(static_cast<ReduceOp>(op)).empty(); ++op) {
    names.emplace_back(name_of(static_cast<ReduceOp>(op)));
  }
  std::ranges::sort(names);
  return names;
}

bool is_view(const Operation& operation) {
  return std::holds_alternative<Transpose>(operation) ||
         std::holds_alternative<Reshape>(operation) || std::holds_alternative<Slice>(operation) ||
         std::holds_alternative<Broadcast>(operation);
}

DType result_dtype(ReduceOp op, DType input) {
  switch (op) {
    case ReduceOp::kSum:
    case ReduceOp::kProd:
    case ReduceOp::kSumSquares:
      return is_float(input) ? input : DType::kInt64;
    case ReduceOp::kMean:
    case ReduceOp::kVar:
    case ReduceOp::kStd:
    case ReduceOp::kNorm:
      return is_float(input) ? input : DType::kFloat64;
    case ReduceOp::kArgMin:
    case ReduceOp::kArgMax:
      return DType::kInt64;
    case ReduceOp::kAll:
    case ReduceOp::kAny:
      return DType::kBool;
    case ReduceOp::kMin:
    case ReduceOp::kMax:
      break;
  }
  return input;
}

bool needs_elements(ReduceOp op) {
  return op == ReduceOp::kMin || op == ReduceOp::kMax || op == ReduceOp::kArgMin ||
         op == ReduceOp::kArgMax;
}

}  // namespace telemat
