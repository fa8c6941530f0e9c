#pragma once

#include "server/plan/spread.h"

namespace telemat {

/// Declares `tensor` as the program's next output, which must be dense and, if it is cut, cut by
/// rows. Gives the tensor in that form, so that another output of it needs no second copy.
Spread plan_output(PlanBuilder& plan, Spread tensor, const Output& output);

}  // namespace telemat
