#include "server/plan/division.h"

#include <algorithm>

namespace telemat {
namespace {

/// It takes no notice of where unsharded operands are, so that the choice does not either.
double moved_bytes(const Split& split, std::span<const Use> uses, const TensorType& result) {
  const auto others = static_cast<double>(split.parts.size() - 1);
  double bytes =
      split.axis < result.shape.size() ? 0 : others * static_cast<double>(result.size_bytes());
  for (const Use& use : uses) {
    if (use.follows(split)) continue;
    const double copies = use.varies_along(split.axis) ? others / (others + 1) : others;
    bytes += copies * static_cast<double>(use.size_bytes());
  }
  return bytes;
}

std::optional<Split> cheapest(const Shape& space, std::span<const Use> uses,
                              const TensorType& result) {
  std::optional<Split> best;
  const auto consider = [&](const Split& split) {
    if (!best || moved_bytes(split, uses, result) < moved_bytes(*best, uses, result)) best = split;
  };
  for (const Use& use : uses) {
    const Split& own = use.tensor.split;
    if (own.is_cut()) consider({use.axes[own.axis], own.parts});
  }
  if (!best || best->axis < result.shape.size()) return best;
  // Partial sums of a large result can outweigh moving the operands.
  const std::vector<std::size_t> devices = best->devices();
  for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
    if (space[axis] >= std::ssize(devices)) consider(Split::even(space, axis, devices));
  }
  return best;
}

}  // namespace

bool Use::varies_along(std::size_t axis) const {
  const auto own = std::ranges::find(axes, axis);
  return own != axes.end() && tensor.type.shape[own - axes.begin()] > 1;
}

bool Use::follows(const Split& split) const {
  const Split& own = tensor.split;
  return own.is_cut() && axes[own.axis] == split.axis &&
         std::ranges::equal(own.parts, split.parts, {}, &Part::range, &Part::range);
}

Box Use::project(const Box& box) const {
  Box own = whole(tensor.type.shape);
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis].length > 1 && axes[axis] < box.size()) own[axis] = box[axes[axis]];
  }
  return own;
}

Split divide(const PlanSetting& setting, const Shape& space, std::span<const Use> uses,
             const TensorType& result) {
  std::size_t sharded_bytes = 0;
  const Use* largest_whole = nullptr;
  for (const Use& use : uses) {
    if (use.tensor.split.is_cut()) {
      sharded_bytes += use.size_bytes();
    } else if (largest_whole == nullptr || use.size_bytes() > largest_whole->size_bytes()) {
      largest_whole = &use;
    }
  }
  const std::size_t whole_bytes = largest_whole == nullptr ? 0 : largest_whole->size_bytes();
  const bool large = setting.spreads() && setting.worth_splitting(result) && result.elements() > 1;
  if (const std::optional<Split> split = cheapest(space, uses, result)) {
    const std::size_t parts = split->parts.size();
    const bool outweighed = std::max(sharded_bytes * parts, result.size_bytes()) <= whole_bytes;
    const bool too_few =
        large && parts < setting.spread_over.size() && result.size_bytes() > sharded_bytes;
    if (!outweighed && !too_few) return *split;
  }
  if (!setting.spreads()) return Split::none(space, setting.home);
  if (large) {
    const std::int64_t enough = std::ssize(setting.spread_over);
    auto axis = std::ranges::find_if(result.shape, [&](auto length) { return length >= enough; });
    if (axis == result.shape.end()) axis = std::ranges::max_element(result.shape);
    return Split::even(space, axis - result.shape.begin(), setting.spread_over);
  }
  if (largest_whole == nullptr) return Split::none(space, setting.home);
  const Spread& tensor = largest_whole->tensor;
  if (tensor.type.elements() > 1 && setting.fills_a_device(whole_bytes)) {
    const std::size_t axis = outermost_long_axis(tensor.views[0], tensor.type.shape);
    return Split::even(space, largest_whole->axes[axis], setting.spread_over);
  }
  return Split::none(space, setting.crowded ? setting.home : tensor.split.parts[0].device);
}

}  // namespace telemat
