// What follows from a plan's steps and their order.
#pragma once

#include <vector>

#include "server/plan/plan.h"

namespace telemat {

/// Sets every step's `after`.
void link_steps(Plan& plan);

/// By device.
std::vector<Demand> demands_of(const Plan& plan);

/// Sets every step's `settled_bytes`.
void mark_settled_bytes(Plan& plan);

}  // namespace telemat
