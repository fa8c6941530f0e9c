#pragma once

#include <vector>

#include "client/src/shipment.h"

namespace telemat::detail {

/// Positions in a shipment's uploads. Those of one group are sent together, row by row.
using UploadGroups = std::vector<std::vector<std::size_t>>;

inline constexpr std::size_t kLargestUploadGroup = 4;

/// The order that lets the job start soonest: first what it needs whole, and last a group whose
/// first rows give the first rows of a result. Any order gives the same result.
UploadGroups order_uploads(const Shipment& shipment);

}  // namespace telemat::detail
