// The benchmarks of whole formulas on resident operands.
#include <cmath>
#include <functional>
#include <numeric>

#include "bench/device_time.h"
#include "bench/products.h"

namespace telemat::bench {
namespace {

constexpr std::int64_t kTopRows = 4096;
constexpr std::int64_t kTopColumns = 65536;
constexpr std::int64_t kTop = 10;

constexpr std::int64_t kPoints = 1'000'000;
constexpr std::int64_t kFeatures = 128;
constexpr std::int64_t kCentres = 256;

void run_top_of(Bench& bench, const std::string& name, const std::vector<float>& data) {
  const std::vector<Tensor> x = copies(bench, data, {kTopRows, kTopColumns});
  TopKResult best;
  const double seconds = device_seconds(bench, best, [&](int i) { return topk(x[i], kTop); });
  const auto [values, indices] = bench.gpu.get(best.values, best.indices);
  std::vector<std::int64_t> order(kTopColumns);
  for (std::int64_t row = 0; row < kTopRows; ++row) {
    const float* const line = &data[row * kTopColumns];
    // From the back, so that ascending rows are as quick to check as random ones.
    std::iota(order.rbegin(), order.rend(), 0);
    std::ranges::partial_sort(order, order.begin() + kTop, {},
                              [&](std::int64_t at) { return std::pair{-line[at], at}; });
    for (std::int64_t i = 0; i < kTop; ++i) {
      require(indices.values<std::int64_t>()[row * kTop + i] == order[i] &&
                  values.values<float>()[row * kTop + i] == line[order[i]],
              name);
    }
  }
  report(bench, name, static_cast<double>(x[0].type().size_bytes()), seconds);
}

/// Whether 1,000 or so points have a label that is nearest, to float32's accuracy. The centres are
/// the first points.
bool are_nearest(const std::vector<std::int64_t>& labels, const std::vector<float>& points) {
  std::vector<double> distances(kCentres);
  for (std::int64_t point = 0; point < kPoints; point += 997) {
    for (std::int64_t centre = 0; centre < kCentres; ++centre) {
      const float* const x = &points[point * kFeatures];
      distances[centre] =
          std::inner_product(x, x + kFeatures, &points[centre * kFeatures], 0.0, std::plus<>{},
                             [](double a, double b) { return (a - b) * (a - b); });
    }
    if (!(distances.at(labels[point]) <= std::ranges::min(distances) + 1e-4)) return false;
  }
  return true;
}

bool are_means(const std::vector<float>& centres, const std::vector<std::int64_t>& labels,
               const std::vector<float>& points) {
  std::vector<double> sums(kCentres * kFeatures);
  std::vector<double> counts(kCentres);
  for (std::int64_t point = 0; point < kPoints; ++point) {
    ++counts.at(labels[point]);
    for (std::int64_t i = 0; i < kFeatures; ++i) {
      sums[labels[point] * kFeatures + i] += points[point * kFeatures + i];
    }
  }
  for (std::int64_t i = 0; i < kCentres * kFeatures; ++i) {
    if (!(std::abs(centres[i] - sums[i] / counts[i / kFeatures]) <= 1e-5)) return false;
  }
  return true;
}

}  // namespace

void run_fused_chain(Bench& bench) {
  const std::vector<float> a = random_values<float>(kSide * kSide, 30);
  const std::vector<float> b = random_values<float>(kSide * kSide, 31);
  const std::vector<float> weights = random_values<float>(kSide * kSide, 32);
  const Tensor x = bench.gpu.upload(std::span{a}, {kSide, kSide});
  const Tensor y = bench.gpu.upload(std::span{b}, {kSide, kSide});
  const Tensor w = bench.gpu.upload(std::span{weights}, {kSide, kSide});
  float got = 0;
  const double seconds = settled_median(
      [&] { return wall_seconds([&] { got = sum(power(x - y, 2) * w).item<float>(); }); });
  profile(bench, "fused_chain", seconds);
  double exact = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double difference = double{a[i]} - b[i];
    exact += difference * difference * weights[i];
    magnitude += difference * difference * std::abs(weights[i]);
  }
  // The terms cancel, and so do their roundings: the usual bound would pass nearly any answer.
  require(std::abs(got - exact) <= 1e-8 * magnitude, "fused_chain");
  report(bench, "eager", 3.0 * static_cast<double>(x.type().size_bytes()), seconds);
}

void run_add_transposed(Bench& bench) {
  constexpr std::int64_t kBlock = 64;
  std::vector<float> a = random_values<float>(kSide * kSide, 33);
  const std::vector<float> b = random_values<float>(kSide * kSide, 34);
  const std::vector<Tensor> x = copies(bench, a, {kSide, kSide});
  const std::vector<Tensor> y = copies(bench, b, {kSide, kSide});
  Tensor result;
  const double seconds =
      device_seconds(bench, result, [&](int i) { return x[i] + transpose(y[i]); });
  for (std::int64_t first = 0; first < kSide; first += kBlock) {
    for (std::int64_t i = 0; i < kSide; ++i) {
      for (std::int64_t j = first; j < first + kBlock; ++j) a[i * kSide + j] += b[j * kSide + i];
    }
  }
  require(result.get<float>() == a, "add_transposed");
  report(bench, "float32 16384x16384", 3.0 * static_cast<double>(x[0].type().size_bytes()),
         seconds);
}

void run_topk(Bench& bench) {
  std::vector<float> data = random_values<float>(kTopRows * kTopColumns, 35);
  run_top_of(bench, "random rows", data);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<float>(i % kTopColumns);
  run_top_of(bench, "ascending rows", data);
}

void run_kmeans_step(Bench& bench) {
  const std::vector<float> points = random_values<float>(kPoints * kFeatures, 36);
  const Tensor x = bench.gpu.upload(std::span{points}, {kPoints, kFeatures});
  const Tensor c =
      bench.gpu.upload(std::span{points}.first(kCentres * kFeatures), {kCentres, kFeatures});
  bench.gpu.wait(x, c);
  const auto run = [&](const std::string& name, const auto& doubled_products) {
    Tensor labels;
    std::vector<float> centres;
    const auto step = [&] {
      labels = argmin(sum(c * c, 1) - doubled_products(), 1);
      const Tensor means =
          segment_sum(x, labels, kCentres) /
          segment_sum(bench.gpu.ones({kPoints, 1}, DType::kFloat32), labels, kCentres);
      centres = means.get<float>();
    };
    const double seconds = settled_median([&] { return wall_seconds(step); });
    profile(bench, name, seconds);
    const std::vector<std::int64_t> got = labels.get<std::int64_t>();
    require(are_nearest(got, points) && are_means(centres, got, points), name);
    report(bench, name, 1, seconds);
  };
  run("2*x@c.T", [&] { return matmul(2 * x, transpose(c)); });
  run("2*(x@c.T)", [&] { return 2 * matmul(x, transpose(c)); });
}

}  // namespace telemat::bench
