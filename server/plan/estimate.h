// The cost model.
#pragma once

#include "core/launch.h"
#include "core/program.h"
#include "core/rates.h"

namespace telemat {

double estimate_seconds(const Launch& launch, const Rates& rates);

/// For a copy between host and device.
double estimate_seconds(std::size_t size_bytes, const Rates& rates);

/// From the first to the last byte that `layout` touches over `shape`.
ByteRange footprint(const Layout& layout, const Shape& shape);

}  // namespace telemat
