// The device time of the products that the tensor cores take in parts, with the cutting.
#include <random>

#include "bench/device_time.h"
#include "bench/products.h"

namespace telemat::bench {
namespace {

/// Two left operands and two right ones make up to four different products in one job, which run
/// back to back.
struct Factors {
  /// For one product. `last` is left with the first.
  double seconds(Bench& bench, Precision precision, int count = kCopies) {
    last = {};
    std::vector<Tensor> products;
    products.reserve(count);
    for (int i = 0; i < count; ++i) {
      products.push_back(matmul(a.at(i / 2), b.at(i % 2), {.precision = precision}));
    }
    bench.gpu.wait(products);
    last = products[0];
    return bench.last_job.compute_seconds / count;
  }

  double settled_seconds(Bench& bench, Precision precision) {
    return settled_median([&] { return kCopies * seconds(bench, precision); }) / kCopies;
  }

  std::array<Tensor, 2> a, b;
  Tensor last{};
};

template <class T>
Factors square_factors(Bench& bench, const std::vector<T>& a, const std::vector<T>& b,
                       std::int64_t side) {
  const auto upload = [&](std::span<const T> values) {
    return bench.gpu.upload(values, {side, side});
  };
  return {{upload(a), upload(a)}, {upload(b), upload(b)}};
}

bool used(const Bench& bench, std::string_view method) {
  return std::ranges::count(bench.last_job.methods, method) > 0;
}

void run_float32(Bench& bench, Precision judged) {
  const std::int64_t side = 8192 / bench.settings.shrink;
  std::vector<float> a = random_values<float>(side * side, 1);
  const std::vector<float> b = random_values<float>(side * side, 2);
  const auto measure = [&](const std::string& name, Precision precision) {
    Factors factors = square_factors(bench, a, b, side);
    const double seconds = factors.settled_seconds(bench, precision);
    require(is_product(factors.last.array(), a, b, 0, precision == Precision::kTf32 ? 1e-3 : 1e-6),
            name);
    report(bench, name, 2 * std::pow(side, 3), seconds);
  };
  measure("uniform", judged);
  if (judged == Precision::kFast) return measure("tf32", Precision::kTf32);
  for (std::int64_t row = 0; row < side; ++row) a[row * side] = 1e-40F;
  measure("a subnormal in each row", judged);
}

template <class T>
void run_integers(Bench& bench) {
  const std::int64_t side = 4096 / bench.settings.shrink;
  std::mt19937_64 random(1);
  std::vector<T> a(side * side);
  std::vector<T> b(side * side);
  for (const bool small : {false, true}) {
    const std::string name = small ? "from -128 to 127" : "full range";
    const auto next = [&]() -> T {
      return small ? static_cast<T>(random() % 256) - 128 : static_cast<T>(random());
    };
    std::ranges::generate(a, next);
    std::ranges::generate(b, next);
    Factors factors = square_factors(bench, a, b, side);
    const double seconds = factors.settled_seconds(bench, Precision::kFull);
    const std::vector<T> got = factors.last.get<T>();
    for (std::int64_t at = 0; at < side * side; at += side * side / 61) {
      std::uint64_t sum = 0;
      for (std::int64_t k = 0; k < side; ++k) {
        sum += static_cast<std::uint64_t>(a[at / side * side + k]) *
               static_cast<std::uint64_t>(b[k * side + at % side]);
      }
      require(got[at] == static_cast<T>(sum), name);
    }
    report(bench, name, 2 * std::pow(side, 3), seconds);
  }
}

/// Each is m, n and k. Most lie near where the planner turns from one method to the other.
std::vector<Shape> swept_shapes() {
  std::vector<Shape> shapes{
      {4096, 4096, 32},   {4096, 4096, 64},   {4096, 4096, 65},    {4095, 4097, 129},
      {2048, 2048, 128},  {2049, 2049, 200},  {16384, 16384, 48},  {16384, 16384, 256},
      {16384, 64, 16384}, {16384, 128, 4096}, {16384, 160, 16384}, {16384, 192, 1024},
      {16384, 256, 256},  {16383, 257, 4099}, {64, 16384, 16384},  {128, 8192, 8192},
      {192, 8192, 8192},  {257, 16383, 1001}, {256, 256, 16384},   {384, 384, 16384},
      {512, 512, 8192},   {513, 511, 16383},  {256, 1024, 4096},   {8191, 8193, 4097},
      {4095, 4097, 513},  {2281, 337, 6204},  {13672, 272, 9576},  {566, 793, 15751},
      {5362, 8673, 342},  {5592, 936, 168},   {251, 1368, 7711},   {376, 7056, 672},
      {1464, 744, 1928},  {2176, 5912, 120},  {3872, 440, 184},    {1000, 1824, 168}};
  for (const std::int64_t side : {256, 511, 512, 768, 1000, 1024, 1025, 1153, 1280, 1536, 2047,
                                  2048, 3001, 4096, 8192, 16384}) {
    shapes.push_back({side, side, side});
  }
  return shapes;
}

}  // namespace

void run_f32_full(Bench& bench) { run_float32(bench, Precision::kFull); }
void run_f32_fast(Bench& bench) { run_float32(bench, Precision::kFast); }
void run_int32_matmul(Bench& bench) { run_integers<std::int32_t>(bench); }
void run_int64_matmul(Bench& bench) { run_integers<std::int64_t>(bench); }

/// The default precision against `native`, which is cuBLAS's SGEMM, sample by sample in turn.
void run_product_sweep(Bench& bench) {
  double worst = 0;
  for (Shape shape : swept_shapes()) {
    for (std::int64_t& length : shape) length /= bench.settings.shrink;
    const std::string name = std::to_string(shape[0]) + " x " + std::to_string(shape[1]) + " x " +
                             std::to_string(shape[2]);
    const auto operations = static_cast<double>(2 * shape[0] * shape[1] * shape[2]);
    Factors factors;
    for (std::uint64_t i = 0; i < 2; ++i) {
      factors.a.at(i) = bench.gpu.normal({shape[0], shape[2]}, i, DType::kFloat32);
      factors.b.at(i) = bench.gpu.normal({shape[2], shape[1]}, 2 + i, DType::kFloat32);
      bench.gpu.wait(factors.a.at(i), factors.b.at(i));
    }
    const int count = operations < 2e11 ? kCopies : 1;
    std::vector<double> native(static_cast<std::size_t>(std::clamp(1e12 / operations, 3.0, 101.0)));
    std::vector<double> full(native.size());
    Tensor expected;
    for (std::size_t i = 0; i < native.size(); ++i) {
      expected = {};
      native[i] = factors.seconds(bench, Precision::kNative, count);
      expected = factors.last;
      full[i] = factors.seconds(bench, Precision::kFull, count);
    }
    const bool in_parts = used(bench, "bfloat16x3");
    require((norm(factors.last - expected) / norm(expected)).item<float>() < 1e-5, name);
    const auto median = [](std::vector<double>& seconds) {
      std::ranges::sort(seconds);
      return seconds[seconds.size() / 2];
    };
    const double ratio = median(full) / median(native);
    worst = std::max(worst, ratio);
    bench.output.add(name, {{"tflops", operations / median(full) / 1e12},
                            {"sgemm_tflops", operations / median(native) / 1e12},
                            {"time_ratio", ratio},
                            {"in_parts", in_parts ? 1.0 : 0.0}});
  }
  bench.output.add("worst", {{"time_ratio", worst}});
}

}  // namespace telemat::bench
