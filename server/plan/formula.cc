#include "server/plan/formula.h"

#include <algorithm>

#include "core/signature.h"
#include "server/plan/reshaping.h"

namespace telemat {
namespace {

using Kind = Group::Kind;

template <class T>
std::size_t find_or_add(std::vector<T>& list, const T& item) {
  const auto at = static_cast<std::size_t>(std::ranges::find(list, item) - list.begin());
  if (at == list.size()) list.push_back(item);
  return at;
}

/// Gives the node of `into` that is the result of `other`.
std::size_t absorb(Formula& into, const Formula& other) {
  std::vector<std::size_t> places;
  places.reserve(other.nodes.size());
  for (Group::Node node : other.nodes) {
    for (std::size_t& operand : node.operands) {
      if (node.kind == Kind::kLoad) {
        operand = find_or_add(into.leaves, other.leaves[operand]);
      } else {
        operand = node.kind == Kind::kScalar ? find_or_add(into.scalars, other.scalars[operand])
                                             : places[operand];
      }
    }
    places.push_back(find_or_add(into.nodes, node));
  }
  return places.back();
}

template <class T>
std::vector<T> picked(const std::vector<T>& values, const AxisList& axes, T for_new_axis) {
  std::vector<T> result;
  result.reserve(axes.size());
  for (const std::size_t axis : axes)
    result.push_back(axis == kNewAxis ? for_new_axis : values[axis]);
  return result;
}

std::shared_ptr<PendingProduct> sliced(PendingProduct product, std::size_t axis,
                                       const Stride& pick) {
  product.result.shape[axis] = pick.count;
  for (Use& use : product.uses) {
    if (!use.varies_along(axis)) continue;
    use.tensor = sliced(use.tensor, std::ranges::find(use.axes, axis) - use.axes.begin(), pick);
  }
  return std::make_shared<PendingProduct>(std::move(product));
}

}  // namespace

Formula Formula::of(Spread tensor) {
  TensorType type = tensor.type;
  return of(std::move(tensor), std::move(type));
}

Formula Formula::of(Leaf leaf, TensorType type) {
  const DType dtype = type.dtype;
  return {std::move(type), {{Kind::kLoad, dtype, {0}}}, {std::move(leaf)}};
}

Formula Formula::constant(const Scalar& value, DType dtype) {
  return {{dtype, {}},
          {{Kind::kScalar, dtype, {0}}},
          {},
          {std::make_shared<const std::uint64_t>(operand_bits(value, dtype).value_or(0))}};
}

Group Formula::group() const {
  Group group{nodes, std::vector<std::uint64_t>(scalars.size())};
  std::ranges::transform(scalars, group.scalars.begin(), [](const auto& bits) { return *bits; });
  return group;
}

const Spread* Formula::tensor() const {
  if (nodes.size() > 1 || leaves.empty()) return nullptr;
  const auto* only = std::get_if<Spread>(leaves.data());
  return only != nullptr && only->type == type ? only : nullptr;
}

std::size_t Formula::count_products() const {
  return std::ranges::count_if(
      leaves, [](const Leaf& leaf) { return std::holds_alternative<ProductLeaf>(leaf); });
}

Formula combined(Group::Node node, std::span<const Formula> operands, const Shape& shape) {
  Formula result = broadcast(operands[0], shape);
  result.type.dtype = node.dtype;
  node.operands = {result.nodes.size() - 1};
  for (const Formula& operand : operands.subspan(1)) {
    node.operands.push_back(absorb(result, broadcast(operand, shape)));
  }
  result.nodes.push_back(std::move(node));
  return result;
}

Formula applied(ElementwiseOp op, std::span<const Formula> operands, const TensorType& type) {
  return combined({Kind::kApply, type.dtype, {}, op}, operands, type.shape);
}

Formula cast(Formula formula, DType dtype) {
  if (formula.type.dtype == dtype) return formula;
  formula.nodes.push_back({Kind::kCast, dtype, {formula.nodes.size() - 1}});
  formula.type.dtype = dtype;
  return formula;
}

Formula rearranged(Formula formula, const AxisList& axes) {
  formula.type.shape = picked<std::int64_t>(formula.type.shape, axes, 1);
  for (Leaf& leaf : formula.leaves) {
    std::visit(
        Overloaded{[&](Spread& tensor) { tensor = rearranged(std::move(tensor), axes); },
                   [&](Positions& at) { at.strides = picked<std::int64_t>(at.strides, axes, 0); },
                   [&](ProductLeaf& of) { of.axes = picked(of.axes, axes, kNewAxis); }},
        leaf);
  }
  return formula;
}

Formula broadcast(Formula formula, const Shape& shape) {
  if (formula.type.shape == shape) return formula;
  AxisList axes = all_axes(formula.type.shape.size());
  axes.insert(axes.begin(), shape.size() - axes.size(), kNewAxis);
  formula = rearranged(std::move(formula), axes);
  for (Leaf& leaf : formula.leaves) {
    auto* positions = std::get_if<Positions>(&leaf);
    for (std::size_t axis = 0; positions != nullptr && axis < shape.size(); ++axis) {
      if (formula.type.shape[axis] == 1) positions->strides[axis] = 0;
    }
  }
  formula.type.shape = shape;
  return formula;
}

Formula sliced(Formula formula, std::span<const Stride> picks) {
  for (std::size_t axis = 0; axis < picks.size(); ++axis) {
    const Stride& pick = picks[axis];
    formula.type.shape[axis] = pick.count;
    for (Leaf& leaf : formula.leaves) {
      if (auto* positions = std::get_if<Positions>(&leaf)) {
        positions->offset += pick.first * positions->strides[axis];
        positions->strides[axis] *= pick.step;
      } else if (auto* pending = std::get_if<ProductLeaf>(&leaf)) {
        if (pending->axes[axis] == kNewAxis) continue;
        pending->product = sliced(*pending->product, pending->axes[axis], pick);
      } else if (auto& tensor = std::get<Spread>(leaf); tensor.type.shape[axis] > 1) {
        tensor = sliced(tensor, axis, pick);
      }
    }
  }
  return formula;
}

}  // namespace telemat
