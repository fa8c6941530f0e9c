#include "core/inference.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/indexing.h"
#include "core/sequences.h"
#include "core/shape.h"
#include "core/signature.h"

namespace telemat {
namespace {

using Operands = std::span<const ValueType>;
using telemat::result_of;

StatusOr<TensorType> result_of(ElementwiseOp op, Operands operands) {
  Shape shape;
  for (const ValueType& operand : operands) {
    std::optional<Shape> wider = broadcast(shape, operand.tensor.shape);
    if (!wider) {
      const auto clashes = [&](const ValueType& other) {
        return !broadcast(other.tensor.shape, operand.tensor.shape);
      };
      return error(reason::kShapeMismatch, "the shapes of ",
                   to_string(std::ranges::find_if(operands, clashes)->tensor), " and ",
                   to_string(operand.tensor), " do not broadcast: from the last axis back, the ",
                   "lengths must be equal or 1");
    }
    shape = *std::move(wider);
  }
  ASSIGN_OR_RETURN(const Signature signature, signature_of(op, operands));
  return TensorType{signature.result, std::move(shape)};
}

StatusOr<DType> product_dtype(const MatMulOptions& options, DType common) {
  if (name_of(options.precision).empty()) {
    return error(reason::kUnknownEnum, "there is no such precision");
  }
  const DType out = options.out_dtype.value_or(common);
  const bool half = common == DType::kFloat16 || common == DType::kBFloat16;
  if (out == common || (common == DType::kInt8 && out == DType::kInt32) ||
      (half && out == DType::kFloat32)) {
    return out;
  }
  return error(reason::kBadDType, "a product of ", std::string(name_of(common)), " cannot give ",
               std::string(name_of(out)), ": out_dtype widens int8 to int32, and float16 or ",
               "bfloat16 to float32");
}

StatusOr<TensorType> result_of(const MatMulOptions& options, Operands operands) {
  TensorType a = operands[0].tensor;
  TensorType b = operands[1].tensor;
  if (a.shape.empty() || b.shape.empty()) {
    return error(reason::kShapeMismatch, "cannot multiply ", to_string(a), " by ", to_string(b),
                 ": each operand needs at least one axis");
  }
  const bool a_matrix = a.shape.size() > 1;
  const bool b_matrix = b.shape.size() > 1;
  if (options.transpose_a && a_matrix) std::swap(a.shape.end()[-1], a.shape.end()[-2]);
  if (options.transpose_b && b_matrix) std::swap(b.shape.end()[-1], b.shape.end()[-2]);
  const auto refuse = [&](const auto&... why) {
    return error(reason::kShapeMismatch, "cannot multiply ", to_string(a), " by ", to_string(b),
                 options.transpose_a || options.transpose_b ? " (as transposed): " : ": ", why...);
  };
  const std::int64_t rows = b.shape.end()[b_matrix ? -2 : -1];
  if (a.shape.back() != rows) {
    return refuse("the first has ", a.shape.back(), " columns and the second ", rows, " rows");
  }
  std::optional<Shape> shape = broadcast({a.shape.begin(), a.shape.end() - (a_matrix ? 2 : 1)},
                                         {b.shape.begin(), b.shape.end() - (b_matrix ? 2 : 1)});
  if (!shape) return refuse("the axes before the last two do not broadcast");
  if (a_matrix) shape->push_back(a.shape.end()[-2]);
  if (b_matrix) shape->push_back(b.shape.back());
  ASSIGN_OR_RETURN(const DType dtype, product_dtype(options, promote(a.dtype, b.dtype)));
  return TensorType{dtype, *std::move(shape)};
}

StatusOr<TensorType> result_of(const Reduction& reduction, Operands operands) {
  if (name_of(reduction.op).empty()) {
    return error(reason::kUnknownEnum, "there is no such reduction");
  }
  const TensorType& input = operands[0].tensor;
  ASSIGN_OR_RETURN(const std::vector<bool> reduced, reduced_axes(reduction.options, input));
  if (reduction.options.ddof != 0 && reduction.op != ReduceOp::kVar &&
      reduction.op != ReduceOp::kStd) {
    return error(reason::kBadRequest, "ddof is only for var and std");
  }
  TensorType result{result_dtype(reduction.op, input.dtype), {}};
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (!reduced[axis]) {
      result.shape.push_back(input.shape[axis]);
    } else if (input.shape[axis] == 0 && needs_elements(reduction.op)) {
      return error(reason::kEmptyReduction, "axis ", axis, " of ", to_string(input),
                   " is empty, so there is no element to pick");
    } else if (reduction.options.keepdims) {
      result.shape.push_back(1);
    }
  }
  return result;
}

StatusOr<TensorType> result_of(const Transpose& transpose, Operands operands) {
  const TensorType& input = operands[0].tensor;
  ASSIGN_OR_RETURN(const Axes order, permutation(transpose, input));
  TensorType result{input.dtype, {}};
  for (const int axis : order) result.shape.push_back(input.shape[axis]);
  return result;
}

StatusOr<TensorType> result_of(const Cast& cast, Operands operands) {
  return TensorType{cast.dtype, operands[0].tensor.shape};
}

StatusOr<TensorType> result_of(const TopK& top, Operands operands) {
  TensorType result = operands[0].tensor;
  ASSIGN_OR_RETURN(const std::size_t axis, resolve_axis(top.options.axis, result));
  if (top.k < 0 || top.k > result.shape[axis]) {
    return error(reason::kBadValue, "k is ", top.k, ", and along axis ", axis, " of ",
                 to_string(result), " it must be from 0 to ", result.shape[axis]);
  }
  result.shape[axis] = top.k;
  if (top.indices) result.dtype = DType::kInt64;
  return result;
}

Status check_operand_count(const Operation& operation, std::size_t count) {
  const std::size_t wanted = operand_count(operation);
  const bool or_more = std::holds_alternative<Concatenate>(operation);
  if (count == wanted || (or_more && count > wanted)) return OkStatus();
  return error(reason::kBadRequest, operation_name(operation), " takes ", wanted,
               or_more ? " or more" : "", " operands, and was given ", count);
}

StatusOr<TensorType> checked_result(const Operation& operation, Operands operands) {
  ASSIGN_OR_RETURN(TensorType type,
                   std::visit([&](const auto& op) { return result_of(op, operands); }, operation));
  RETURN_IF_ERROR(check_type(type));
  return type;
}

}  // namespace

