// What the planner is told of the node, and of where a job and its inputs are.
#pragma once

#include <algorithm>
#include <atomic>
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
  bool arriving = false;                ///< Its upload is under way.
  bool operator==(const InputSite&) const = default;
};

/// The home, the devices of unsharded inputs, the replicas and what is arriving change only where a
/// plan's steps run, what it copies and how it is cut by rows. They never change a result's bits.
struct PlanSetting {
  std::vector<Rates> rates{Rates{}};  ///< By device.
  std::vector<InputSite> inputs{};
  std::size_t home = 0;
  /// For a job that is too large for one device: where each part of a large result goes.
  /// Only their number affects the cuts, and one may come twice.
  std::vector<std::size_t> spread_over{};
  /// Those that share an output that is to be sharded; all, if it is empty.
  std::vector<std::size_t> shard_over{};
  /// An operand's own device has no room, so even a reduction of it must come to the home.
  bool crowded = false;
  std::size_t device_bytes = SIZE_MAX;  ///< The smallest device's capacity.
  std::size_t value_bytes = SIZE_MAX;   ///< The limit on any one result.
  double max_seconds = std::numeric_limits<double>::infinity();  ///< By estimate, on any device.

  /// The planner gives up once it has done this much work, or the flag is set. A unit is a
  /// microsecond or two. Neither changes a plan that is finished.
  std::size_t most_work = SIZE_MAX;
  const std::atomic<bool>* abandoned = nullptr;

  bool operator==(const PlanSetting&) const = default;

  bool spreads() const { return !spread_over.empty(); }

  /// The most of a large tensor that a device takes from others at a time.
  std::size_t panel_bytes() const {
    return std::bit_floor(std::clamp<std::size_t>(device_bytes / 16, 64, std::size_t{128} << 20));
  }

  /// A product that is larger than this runs in tiles if it only feeds reductions.
  std::size_t tile_bytes() const {
    return std::bit_floor(std::clamp<std::size_t>(device_bytes / 16, 64, std::size_t{1} << 30));
  }

  /// What a job that is not spread must leave free for its launches. Limbs take the most.
  std::size_t most_scratch_bytes() const {
    const auto has_limbs = [](const Rates& each) { return each.limb_multiprocessors > 0; };
    return !spreads() && std::ranges::any_of(rates, has_limbs) ? tile_bytes() : panel_bytes();
  }

  /// For a product whose operands and result come to `bytes`: less if they crowd a device.
  std::size_t scratch_bytes(double bytes) const {
    return 4 * bytes > static_cast<double>(device_bytes) ? panel_bytes() : most_scratch_bytes();
  }

  /// Such a value is computed again for each of its users, rather than stored.
  bool is_huge(const TensorType& type) const { return type.size_bytes() > device_bytes / 4; }

  /// Whether a device that holds this much has too little left to work in.
  bool fills_a_device(std::size_t bytes) const { return bytes + 2 * panel_bytes() > device_bytes; }

  /// Splitting a smaller result would cost more in steps than it saves in memory.
  bool worth_splitting(const TensorType& type) const {
    return type.size_bytes() >= panel_bytes() / 8;
  }
};

}  // namespace telemat
