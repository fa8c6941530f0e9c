#include "server/plan/outputs.h"

#include "server/plan/lowering.h"
#include "server/plan/movement.h"

namespace telemat {
namespace {

std::vector<std::size_t> shard_devices(const PlanSetting& setting) {
  return setting.shard_over.empty() ? all_axes(setting.rates.size()) : setting.shard_over;
}

std::optional<Split> by_rows(const TensorType& type, const std::vector<std::size_t>& devices) {
  if (devices.size() < 2 || row_count(type) < 2) return std::nullopt;
  return Split::even(type.shape, 0, devices);
}

/// Empty if the tensor can stay where it is.
std::optional<Split> better_split(const PlanBuilder& plan, const Spread& tensor, bool kept,
                                  bool shard) {
  const PlanSetting& setting = plan.setting();
  const Split& split = tensor.split;
  std::vector<std::size_t> own = split.devices();
  // A concatenation leaves several parts on one device, which no client should see.
  const bool tidies = kept && !setting.spreads() && !plan.is_held(tensor.views);
  if (const std::set distinct(own.begin(), own.end()); tidies && distinct.size() < own.size()) {
    own.assign(distinct.begin(), distinct.end());
  } else if (split.is_cut() && split.axis == 0) {
    return std::nullopt;
  }
  std::vector<std::size_t> devices;
  if (shard) {
    devices = shard_devices(setting);
  } else if (kept && setting.worth_splitting(tensor.type)) {
    if (split.is_cut()) devices = own;
    if (!split.is_cut() && !is_dense(tensor.views[0])) devices = setting.spread_over;
  }
  if (std::optional<Split> rows = by_rows(tensor.type, devices)) return rows;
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

std::optional<Split> sharding_of(const PlanSetting& setting, const TensorType& type) {
  return by_rows(type, shard_devices(setting));
}

Spread plan_output(PlanBuilder& plan, Spread tensor, const Output& output) {
  const bool kept = !std::holds_alternative<Reply>(output.destination);
  if (tensor.type.elements() > 0) {
    if (const std::optional<Split> split = better_split(plan, tensor, kept, output.shard)) {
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
    // A concatenation may have one buffer as several of its parts.
    std::set<BufferId> taken;
    for (View& view : tensor.views) {
      if (!plan.can_keep(view) || !taken.insert(view.buffer).second) view = own_copy(plan, view);
    }
  }
  plan.keep(tensor.views);
  return tensor;
}

}  // namespace telemat
