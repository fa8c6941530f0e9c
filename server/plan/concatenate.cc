#include <algorithm>

#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/reshaping.h"

namespace telemat {
namespace {

/// Each piece costs every later operation a launch of its own.
constexpr std::size_t kMostPieces = 32;

/// The operands stay where they are, as the parts of one tensor. An unsharded one joins the shard
/// beside it, or else the job's home, so that where it happened to be leaves no trace.
Spread in_pieces(PlanBuilder& plan, std::vector<Formula> operands, std::size_t axis,
                 const TensorType& type) {
  std::vector<Spread> tensors;
  tensors.reserve(operands.size());
  for (Formula& operand : operands) tensors.push_back(store(plan, std::move(operand)));
  const auto is_sharded = [&](const Spread& x) { return x.split.is_cut() && x.split.axis == axis; };
  const auto sharded = std::ranges::find_if(tensors, is_sharded);
  std::size_t device =
      sharded != tensors.end() ? sharded->split.parts[0].device : plan.setting().home;

  Spread result{type, {axis, {}}, {}};
  const auto append = [&](const View& view) {
    const std::int64_t first = result.views.empty() ? 0 : result.split.parts.back().range.end();
    device = plan.device_of(view);
    result.split.parts.push_back({device, {first, view.type.shape[axis]}});
    result.views.push_back(view);
  };
  for (const Spread& tensor : tensors) {
    if (is_sharded(tensor) || (!tensor.split.is_cut() && plan.setting().spreads())) {
      std::ranges::for_each(tensor.views, append);
    } else {
      append(fetch(plan, tensor, whole(tensor.type.shape), device, Strides::kRepeatable));
    }
  }
  return result;
}

}  // namespace

Spread plan_concatenate(PlanBuilder& plan, std::vector<Formula> operands, std::size_t axis,
                        const TensorType& type, bool must_be_dense) {
  const PlanSetting& setting = plan.setting();
  std::size_t pieces = 0;
  std::optional<Split> along;
  std::optional<Split> across;
  for (Formula& operand : operands) {
    operand = with_products_stored(plan, std::move(operand));
    const Split split = split_for(setting, operand);
    pieces += split.parts.size();
    std::optional<Split>& kind = split.axis == axis ? along : across;
    if (split.is_cut() && !kind) kind = split;
  }
  const bool large = type.size_bytes() >= setting.panel_bytes();
  if (!across && pieces <= kMostPieces &&
      (along || setting.spreads() || (large && !must_be_dense))) {
    return in_pieces(plan, std::move(operands), axis, type);
  }

  Split split = across.value_or(Split::none(type.shape, setting.home));
  if (!across && (along || setting.spreads())) {
    split = Split::even(type.shape, axis, along ? along->devices() : setting.spread_over);
  }
  Spread out =
      Spread::allocate(plan, type, split, with_outermost(all_axes(type.shape.size()), split.axis));
  std::int64_t first = 0;
  for (Formula& operand : operands) {
    const std::int64_t length = operand.type.shape[axis];
    store_into(plan, std::move(operand), sliced(out, axis, {first, length}));
    first += length;
  }
  return out;
}

}  // namespace telemat
