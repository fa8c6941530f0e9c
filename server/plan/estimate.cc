#include "server/plan/estimate.h"

#include <algorithm>

namespace telemat {
namespace {

double distinct_bytes(const Layout& layout, const Shape& shape) {
  auto bytes = static_cast<double>(size_of(layout.dtype));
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

double estimate_seconds(std::size_t size_bytes, const Rates& rates) {
  return rates.launch_seconds + static_cast<double>(size_bytes) / rates.link_bytes_per_second;
}

ByteRange footprint(const Layout& layout, const Shape& shape) {
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements += (shape[axis] - 1) * layout.strides[axis];
  }
  return {static_cast<std::uint64_t>(offset_bytes(layout)),
          static_cast<std::uint64_t>(elements) * size_of(layout.dtype)};
}

}  // namespace telemat
