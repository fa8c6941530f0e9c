// Lets kernels use small inline operands and replies where they lie, in pinned host memory.
#pragma once

#include <span>

#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

/// Drops the copies to and from the host of the buffers that kernels pass over about once, and
/// marks those as in place. It changes no launch. `rates` is by device. The edges and the demands
/// must be worked out afterwards.
void use_in_place(Plan& plan, std::span<const Rates> rates);

}  // namespace telemat
