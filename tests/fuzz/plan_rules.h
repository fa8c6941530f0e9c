#pragma once

#include <span>

#include "core/inference.h"
#include "server/plan/setting.h"

namespace telemat::fuzz {

/// Ends the process unless `plan` keeps the promises of plan.h and launch.h. It takes time in
/// proportion to the plan, however large the tensors are.
void require_sound(const Plan& plan, const Program& program, std::span<const ValueType> types,
                   const PlanSetting& setting);

}  // namespace telemat::fuzz
