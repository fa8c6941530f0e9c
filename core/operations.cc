#include "core/operations.h"

#include <array>

namespace telemat {
namespace {

constexpr std::array kElementwise{
    ElementwiseInfo{ElementwiseOp::kAdd, "add", 2},
};

}  // namespace

const ElementwiseInfo& info_of(ElementwiseOp op) {
  return kElementwise.at(static_cast<std::size_t>(op) - 1);
}

std::string operation_name(const Operation& operation) {
  return std::visit(Overloaded{
                        [](ElementwiseOp op) { return std::string(info_of(op).name); },
                        [](const MatMulOptions&) { return std::string("matmul"); },
                        [](const Reduction& r) { return std::string(name_of(r.op)); },
                        [](const Transpose&) { return std::string("transpose"); },
                    },
                    operation);
}

std::size_t operand_count(const Operation& operation) {
  if (const auto* op = std::get_if<ElementwiseOp>(&operation)) return info_of(*op).operands;
  return std::holds_alternative<MatMulOptions>(operation) ? 2 : 1;
}

std::vector<std::string> supported_operations() {
  std::vector<std::string> names{"matmul", "transpose"};
  for (const ElementwiseInfo& info : kElementwise) names.emplace_back(info.name);
  for (int op = 1; !name_of(static_cast<ReduceOp>(op)).empty(); ++op) {
    names.emplace_back(name_of(static_cast<ReduceOp>(op)));
  }
  return names;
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
