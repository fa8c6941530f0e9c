// A search whose score matrix, at 200 GB or more, fits on no device.
#include <cmath>
#include <functional>
#include <future>
#include <numeric>
#include <set>

#include "bench/measure.h"

namespace telemat::bench {
namespace {

constexpr std::int64_t kQueries = 10'000;
constexpr std::int64_t kRows = 10'000'000;
constexpr std::int64_t kDimensions = 128;
constexpr std::int64_t kNeighbours = 10;
constexpr std::int64_t kChecked = 4;

/// A query's score for every row in float64, and the best of them in order.
struct Truth {
  std::int64_t query = 0;
  std::vector<double> scores = std::vector<double>(kRows);
  std::vector<double> best = std::vector<double>(kNeighbours);
};

Truth truth_of(std::int64_t query, const Array& queries, const Array& table) {
  const auto halves = queries.values<Float16>().subspan(query * kDimensions, kDimensions);
  const std::vector<double> wide(halves.begin(), halves.end());
  const Float16* const rows = table.values<Float16>().data();
  Truth truth{query};
  for (std::int64_t row = 0; row < kRows; ++row) {
    truth.scores[row] = std::inner_product(wide.begin(), wide.end(), rows + row * kDimensions, 0.0);
  }
  std::ranges::partial_sort_copy(truth.scores, truth.best, std::greater<>{});
  return truth;
}

/// Rounded scores may tie or swap, so each row found must only score as the right one does.
bool agrees(const Truth& truth, const std::vector<float>& values,
            const std::vector<std::int64_t>& indices, double tolerance) {
  std::set<std::int64_t> seen;
  for (std::int64_t i = 0; i < kNeighbours; ++i) {
    const std::int64_t at = truth.query * kNeighbours + i;
    const double bound = tolerance * std::abs(truth.best[i]);
    if (!seen.insert(indices[at]).second || !(std::abs(values[at] - truth.best[i]) <= bound) ||
        !(std::abs(truth.scores.at(indices[at]) - truth.best[i]) <= bound)) {
      return false;
    }
  }
  return true;
}

std::vector<Truth> some_truths(const Array& queries, const Array& table) {
  std::vector<std::future<Truth>> pending;
  pending.reserve(kChecked);
  for (std::int64_t i = 0; i < kChecked; ++i) {
    pending.push_back(std::async(std::launch::async, [&, i] {
      return truth_of((kQueries - 1) * i / (kChecked - 1), queries, table);
    }));
  }
  std::vector<Truth> truths;
  truths.reserve(kChecked);
  for (std::future<Truth>& truth : pending) truths.push_back(truth.get());
  return truths;
}

}  // namespace

void run_search(Bench& bench) {
  const Client& gpu = bench.gpu;
  const Tensor table = gpu.normal({kRows, kDimensions}, 40, DType::kFloat16);
  const Tensor queries = gpu.normal({kQueries, kDimensions}, 41, DType::kFloat16);
  gpu.wait(table, queries);
  const std::vector<Truth> truths = some_truths(queries.array(), table.array());
  for (const DType scores : {DType::kFloat16, DType::kFloat32}) {
    const std::string name = std::string(name_of(scores)) + " scores";
    const auto search = [&] {
      return topk(matmul(queries, transpose(table), {.out_dtype = scores}), kNeighbours);
    };
    TopKResult best = search();
    const Explanation plan = gpu.explain(best.values, best.indices);
    std::printf("%s:\n%s", name.c_str(), to_string(plan).c_str());
    std::fflush(stdout);
    const double seconds = median_of(3, [&] {
      best = search();
      return wall_seconds([&] { gpu.wait(best.values, best.indices); });
    });
    profile(bench, name, seconds);
    const std::vector<float> values = astype(best.values, DType::kFloat32).get<float>();
    const std::vector<std::int64_t> indices = best.indices.get<std::int64_t>();
    for (const Truth& truth : truths) {
      require(agrees(truth, values, indices, scores == DType::kFloat16 ? 0x1p-9 : 1e-5), name);
    }
    std::uint64_t peak_bytes = 0;
    for (const PlannedDevice& device : plan.devices) peak_bytes += device.peak_bytes;
    std::printf("%s: %.3f s, %.0f TFLOP/s, explained peak %.1f MiB\n\n", name.c_str(), seconds,
                2e-12 * kQueries * kRows * kDimensions / seconds,
                static_cast<double>(peak_bytes) / (1 << 20));
  }
}

}  // namespace telemat::bench
