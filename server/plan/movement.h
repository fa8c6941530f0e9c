// Brings the elements of a tensor to the devices that need them.
#pragma once

#include "server/plan/spread.h"

namespace telemat {

enum class Strides : std::uint8_t {
  kAny,
  /// The same strides and alignment wherever the elements are, since kernels are chosen by them.
  kRepeatable,
};

/// The elements in `box`, on `device`. They are copied only if they must be.
View fetch(PlanBuilder& plan, const Spread& tensor, const Box& box, std::size_t device,
           Strides strides);

/// All of one part, on `device`.
View fetch_part(PlanBuilder& plan, const Spread& tensor, std::size_t part, std::size_t device);

/// A copy of a tensor that is not empty, cut as `split` says, with that axis outermost in memory.
Spread resplit(PlanBuilder& plan, const Spread& tensor, const Split& split);

}  // namespace telemat
