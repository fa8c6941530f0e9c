#pragma once

#include <span>

#include "core/error.h"
#include "core/inference.h"
#include "core/program.h"
#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

/// Plans a program that `infer` has passed, with the `types` that it gave. Refuses one that is
/// estimated to take over `longest_seconds`. The plan depends on nothing but the arguments.
StatusOr<Plan> make_plan(const Program& program, std::span<const ValueType> types,
                         const Rates& rates, double longest_seconds);

}  // namespace telemat
