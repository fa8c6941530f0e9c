// k-means by Lloyd's algorithm. Each step is one job, and only one truth value comes back from it.
#include <cmath>
#include <cstdio>

#include "client/examples/examples.h"

namespace examples {
namespace {

using telemat::Tensor;

constexpr std::int64_t kClusters = 10;
constexpr int kMostRounds = 1000;

Tensor nearest_centre(const Tensor& x, const Tensor& centres) {
  return argmin(sum_squares(centres, 1) - 2 * matmul(x, transpose(centres)), 1);
}

Tensor step(const telemat::Client& gpu, const Tensor& x, const Tensor& centres) {
  const Tensor labels = nearest_centre(x, centres);
  const Tensor counts = segment_sum(gpu.ones({x.shape()[0], 1}), labels, kClusters);
  return where(counts > 0, segment_sum(x, labels, kClusters) / counts, centres);
}

/// Whether each centre is the mean of the rows nearest to it, and `cost` is right.
bool has_settled(const Dataset& data, const Dataset& centres, double cost) {
  std::vector<double> offsets(centres.values.size());
  double own_cost = 0;
  for (std::int64_t i = 0; i < data.rows; ++i) {
    const auto distance = [&](std::int64_t c) {
      return squared_distance(data.row(i), centres.row(c));
    };
    std::int64_t best = 0;
    for (std::int64_t c = 1; c < kClusters; ++c) best = distance(c) < distance(best) ? c : best;
    own_cost += distance(best);
    for (std::int64_t j = 0; j < data.columns; ++j) {
      offsets[best * data.columns + j] += data.row(i)[j] - centres.row(best)[j];
    }
  }
  return squared_distance(offsets, std::vector<double>(offsets.size())) <= 1e-12 * cost &&
         std::abs(own_cost - cost) <= 1e-9 * cost;
}

}  // namespace

bool kmeans(const telemat::Client& gpu, const Dataset& data) {
  const Tensor x = gpu.upload(std::span{data.values}, {data.rows, data.columns});
  Tensor centres = slice(x, {{.stop = kClusters}});
  int steps = 0;
  for (bool moved = true; moved && steps < kMostRounds; ++steps) {
    const Tensor next = step(gpu, x, centres);
    moved = any(next != centres).item<bool>();
    centres = next;
  }
  const auto cost = sum_squares(x - take(centres, nearest_centre(x, centres), 0)).item<double>();

  std::printf("sum of squared distances %.3f after %d steps\n", cost, steps);
  return has_settled(data, {kClusters, data.columns, centres.get<double>()}, cost);
}

}  // namespace examples
