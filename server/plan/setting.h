// What the planner is told of the node, and of where a job and its inputs are.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

/// Where a program input is. It has no extents unless it is on the server.
struct InputSite {
  std::vector<Extent> extents{};
  std::vector<std::size_t> replicas{};  ///< Other devices that hold it, if it is not sharded.
};

/// The home, the devices of unsharded inputs and the replicas change only where a plan's steps run
/// and what it copies. They never change a kernel or its operands' layout, and so a result's bits.
struct PlanSetting {
  std::vector<Rates> rates{Rates{}};  ///< By device.
  std::vector<InputSite> inputs{};
  std::size_t home = 0;
  /// For a job that is too large for one device: those that share its large results.
  std::vector<std::size_t> spread_over{};
  std::size_t device_bytes = SIZE_MAX;  ///< The smallest device's capacity.
  std::size_t value_bytes = SIZE_MAX;   ///< The limit on any one result.
  double max_seconds = std::numeric_limits<double>::infinity();  ///< By estimate.

  bool spreads() const { return !spread_over.empty(); }

  /// The most of a large tensor that a device takes from others at a time.
  std::size_t panel_bytes() const {
    return std::bit_floor(std::clamp<std::size_t>(device_bytes / 16, 64, std::size_t{128} << 20));
  }

  /// Splitting a smaller result would cost more in steps than it saves in memory.
  bool worth_splitting(const TensorType& type) const {
    return type.size_bytes() >= panel_bytes() / 8;
  }
};

}  // namespace telemat
