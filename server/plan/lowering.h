// Turns each operation into launches.
#pragma once

#include <span>
#include <variant>

#include "core/operations.h"
#include "core/promotion.h"
#include "server/plan/builder.h"

namespace telemat {

using Operand = std::variant<View, Scalar>;

/// Adds the steps of one checked operation whose result has `type`.
View lower(PlanBuilder& plan, const Operation& operation, std::span<const Operand> operands,
           const TensorType& type);

/// `operand` as a dense tensor of `dtype` that fills its buffer, copied only if it is not one.
View materialize(PlanBuilder& plan, const Operand& operand, DType dtype);

}  // namespace telemat
