// The cost model.
#pragma once

#include "core/launch.h"
#include "core/program.h"
#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

double estimate_seconds(const Launch& launch, const Rates& rates);

double host_copy_seconds(std::size_t size_bytes, const Rates& rates);
double peer_copy_seconds(std::size_t size_bytes, const Rates& rates);

/// When a plan would end if it had the node to itself, and each device ran one step of each kind
/// at a time, as early as the edges allow.
double elapsed_seconds(const Plan& plan);

/// From the first to the last byte that `layout` touches over `shape`.
ByteRange footprint(const Layout& layout, const Shape& shape);

}  // namespace telemat
