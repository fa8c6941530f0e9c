#include "server/plan/estimate.h"

#include <algorithm>
#include <map>

#include "core/limbs.h"

namespace telemat {
namespace {

/// For each point of a launch that is not a product, roughly, in additions.
double cost_of(const Kernel& kernel) {
  constexpr double kSortCost = 200;
  const Group* group = group_of(kernel);
  const double own = group != nullptr ? group->cost() : 1;
  if (const auto* top = std::get_if<TopKernel>(&kernel)) {
    return own + std::min(static_cast<double>(top->ranking.k), kSortCost);
  }
  return own;
}

double product_rate(DType dtype, Precision precision, const Rates& rates) {
  if (!is_float(dtype)) return rates.integer_ops;
  if (dtype == DType::kFloat64) return rates.float64_flops;
  if (dtype != DType::kFloat32) return rates.half_flops;
  return precision == Precision::kTf32 ? std::max(rates.half_flops / 2, rates.float32_flops)
                                       : rates.float32_flops;
}

}  // namespace

double estimate_seconds(const Launch& launch, const Rates& rates) {
  if (uses_limbs(launch)) return limb_seconds(launch, rates);
  double bytes = distinct_bytes(launch.output, launch.shape);
  for (const Layout& input : launch.inputs) bytes += distinct_bytes(input, launch.shape);
  bytes += static_cast<double>(launch.output.reach * launch.output.element_bytes());
  double points = 1;
  for (const std::int64_t length : launch.shape) points *= static_cast<double>(length);
  const auto* product = std::get_if<ProductKernel>(&launch.kernel);
  const double arithmetic =
      product != nullptr
          ? 2 * points / product_rate(launch.inputs[0].dtype, product->precision, rates)
          : points * cost_of(launch.kernel) / rates.integer_ops;
  return rates.launch_seconds + std::max(bytes / rates.memory_bytes_per_second, arithmetic);
}

double host_copy_seconds(std::size_t size_bytes, const Rates& rates) {
  return rates.launch_seconds + static_cast<double>(size_bytes) / rates.link_bytes_per_second;
}

double peer_copy_seconds(std::size_t size_bytes, const Rates& rates) {
  return rates.launch_seconds + static_cast<double>(size_bytes) / rates.peer_bytes_per_second;
}

double elapsed_seconds(const Plan& plan) {
  std::map<std::pair<std::size_t, std::size_t>, double> free_at;
  std::vector<double> ends;
  for (const Step& step : plan.steps) {
    double& time = free_at[{step.device, step.action.index()}];
    for (const StepId earlier : step.after) time = std::max(time, ends[earlier]);
    time += step.seconds;
    ends.push_back(time);
  }
  return ends.empty() ? 0 : std::ranges::max(ends);
}

ByteRange footprint(const Layout& layout, const Shape& shape) {
  std::int64_t elements = 1 + layout.reach;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements += (shape[axis] - 1) * layout.strides[axis];
  }
  return {static_cast<std::uint64_t>(offset_bytes(layout)),
          static_cast<std::uint64_t>(elements * layout.element_bytes())};
}

}  // namespace telemat
