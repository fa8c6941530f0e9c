#include "server/plan/outputs.h"

#include "server/plan/lowering.h"
#include "server/plan/movement.h"

namespace telemat {
namespace {

/// Empty if the tensor can stay where it is.
std::optional<Split> better_split(const PlanSetting& setting, const Spread& tensor, bool kept,
                                  bool shard) {
  const Split& split = tensor.split;
  if (split.is_cut() && split.axis == 0) return std::nullopt;
  std::vector<std::size_t> devices;
  if (shard) {
    devices = setting.shard_over.empty() ? all_axes(setting.rates.size()) : setting.shard_over;
  } else if (kept && setting.worth_splitting(tensor.type)) {
    if (split.is_cut()) devices = split.devices();
    if (!split.is_cut() && !is_dense(tensor.views[0])) devices = setting.spread_over;
  }
  if (devices.size() > 1 && row_count(tensor.type) > 1) {
    return Split::even(tensor.type.shape, 0, devices);
  }
  return split.is_cut() ? std::optional(Split::none(tensor.type.shape, setting.home))
                        : std::nullopt;
}

/// A copy that moves bytes as they are needs no kernel.
View own_copy(PlanBuilder& plan, const View& view) {
  View out = plan.allocate(plan.device_of(view), view.type);
  plan.copy(view, out);
  return out;
}

}  // namespace

Spread plan_output(PlanBuilder& plan, Spread tensor, const Output& output) {
  const bool kept = !std::holds_alternative<Reply>(output.destination);
  if (tensor.type.elements() > 0) {
    if (const std::optional<Split> split =
            better_split(plan.setting(), tensor, kept, output.shard)) {
      tensor = resplit(plan, tensor, *split);
    }
    for (View& view : tensor.views) {
      if (!is_dense(view)) view = dense_copy(plan, view, view.type.dtype);
    }
  }
  if (!kept) {
    plan.reply(tensor.views);
    return tensor;
  }
  if (!plan.is_held(tensor.views)) {
    for (View& view : tensor.views) {
      if (!plan.can_keep(view)) view = own_copy(plan, view);
    }
  }
  plan.keep(tensor.views);
  return tensor;
}

}  // namespace telemat
