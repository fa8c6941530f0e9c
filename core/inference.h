// Checks operations and works out the types of their results. Client and server both use it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/program.h"

namespace telemat {

/// What is known of a value before it is computed.
struct ValueType {
  TensorType tensor;
  std::optional<Scalar> scalar{};  ///< Set for a bare number; `tensor` is then its default.

  static ValueType of(const Scalar& scalar) { return {{default_dtype(scalar), {}}, scalar}; }
};

/// The operands' types must have passed check_type; the result's has.
StatusOr<TensorType> infer(const Operation& operation, std::span<const ValueType> operands);

/// The types of all values of `program`, by number, given those of its inputs.
StatusOr<std::vector<ValueType>> infer(const Program& program, std::vector<ValueType> inputs);

/// For each axis of `type`, whether `options` reduces it.
StatusOr<std::vector<bool>> reduced_axes(const ReduceOptions& options, const TensorType& type);

/// For each axis of the result, the operand's axis.
StatusOr<Axes> permutation(const Transpose& transpose, const TensorType& type);

}  // namespace telemat
