// Chooses the axis along which an operation's work is dealt to the devices.
#pragma once

#include <span>

#include "server/plan/spread.h"

namespace telemat {

/// An operand, and the axis of the operation's index space that each of its axes runs along. One
/// of length 1 is broadcast.
struct Use {
  Spread tensor;
  AxisList axes;

  std::size_t size_bytes() const { return tensor.type.size_bytes(); }
  bool varies_along(std::size_t axis) const;
  /// Whether each of its parts is just what the same part of `split` reads.
  bool follows(const Split& split) const;
  /// What is read of it in a box of the index space. Axes beyond the box are read whole.
  Box project(const Box& box) const;
};

/// The split of `space` that moves the fewest bytes, among those that leave some sharded operand
/// where it is. The result has the first axes of `space`, and any others are summed over. With no
/// sharded operand of any weight, the work is cut only if the job is too large for one device.
Split divide(const PlanSetting& setting, const Shape& space, std::span<const Use> uses,
             const TensorType& result);

}  // namespace telemat
