#include "server/plan/epilogue.h"

#include <algorithm>

namespace telemat {
namespace {

/// If node `at` applies `op` to one operand that passes `test`, gives that one, and moves `at` to
/// the other.
template <class Test>
const Group::Node* peel(const Formula& formula, std::size_t& at, ElementwiseOp op, Test test) {
  const Group::Node& node = formula.nodes[at];
  if (node.kind != Group::Kind::kApply || node.op != op) return nullptr;
  for (const std::size_t side : {1, 0}) {
    const Group::Node& operand = formula.nodes[node.operands[side]];
    if (!test(operand)) continue;
    at = node.operands[1 - side];
    return &operand;
  }
  return nullptr;
}

template <class Kind>
const Kind* loaded_by(const Formula& formula, const Group::Node& node) {
  if (node.kind != Group::Kind::kLoad) return nullptr;
  return std::get_if<Kind>(&formula.leaves[node.operands[0]]);
}

}  // namespace

std::optional<Epilogue> epilogue_in(const Formula& formula) {
  std::size_t at = formula.nodes.size() - 1;
  const Group::Node* floor =
      peel(formula, at, ElementwiseOp::kMaximum,
           [](const Group::Node& node) { return node.kind == Group::Kind::kScalar; });
  const Group::Node* bias = peel(formula, at, ElementwiseOp::kAdd, [&](const Group::Node& node) {
    return loaded_by<Spread>(formula, node) != nullptr;
  });
  const auto* leaf = loaded_by<ProductLeaf>(formula, formula.nodes[at]);
  if (leaf == nullptr || (floor == nullptr && bias == nullptr)) return std::nullopt;

  Epilogue epilogue{*leaf};
  if (floor != nullptr) epilogue.floor = *formula.scalars[floor->operands[0]];
  if (bias == nullptr) return epilogue;
  const Spread& tensor = *loaded_by<Spread>(formula, *bias);
  const Shape& result = leaf->product->result.shape;
  const auto found = std::ranges::find(leaf->axes, result.size() - 1);
  const std::size_t columns = found == leaf->axes.end() ? kNewAxis : found - leaf->axes.begin();
  if (tensor.type.elements() != result.back() ||
      (result.back() > 1 && tensor.type.shape[columns] != result.back())) {
    return std::nullopt;
  }
  epilogue.bias = rearranged(tensor, {columns});
  return epilogue;
}

}  // namespace telemat
