#include "client/src/upload_order.h"

#include <map>

#include "core/inference.h"

namespace telemat::detail {
namespace {

ValueType type_of_input(const Input& input) {
  if (const auto* scalar = std::get_if<Scalar>(&input)) return ValueType::of(*scalar);
  if (const auto* tensor = std::get_if<InlineTensor>(&input)) return {tensor->type};
  return {std::get<TensorRef>(input).type.value_or(TensorType{})};
}

/// Whether an operation can start on the first rows of the operand at `position`.
bool works_by_rows(const Operation& operation, std::size_t position, const Shape& operand,
                   const Shape& result) {
  const bool same_rows =
      !operand.empty() && operand.size() == result.size() && operand[0] == result[0];
  if (const auto* product = std::get_if<MatMulOptions>(&operation)) {
    if (operand.size() > 2) return operand.size() > result.size() || same_rows;
    return position == 0 && operand.size() == 2 && result.size() <= 2 && !product->transpose_a;
  }
  if (std::holds_alternative<ElementwiseOp>(operation)) return same_rows;
  return std::holds_alternative<Cast>(operation) || std::holds_alternative<Reshape>(operation) ||
         std::holds_alternative<Reduction>(operation);
}

/// For each value of the program, whether something has to wait for all of it.
std::vector<bool> needed_whole(const Program& program) {
  std::vector<bool> whole(program.inputs.size() + program.nodes.size());
  std::vector<ValueType> inputs;
  inputs.reserve(program.inputs.size());
  for (const Input& input : program.inputs) inputs.push_back(type_of_input(input));
  const StatusOr<std::vector<ValueType>> types = infer(program, std::move(inputs));
  if (!types.ok()) return whole;
  for (std::size_t value = whole.size(); value-- > program.inputs.size();) {
    const Node& node = program.nodes[value - program.inputs.size()];
    for (std::size_t position = 0; position < node.operands.size(); ++position) {
      const std::size_t operand = node.operands[position];
      if (whole[value] || !works_by_rows(node.operation, position, (*types)[operand].tensor.shape,
                                         (*types)[value].tensor.shape)) {
        whole[operand] = true;
      }
    }
  }
  return whole;
}

}  // namespace

UploadGroups order_uploads(const Shipment& shipment) {
  if (shipment.uploads.empty()) return {};
  if (shipment.uploads.size() == 1) return {{0}};
  const Program& program = shipment.program;
  const std::vector<bool> whole = needed_whole(program);
  std::map<LeasedId, bool> whole_by_id;
  for (std::size_t value = 0; value < program.inputs.size(); ++value) {
    const auto* ref = std::get_if<TensorRef>(&program.inputs[value]);
    const auto* id = ref != nullptr ? std::get_if<LeasedId>(&ref->id) : nullptr;
    if (id != nullptr) whole_by_id[*id] = whole[value];
  }
  UploadGroups groups;
  std::vector<std::size_t> together;
  for (std::size_t at = 0; at < shipment.uploads.size(); ++at) {
    if (whole_by_id[shipment.uploads[at].remote->id] || together.size() == kLargestUploadGroup) {
      groups.push_back({at});
    } else {
      together.push_back(at);
    }
  }
  if (!together.empty()) groups.push_back(std::move(together));
  return groups;
}

}  // namespace telemat::detail
