#include "server/plan/estimate.h"

#include <algorithm>
#include <map>

namespace telemat {
namespace {

double distinct_bytes(const Layout& layout, const Shape& shape) {
  auto bytes = static_cast<double>(layout.element_bytes());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (layout.strides[axis] != 0) bytes *= static_cast<double>(shape[axis]);
  }
  return bytes;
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
  double bytes = distinct_bytes(launch.output, launch.shape);
  for (const Layout& input : launch.inputs) bytes += distinct_bytes(input, launch.shape);
  double seconds = bytes / rates.memory_bytes_per_second;
  if (const auto* product = std::get_if<ProductKernel>(&launch.kernel)) {
    double operations = 2;
    for (const std::int64_t length : launch.shape) operations *= static_cast<double>(length);
    seconds = std::max(
        seconds, operations / product_rate(launch.inputs[0].dtype, product->precision, rates));
  }
  return rates.launch_seconds + seconds;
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
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements += (shape[axis] - 1) * layout.strides[axis];
  }
  return {static_cast<std::uint64_t>(offset_bytes(layout)),
          static_cast<std::uint64_t>(elements * layout.element_bytes())};
}

}  // namespace telemat
