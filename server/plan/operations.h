// Plans each operation, on one device or on several. The operation has passed inference, which
// gave `type`, and its result is not empty. A result that no device could hold is refused through
// the builder.
#pragma once

#include <span>

#include "core/operations.h"
#include "server/plan/formula.h"

namespace telemat {

/// The formula's elements in memory. One that reads no tensor is cut as `wish` says, if it is set.
Spread store(PlanBuilder& plan, Formula formula, const std::optional<Split>& wish = std::nullopt);

/// The same into `out`, which has its type and any strides.
void store_into(PlanBuilder& plan, Formula formula, const Spread& out);

/// How the work of storing a formula that has no product would be dealt out.
Split split_for(const PlanSetting& setting, const Formula& formula);

/// Nothing is planned until the product is needed.
Formula pending_product(const MatMulOptions& options, const Spread& a, const Spread& b,
                        const TensorType& type);

/// Plans the formula's products, but for those that `stays` picks, and reads them as tensors.
Formula with_products_stored(PlanBuilder& plan, Formula formula,
                             const std::function<bool(const PendingProduct&)>& stays = {});

/// Empty unless the formula is a product with a bias, a floor or both, which its kernel can apply.
std::optional<Spread> product_with_epilogue(PlanBuilder& plan, const Formula& formula);

/// `input` is not empty.
Spread plan_reduction(PlanBuilder& plan, const Reduction& reduction, const Formula& input,
                      const TensorType& type);

/// The values, and then the indices.
std::array<Spread, 2> plan_topk(PlanBuilder& plan, const TopK& top, const Formula& input);

/// `rows` is not empty.
Spread plan_segment_sum(PlanBuilder& plan, const Spread& rows, const Spread& labels,
                        const TensorType& type);

/// The operands have the result's dtype, and none is empty. A result that `must_be_dense` is not
/// left in pieces.
Spread plan_concatenate(PlanBuilder& plan, std::vector<Formula> operands, std::size_t axis,
                        const TensorType& type, bool must_be_dense);

/// In both, an index out of range gives zero.
Spread plan_take(PlanBuilder& plan, const Spread& table, const Spread& indices, std::size_t axis,
                 const TensorType& type);
Spread plan_take_along_axis(PlanBuilder& plan, const Spread& table, const Spread& indices,
                            std::size_t axis, const TensorType& type);

/// Has the job fail unless all of these integers pass the check.
void plan_check(PlanBuilder& plan, const Spread& integers, RangeCheck check);

}  // namespace telemat
