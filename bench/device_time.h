// What the benchmarks of device time share.
#pragma once

#include <iterator>
#include <span>

#include "bench/measure.h"

namespace telemat::bench {

inline constexpr std::int64_t kSide = 16384;

/// A job does the work on this many copies of the operands, so that the steps run back to back,
/// as the baseline's do.
inline constexpr int kCopies = 4;

inline std::vector<Tensor> copies(Bench& bench, std::span<const float> values, const Shape& shape) {
  std::vector<Tensor> tensors(kCopies);
  std::ranges::generate(tensors, [&] { return bench.gpu.upload(values, shape); });
  return tensors;
}

inline std::vector<Tensor> tensors_of(const Tensor& result) { return {result}; }
inline std::vector<Tensor> tensors_of(const TopKResult& result) {
  return {result.values, result.indices};
}

/// The median device time for one `make(copy)`. `result` is left with the last.
template <class Result, class Make>
double device_seconds(Bench& bench, Result& result, Make make) {
  return median_of(21, [&] {
    std::vector<Tensor> tensors;
    for (int copy = 0; copy < kCopies; ++copy) {
      result = make(copy);
      std::ranges::move(tensors_of(result), std::back_inserter(tensors));
    }
    bench.gpu.wait(tensors);
    return bench.last_job.compute_seconds / kCopies;
  });
}

}  // namespace telemat::bench