StatusOr<TensorType> infer(const Operation& operation, Operands operands) {
  RETURN_IF_ERROR(check_operand_count(operation, operands.size()));
  StatusOr<TensorType> type = checked_result(operation, operands);
  return type.ok() ? type : in_context(operation_name(operation), type.status());
}

StatusOr<std::vector<ValueType>> infer(const Program& program, std::vector<ValueType> inputs) {
  std::vector<ValueType> types = std::move(inputs);
  for (const Node& node : program.nodes) {
    const auto where = [&] { return absl::StrCat("node ", types.size() - program.inputs.size()); };
    RETURN_IF_ERROR(check_operand_count(node.operation, node.operands.size()));
    std::vector<ValueType> operands;
    for (const std::size_t value : node.operands) {
      if (value >= types.size()) {
        return error(reason::kBadRequest, where(), " uses value ", value, ", but only ",
                     types.size(), " values come before it");
      }
      operands.push_back(types[value]);
    }
    StatusOr<TensorType> type = infer(node.operation, operands);
    if (!type.ok()) {
      return program.nodes.size() > 1 ? in_context(where(), type.status()) : type.status();
    }
    types.push_back({*std::move(type)});
  }
  if (program.outputs.empty()) return error(reason::kBadRequest, "the program has no outputs");
  for (const Output& output : program.outputs) {
    if (output.value >= types.size()) {
      return error(reason::kBadRequest, "an output is value ", output.value,
                   ", but the program has only ", types.size(), " values");
    }
  }
  return types;
}

StatusOr<std::vector<bool>> reduced_axes(const ReduceOptions& options, const TensorType& type) {
  ASSIGN_OR_RETURN(const Axes axes, resolve_axes(options.axes, type));
  std::vector<bool> reduced(type.shape.size(), axes.empty());
  for (const int axis : axes) reduced[axis] = true;
  return reduced;
}

StatusOr<Axes> permutation(const Transpose& transpose, const TensorType& type) {
  if (transpose.axes.empty()) {
    Axes reversed(type.shape.size());
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    return reversed;
  }
  if (transpose.axes.size() != type.shape.size()) {
    return error(reason::kBadAxis, "give every axis of ", to_string(type), " once, or none");
  }
  return resolve_axes(transpose.axes, type);
}

}  // namespace telemat
