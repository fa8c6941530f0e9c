#pragma once

#include <span>

#include "core/error.h"
#include "core/inference.h"
#include "core/program.h"
#include "server/plan/setting.h"

namespace telemat {

/// Plans a program that `infer` has passed, with the `types` that it gave. Refuses one that is
/// beyond the setting's limits. The plan depends on nothing but the arguments. If the program names
/// a device, that must be the setting's home.
StatusOr<Plan> make_plan(const Program& program, std::span<const ValueType> types,
                         const PlanSetting& setting);

/// Whether `make_plan` has given up, which says nothing of the program.
inline bool is_unfinished(const Status& status) { return absl::IsCancelled(status); }

/// A plan whose one output is a copy, on the setting's home, of its one input.
Plan make_copy_plan(const PlanSetting& setting);

}  // namespace telemat
