// Plans each operation, on one device or on several. The operation has passed inference, which
// gave `type`, and its result is not empty.
#pragma once

#include <span>
#include <variant>

#include "core/operations.h"
#include "core/promotion.h"
#include "server/plan/spread.h"

namespace telemat {

using Operand = std::variant<Spread, Scalar>;

/// Casts the operands to the result's dtype and applies `op`; with none, copies the one operand.
Spread plan_elementwise(PlanBuilder& plan, std::optional<ElementwiseOp> op,
                        std::span<const Operand> operands, const TensorType& type);

Spread plan_fill(PlanBuilder& plan, const Scalar& value, const TensorType& type);

Spread plan_reduction(PlanBuilder& plan, const Reduction& reduction, const Spread& input,
                      const TensorType& type);

Spread plan_product(PlanBuilder& plan, const MatMulOptions& options, const Spread& a,
                    const Spread& b, const TensorType& type);

}  // namespace telemat
