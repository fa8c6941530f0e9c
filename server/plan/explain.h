#pragma once

#include <span>

#include "server/plan/plan.h"
#include "telemat/explanation.h"

namespace telemat {

/// The plan's kernels and copies. `methods` has the backend's word for each step that launches.
/// The devices are left to the caller, who knows their scratch and their room.
Explanation explain(const Plan& plan, std::span<const char* const> methods);

}  // namespace telemat
