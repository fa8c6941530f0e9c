// Square float32 products, from arrays of the client's to an array of the client's.
#include <limits>
#include <numeric>

#include "bench/latencies.h"

namespace telemat::bench {
namespace {

constexpr float kUnwritten = std::numeric_limits<float>::quiet_NaN();

struct Matrices {
  std::int64_t side;
  std::span<const float> a;
  std::span<const float> b;
  std::span<float> c;
};

/// The same in ordinary memory, with random operands.
struct OrdinaryMatrices {
  explicit OrdinaryMatrices(std::int64_t length) : side(length) {}

  Matrices views() { return {side, a, b, c}; }

  std::int64_t side;
  std::vector<float> a = random_values<float>(side * side, 50);
  std::vector<float> b = random_values<float>(side * side, 51);
  std::vector<float> c = std::vector<float>(side * side);
};

std::vector<double> times_vector(std::span<const float> matrix, const std::vector<double>& vector) {
  std::vector<double> result(vector.size());
  for_each_index(result.size(), [&](std::size_t row) {
    result[row] =
        std::inner_product(vector.begin(), vector.end(), &matrix[row * vector.size()], 0.0);
  });
  return result;
}

/// Freivalds' check, which reads every element: c v must equal a (b v).
bool holds_product(const Matrices& m) {
  const std::vector<double> v = random_values<double>(m.side, 52);
  const double bound = 2e-5 * static_cast<double>(m.side);
  return std::ranges::equal(
      times_vector(m.c, v), times_vector(m.a, times_vector(m.b, v)),
      [&](double got, double exact) { return std::abs(got - exact) <= bound; });
}

/// One result is checked whole before the timing and one after, and the rest at a few places.
Figures time_shipped(const Client& gpu, const Matrices& m, double seconds) {
  const std::string name = "the product of side " + std::to_string(m.side);
  const Shape shape{m.side, m.side};
  const auto multiply = [&] {
    matmul(gpu.borrow(m.a, shape), gpu.borrow(m.b, shape)).get_into(m.c);
  };
  const auto check_whole = [&] {
    std::ranges::fill(m.c, kUnwritten);
    multiply();
    require(holds_product(m), name);
  };
  check_whole();
  std::vector<std::pair<float*, float>> probes;
  for (std::size_t at = 0; at < m.c.size(); at += m.c.size() / 61) {
    probes.emplace_back(&m.c[at], m.c[at]);
  }
  Figures figures = one_at_a_time(seconds, [&] {
    for (const auto& [place, right] : probes) *place = kUnwritten;
    const double wall = wall_seconds(multiply);
    for (const auto& [place, right] : probes) require(std::abs(*place - right) <= 1e-2F, name);
    return wall;
  });
  check_whole();
  return figures;
}

Figures time_resident(const Client& gpu, const Matrices& m, double seconds) {
  const Tensor a = gpu.upload(m.a, {m.side, m.side});
  const Tensor b = gpu.upload(m.b, {m.side, m.side});
  gpu.wait(a, b);
  Tensor c;
  Figures figures = one_at_a_time(seconds, [&] {
    return wall_seconds([&] {
      c = matmul(a, b);
      gpu.wait(c);
    });
  });
  std::ranges::fill(m.c, kUnwritten);
  c.get_into(m.c);
  require(holds_product(m), "the resident product of side " + std::to_string(m.side));
  return figures;
}

void run_remote(Bench& bench, std::int64_t side, double usual_seconds) {
  OrdinaryMatrices matrices(side / bench.settings.shrink);
  const double seconds = bench.settings.seconds.value_or(usual_seconds);
  bench.output.add("TCP", time_shipped(bench.connect(Route::kTcp), matrices.views(), seconds));
  const Client local = bench.connect(Route::kSharedMemory);
  Figures figures = time_shipped(local, matrices.views(), seconds / 2);
  figures.push_back(shared_memory(local));
  bench.output.add("shared ring", figures);
}

}  // namespace

void run_remote_4096(Bench& bench) { run_remote(bench, 4096, 2); }

void run_remote_1024(Bench& bench) { run_remote(bench, 1024, 1); }

void run_shm_4096(Bench& bench) {
  const std::int64_t side = 4096 / bench.settings.shrink;
  const Client gpu = bench.connect(Route::kSharedMemory);
  const SharedArray<float> a = gpu.allocate<float>(side * side);
  const SharedArray<float> b = gpu.allocate<float>(side * side);
  const SharedArray<float> c = gpu.allocate<float>(side * side);
  if (!a.is_shared() || !b.is_shared() || !c.is_shared()) {
    throw std::runtime_error("the server did not take the arrays as shared memory");
  }
  fill_random(a.span(), 50);
  fill_random(b.span(), 51);
  bench.output.add("shared arrays", time_shipped(gpu, {side, a.span(), b.span(), c.span()},
                                                 bench.settings.seconds.value_or(1)));
}

void run_chart(Bench& bench) {
  const double seconds = bench.settings.seconds.value_or(0.12);
  const Client remote = bench.connect(Route::kTcp);
  const Client local = bench.connect(Route::kSharedMemory);
  for (std::int64_t side = 32; side <= 8192 / bench.settings.shrink; side *= 2) {
    OrdinaryMatrices matrices(side);
    const std::string size = " " + std::to_string(side);
    bench.output.add("TCP" + size, time_shipped(remote, matrices.views(), seconds));
    Figures figures = time_shipped(local, matrices.views(), seconds);
    figures.push_back(shared_memory(local));
    bench.output.add("shared ring" + size, figures);
    bench.output.add("resident" + size, time_resident(remote, matrices.views(), seconds));
  }
}

}  // namespace telemat::bench
