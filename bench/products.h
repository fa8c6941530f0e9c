// What the benchmarks of products share.
#pragma once

#include <cmath>

#include "bench/measure.h"

namespace telemat::bench {

/// The median of what `sample` returns. Products reach the power limit, so it first runs for as
/// long as the clock takes to settle under that.
template <class Sample>
double settled_median(Sample sample) {
  constexpr double kSettleSeconds = 2;
  for (double spent = 0; spent < kSettleSeconds;) spent += sample();
  return median_of(21, sample);
}

/// Whether 61 or so elements of a square product, from the `first`, agree with float64.
template <class T>
bool is_product(const Array& got, const std::vector<T>& a, const std::vector<T>& b,
                std::int64_t first, double tolerance) {
  const std::int64_t side = got.shape()[0];
  for (std::int64_t at = first; at < side * side; at += side * side / 61) {
    double exact = 0;
    double magnitude = 0;
    for (std::int64_t k = 0; k < side; ++k) {
      const double term = static_cast<double>(a[at / side * side + k]) *
                          static_cast<double>(b[k * side + at % side]);
      exact += term;
      magnitude += std::abs(term);
    }
    const double rounding = sizeof(T) == 2 ? std::abs(exact) / 256 : 0;
    if (!(std::abs(got.values<T>()[at] - exact) <= tolerance * magnitude + rounding)) return false;
  }
  return true;
}

}  // namespace telemat::bench
