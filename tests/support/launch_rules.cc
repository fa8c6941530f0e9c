#include "tests/support/launch_rules.h"

#include <algorithm>

#include "core/shape.h"
#include "core/signature.h"
#include "tests/support/footprint.h"

namespace telemat::testing {
namespace {

bool is_well_typed(const Launch& launch, const Group& group, const Group::Node& node) {
  const auto is_index = [&](std::size_t operand) {
    return group.nodes.at(node.operands.at(operand)).dtype == DType::kInt64;
  };
  const auto reads = [&](bool table) {
    const Layout& input = launch.inputs.at(node.operands.at(0));
    return input.dtype == node.dtype && (input.role == Role::kTable) == table;
  };
  switch (node.kind) {
    case Group::Kind::kScalar:
    case Group::Kind::kCast:
      return true;
    case Group::Kind::kLoad:
      return reads(false);
    case Group::Kind::kLookup:
      return reads(true) && is_index(1);
    case Group::Kind::kUniform:
    case Group::Kind::kNormal:
      return is_float(node.dtype) && is_index(0) && is_index(1);
    case Group::Kind::kApply:
      break;
  }
  std::vector<ValueType> operands(node.operands.size());
  std::ranges::transform(node.operands, operands.begin(),
                         [&](std::size_t n) { return ValueType{{group.nodes.at(n).dtype}}; });
  const StatusOr<Signature> signature = signature_of(node.op, operands);
  return signature.ok() && signature->result == node.dtype &&
         std::ranges::equal(signature->operands, operands, {}, {},
                            [](const ValueType& x) { return x.tensor.dtype; });
}

}  // namespace

const char* flaw_of(const Launch& launch) {
  if (element_count(launch.shape) == 0) return "a launch has an empty axis";
  if (const Group* group = group_of(launch.kernel)) {
    if (group->nodes.size() > kMaxGroupNodes) return "a group has too many nodes";
    const auto sound = [&](const Group::Node& node) { return is_well_typed(launch, *group, node); };
    if (!std::ranges::all_of(group->nodes, sound)) return "a group's dtypes do not match";
  }
  if (const auto* product = std::get_if<ProductKernel>(&launch.kernel);
      product != nullptr && product->whole_rows != 0) {
    const std::int64_t rows = launch.shape[0];
    if (launch.shape.size() != 3 || rows < 256 || rows > product->whole_rows ||
        (rows % 256 != 0 && rows % 256 != product->whole_rows % 256)) {
      return "a product is not a proper piece of its whole";
    }
  }
  const bool may_have_gaps = std::holds_alternative<MapKernel>(launch.kernel) ||
                             std::holds_alternative<ProductKernel>(launch.kernel);
  if (!may_have_gaps && output_footprint(launch).size() > 1) return "an output is not dense";
  return nullptr;
}

}  // namespace telemat::testing
