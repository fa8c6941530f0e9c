// The median and the tail of many calls' times.
#pragma once

#include <cmath>

#include "bench/measure.h"

namespace telemat::bench {

/// By nearest rank, so the p99 of fewer than 100 samples is the slowest.
inline double percentile(std::vector<double>& samples, double share) {
  if (samples.empty()) throw std::runtime_error("no job finished in the time given");
  const auto rank = static_cast<std::ptrdiff_t>(std::ceil(share * samples.size()));
  std::ranges::nth_element(samples, samples.begin() + rank - 1);
  return samples[rank - 1];
}

inline Figures latency_figures(std::vector<double>& seconds) {
  return {{"median_ms", percentile(seconds, 0.5) * 1e3},
          {"p99_ms", percentile(seconds, 0.99) * 1e3},
          {"samples", static_cast<double>(seconds.size())}};
}

/// The times that `sample` returns, until there are `least` and they come to `seconds`.
template <class Sample>
std::vector<double> samples_for(double seconds, std::size_t least, Sample sample) {
  std::vector<double> samples;
  for (double spent = 0; spent < seconds || samples.size() < least;) {
    spent += samples.emplace_back(sample());
  }
  return samples;
}

/// The figures of calls made one at a time, after a warm-up. The rate is that of the median.
template <class Sample>
Figures one_at_a_time(double seconds, Sample sample) {
  sample();  // It may compile, which must not count as warming up.
  samples_for(seconds / 4, 2, sample);
  std::vector<double> samples = samples_for(seconds, 5, sample);
  return Figures{{"rate", 1 / percentile(samples, 0.5)}} + latency_figures(samples);
}

}  // namespace telemat::bench
