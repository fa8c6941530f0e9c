// Values that are not yet stored: elementwise work that will run inside the kernel that needs it.
#pragma once

#include <array>
#include <memory>

#include "core/indexing.h"
#include "server/plan/division.h"

namespace telemat {

/// The int64 tensor whose elements are the offset plus their indices times the strides.
struct Positions {
  std::int64_t offset = 0;
  Shape strides;
  bool operator==(const Positions&) const = default;
};

/// A product that is not yet planned. Its index space is its result's axes, and then k.
struct PendingProduct {
  Precision precision = Precision::kFull;
  std::array<Use, 2> uses;
  TensorType result;  ///< With both m and n, even if an operand is a vector.
  std::optional<Spread> stored{};
};

struct ProductLeaf {
  std::shared_ptr<PendingProduct> product;
  AxisList axes;  ///< For each axis of the formula, the result's axis or kNewAxis.
  bool operator==(const ProductLeaf&) const = default;
};

/// Each has the formula's rank. A tensor is broadcast along its axes of length 1, and a product
/// never is.
using Leaf = std::variant<Spread, Positions, ProductLeaf>;

/// A Group, with what its loads read. Scalars are told apart by address, never by value.
struct Formula {
  TensorType type;
  std::vector<Group::Node> nodes;
  std::vector<Leaf> leaves{};
  std::vector<std::shared_ptr<const std::uint64_t>> scalars{};

  static Formula of(Spread tensor);
  static Formula of(Leaf leaf, TensorType type);
  /// It has no axes. The number must fit the dtype.
  static Formula constant(const Scalar& value, DType dtype);

  Group group() const;
  /// Null unless the formula is just one tensor.
  const Spread* tensor() const;
  std::size_t count_products() const;
};

/// A node over formulas that broadcast to `type`. What they have in common appears once.
Formula combined(Group::Node node, std::span<const Formula> operands, const Shape& shape);
Formula applied(ElementwiseOp op, std::span<const Formula> operands, const TensorType& type);
Formula cast(Formula formula, DType dtype);

Formula rearranged(Formula formula, const AxisList& axes);
/// If it adds elements, the formula must have no product.
Formula broadcast(Formula formula, const Shape& shape);
/// The steps are positive, and the result is not empty. A product becomes one of sliced operands.
Formula sliced(Formula formula, std::span<const Stride> picks);

}  // namespace telemat
