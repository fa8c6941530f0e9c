#include "server/plan/feed.h"

#include <algorithm>

#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/tiling.h"

namespace telemat {
namespace {

/// Dealt parts are small enough to be taken one at a time.
constexpr std::size_t kFewestDealtParts = 8;

/// A product is efficient with this many rows, and what is left of a tile is best spent on the
/// axes that are reduced.
constexpr std::int64_t kAmpleRows = 4096;

/// A broadcast or a generator can make a launch of any length out of a few bytes.
constexpr double kMostSlicesInATile = 16;

bool is_worth_tiling(const PlanSetting& setting, const PendingProduct& product) {
  const bool cut_along_k = std::ranges::any_of(product.uses, [&](const Use& use) {
    const Split& split = use.tensor.split;
    return split.is_cut() && use.axes[split.axis] == product.result.shape.size();
  });
  return cut_along_k ? setting.is_huge(product.result)
                     : product.result.size_bytes() > setting.tile_bytes();
}

}  // namespace

Feed::Feed(PlanBuilder& plan, const Formula& formula, std::vector<bool> reduced,
           const TensorType& result, std::size_t state_bytes)
    : plan_(plan),
      formula_(with_products_stored(
          plan, formula,
          [&](const PendingProduct& product) { return is_worth_tiling(plan.setting(), product); })),
      reduced_(std::move(reduced)) {
  add_uses();
  choose_split(result);
  add_bounds(state_bytes);
  // First, so that no device's copies wait behind another device's products.
  for (std::size_t part = 0; part < split_.parts.size() && formula_.count_products() > 0; ++part) {
    for (std::size_t use = 0; use < uses_.size(); ++use) {
      if (is_held(use)) take(use, part, split_.box(formula_.type.shape, part));
    }
  }
}

void Feed::add_uses() {
  for (const Leaf& leaf : formula_.leaves) {
    if (const auto* tensor = std::get_if<Spread>(&leaf)) {
      uses_.push_back({*tensor, all_axes(reduced_.size())});
    } else if (const auto* pending = std::get_if<ProductLeaf>(&leaf)) {
      for (Use use : pending->product->uses) {
        for (std::size_t& axis : use.axes) {
          axis = std::ranges::find(pending->axes, axis) - pending->axes.begin();
        }
        uses_.push_back(std::move(use));
      }
    }
  }
  largest_ = std::ranges::max_element(uses_, {}, &Use::size_bytes) - uses_.begin();
}

/// The work follows a sharded operand of any weight. Otherwise it is done where the largest one
/// is, unless that has no room.
void Feed::choose_split(const TensorType& result) {
  const PlanSetting& setting = plan_.setting();
  const Shape& shape = formula_.type.shape;
  const Use* sharded = nullptr;
  for (const Use& use : uses_) {
    const Split& own = use.tensor.split;
    if (!own.is_cut() || use.axes[own.axis] >= shape.size()) continue;
    if (sharded == nullptr || use.size_bytes() > sharded->size_bytes()) sharded = &use;
  }
  const std::size_t largest_bytes = uses_.empty() ? 0 : uses_[largest_].size_bytes();
  if (sharded != nullptr &&
      sharded->size_bytes() * sharded->tensor.split.parts.size() > largest_bytes) {
    split_ = {sharded->axes[sharded->tensor.split.axis], sharded->tensor.split.parts};
    return;
  }
  split_ = Split::none(shape, setting.home);
  if (setting.spreads() && result.size_bytes() > largest_bytes && result.elements() > 1 &&
      setting.worth_splitting(result)) {
    split_ = Split::even(shape, first_long_axis(result.shape), setting.spread_over);
    return;
  }
  if (uses_.empty() || uses_[largest_].tensor.split.is_cut()) return;

  const Spread& tensor = uses_[largest_].tensor;
  if (setting.spreads() && tensor.type.elements() > 1 &&
      setting.fills_a_device(largest_bytes + result.size_bytes())) {
    const std::size_t axis =
        uses_[largest_].axes[outermost_long_axis(tensor.views[0], tensor.type.shape)];
    if (axis >= shape.size()) return;
    std::vector<std::size_t> turns;
    while (turns.size() < kFewestDealtParts) {
      turns.insert(turns.end(), setting.spread_over.begin(), setting.spread_over.end());
    }
    split_ = Split::even(shape, axis, turns);
    dealt_ = true;
  } else if (!setting.crowded && !plan_.held_on(tensor.views[0], setting.home)) {
    split_ = Split::none(shape, tensor.split.parts[0].device);
  }
}

/// Whether a part has all that it needs of the use throughout, and not a tile at a time.
bool Feed::is_held(std::size_t use) const {
  const PlanSetting& setting = plan_.setting();
  if (!setting.spreads() || uses_[use].follows(split_)) return true;
  if (use == largest_ && !split_.is_cut() && !uses_[use].tensor.split.is_cut() &&
      !setting.fills_a_device(uses_[use].size_bytes())) {
    return true;
  }
  return uses_[use].size_bytes() <= setting.panel_bytes();
}

void Feed::add_bounds(std::size_t state_bytes) {
  const PlanSetting& setting = plan_.setting();
  const std::size_t rank = reduced_.size();
  const auto bound = [&](AxisList axes, std::size_t each, std::size_t most) {
    bounds_.push_back({std::move(axes), static_cast<double>(each), static_cast<double>(most)});
  };
  const auto bound_use = [&](const Use& use, std::size_t each, std::size_t most) {
    AxisList axes;
    for (std::size_t axis = 0; axis < use.axes.size(); ++axis) {
      const std::int64_t length = use.tensor.type.shape[axis];
      if (use.axes[axis] >= rank) each *= length;
      if (use.axes[axis] < rank && length > 1) axes.push_back(use.axes[axis]);
    }
    bound(std::move(axes), each, most);
  };

  std::size_t next = 0;
  for (const Leaf& leaf : formula_.leaves) {
    next += std::holds_alternative<Spread>(leaf) ? 1 : 0;
    const auto* pending = std::get_if<ProductLeaf>(&leaf);
    if (pending == nullptr) continue;
    const std::size_t size = size_of(pending->product->result.dtype);
    bound(all_axes(rank), size, setting.tile_bytes());
    // An operand may have to be converted or laid out anew.
    bound_use(uses_[next++], size, 2 * setting.tile_bytes());
    bound_use(uses_[next++], size, 2 * setting.tile_bytes());
    AxisList kept = all_axes(rank);
    std::erase_if(kept, [&](std::size_t axis) { return reduced_[axis]; });
    bound(std::move(kept), state_bytes, setting.tile_bytes() / 4);
  }
  for (std::size_t use = 0; use < uses_.size(); ++use) {
    if (is_held(use) || (dealt_ && use == largest_)) continue;
    bound_use(uses_[use], size_of(uses_[use].tensor.type.dtype), setting.panel_bytes());
  }
  const Rates& rates = setting.rates[0];
  if (uses_.empty() || uses_[largest_].tensor.type.elements() < formula_.type.elements()) {
    bounds_.push_back({all_axes(rank), formula_.group().cost() / rates.integer_ops,
                       kMostSlicesInATile * rates.slice_seconds});
  }
}

std::optional<std::size_t> Feed::axis_to_halve(const Bound& bound, const Shape& lengths) const {
  double size = bound.each;
  for (const std::size_t axis : bound.axes) size *= static_cast<double>(lengths[axis]);
  if (size <= bound.most) return std::nullopt;
  std::optional<std::size_t> best;
  bool first_kept = true;
  for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
    if (lengths[axis] == 1 || (!reduced_[axis] && !std::exchange(first_kept, false))) continue;
    if (std::ranges::count(bound.axes, axis) == 0) continue;
    if (!reduced_[axis] && lengths[axis] > kAmpleRows) return axis;
    if (!best || lengths[axis] > lengths[*best]) best = axis;
  }
  return best;
}

