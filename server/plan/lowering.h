// Turns work on one device into launches. Every view is on the output's device and is not empty.
#pragma once

#include <span>
#include <variant>

#include "core/operations.h"
#include "core/promotion.h"
#include "server/plan/builder.h"

namespace telemat {

using LocalOperand = std::variant<View, Scalar>;

/// Casts the operands to the dtype of `out`, which is contiguous, and applies `op` with
/// broadcasting. With no `op`, copies the one operand.
void lower_map(PlanBuilder& plan, std::optional<ElementwiseOp> op,
               std::span<const LocalOperand> operands, const View& out);
void lower_copy(PlanBuilder& plan, const View& from, const View& out);

/// A dense copy of `view`, as `dtype`.
View dense_copy(PlanBuilder& plan, const View& view, DType dtype);

/// `out` is dense. With a `part`, it takes state_words(op) int64 values for each output.
void lower_reduction(PlanBuilder& plan, const Reduction& reduction, const View& input,
                     const std::vector<bool>& reduced, const View& out,
                     std::optional<ReducePart> part = std::nullopt);

/// `states` has a row for each part, as lower_reduction wrote it. `out` is dense.
void lower_combine(PlanBuilder& plan, const CombineKernel& kernel, const View& states,
                   const View& out);

/// The three have one rank, of at least 2. `out` has dense rows, and is dense if it accumulates.
void lower_product(PlanBuilder& plan, const ProductKernel& kernel, View a, View b, const View& out);

}  // namespace telemat
