#pragma once

#include "server/plan/spread.h"

namespace telemat {

/// How an output that is to be sharded would be cut, if it could be.
std::optional<Split> sharding_of(const PlanSetting& setting, const TensorType& type);

/// Declares `tensor` as the program's next output, which must be dense and, if it is cut, cut by
/// rows. Gives the tensor in that form, so that another output of it needs no second copy.
Spread plan_output(PlanBuilder& plan, Spread tensor, const Output& output);

}  // namespace telemat