Shape Feed::tile_shape(Shape lengths) const {
  for (const Bound& bound : bounds_) {
    while (const std::optional<std::size_t> axis = axis_to_halve(bound, lengths)) {
      lengths[*axis] = halved(lengths[*axis]);
    }
  }
  return lengths;
}

View Feed::take(std::size_t index, std::size_t part, const Box& box) {
  const Use& use = uses_[index];
  const std::size_t device = split_.parts[part].device;
  const Box wanted = use.project(box);
  const std::pair key{index, part};
  if (!is_held(index)) {
    if (!dealt_ || index != largest_) {
      return fetch(plan_, use.tensor, wanted, device, Strides::kRepeatable);
    }
    // Its own device has no room to pack a tile, so its parts come whole, one at a time.
    std::erase_if(held_, [&](const auto& x) { return x.first.first == index && x.first != key; });
  }
  const Box all = use.project(split_.box(formula_.type.shape, part));
  if (!held_.contains(key)) {
    held_[key] = use.follows(split_) ? fetch_part(plan_, use.tensor, part, device)
                                     : fetch(plan_, use.tensor, all, device, Strides::kRepeatable);
  }
  return slice(held_[key], within(wanted, all));
}

View Feed::multiply(const ProductLeaf& leaf, std::size_t first_use, std::size_t part,
                    const Box& box) {
  TensorType type = leaf.product->result;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    if (leaf.axes[axis] != kNewAxis) type.shape[leaf.axes[axis]] = box[axis].length;
  }
  const View a = take(first_use, part, box);
  const View b = take(first_use + 1, part, box);
  const View out = plan_.allocate(split_.parts[part].device, type);
  lower_product(plan_, {leaf.product->precision}, a, b, out);
  return rearranged(Spread::of_rows(plan_, type, {out}), leaf.axes).views[0];
}

LocalFormula Feed::local(std::size_t part, const Box& box) {
  std::vector<View> views;
  std::size_t next = 0;
  for (const Leaf& leaf : formula_.leaves) {
    if (std::holds_alternative<Spread>(leaf)) {
      views.push_back(take(next++, part, box));
    } else if (const auto* pending = std::get_if<ProductLeaf>(&leaf)) {
      views.push_back(multiply(*pending, next, part, box));
      next += 2;
    }
  }
  return LocalFormula::of(formula_, box, views);
}

}  // namespace telemat
