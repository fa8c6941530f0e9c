#pragma once

#include <limits>
#include <span>

#include "core/error.h"
#include "core/inference.h"
#include "core/program.h"
#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

struct PlanBounds {
  double seconds = std::numeric_limits<double>::infinity();  ///< By estimate.
  std::size_t value_bytes = SIZE_MAX;                        ///< For any one result.
};

/// Plans a program that `infer` has passed, with the `types` that it gave. Refuses one that is
/// beyond `bounds`. The plan depends on nothing but the arguments.
StatusOr<Plan> make_plan(const Program& program, std::span<const ValueType> types,
                         const Rates& rates, const PlanBounds& bounds = {});

}  // namespace telemat
