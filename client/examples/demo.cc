// Adds, multiplies and reduces matrices on a server, and checks each answer on this CPU.
// Usage: telemat-demo HOST:PORT
#include <telemat/client.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

namespace {

template <class T>
std::vector<T> random_matrix(std::int64_t rows, std::int64_t columns, unsigned seed) {
  std::mt19937 bits(seed);
  std::vector<T> values(rows * columns);
  for (T& value : values) {
    const int number = static_cast<int>(bits() % 20001) - 10000;
    value = static_cast<T>(number) / (std::is_integral_v<T> ? 100 : 10000);
  }
  return values;
}

template <class T>
std::vector<double> product_on_cpu(const std::vector<T>& a, const std::vector<T>& b,
                                   std::size_t k) {
  const std::size_t n = b.size() / k;
  std::vector<double> c(a.size() / k * n);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const auto factor = static_cast<double>(a[i]);
    double* row = &c[i / k * n];
    const T* terms = &b[i % k * n];
    for (std::size_t j = 0; j < n; ++j) row[j] += factor * terms[j];
  }
  return c;
}

template <class A, class B>
bool within(double tolerance, const std::vector<A>& got, const std::vector<B>& wanted) {
  return std::ranges::equal(got, wanted,
                            [=](double x, double y) { return std::abs(x - y) <= tolerance; });
}

class Demo {
 public:
  explicit Demo(const std::string& address)
      : gpu(address,
            {.on_job = [this](const auto& job) { device_seconds_ = job.compute_seconds; }}) {}

  /// Runs `work` twice, since the first run may compile a kernel, and checks and times the second.
  template <class Work, class Check>
  void show(const char* what, Work work, Check check) {
    work();
    const auto start = std::chrono::steady_clock::now();
    const auto result = work();
    const std::chrono::duration<double, std::milli> wall = std::chrono::steady_clock::now() - start;
    const double device_ms = device_seconds_ * 1e3;
    const bool right = check(result);
    std::printf("%-52s %10.2f %10.3f   %s\n", what, wall.count(), device_ms,
                right ? "matches the CPU" : "WRONG");
    all_right = all_right && right;
  }

  const telemat::Client gpu;
  bool all_right = true;

 private:
  double device_seconds_ = 0;
};

void show_sums(Demo& demo) {
  constexpr std::int64_t kSide = 4096;
  const auto a = random_matrix<float>(kSide, kSide, 1);
  const auto b = random_matrix<float>(kSide, kSide, 2);
  std::vector<float> expected(a.size());
  std::ranges::transform(a, b, expected.begin(), std::plus<>{});
  const telemat::Client& gpu = demo.gpu;

  std::vector<float> out(a.size());
  demo.show(
      "add 4096x4096 float32, sent there and back",
      [&] {
        (gpu.borrow(std::span{a}, {kSide, kSide}) + gpu.borrow(std::span{b}, {kSide, kSide}))
            .get_into(std::span{out});
        return &out;
      },
      [&](const auto* got) { return *got == expected; });

  const telemat::Tensor x = gpu.upload(std::span{a}, {kSide, kSide});
  const telemat::Tensor y = gpu.upload(std::span{b}, {kSide, kSide});
  demo.show(
      "add 4096x4096 float32, staying on the device",
      [&] {
        telemat::Tensor sum = x + y;
        gpu.wait(sum);
        return sum;
      },
      [&](const telemat::Tensor& got) { return got.get<float>() == expected; });
  demo.show(
      "sum of that sum", [&] { return sum(x + y).item<float>(); },
      [&](float got) {
        return std::abs(got - std::accumulate(expected.begin(), expected.end(), 0.0)) < 0.05;
      });
  demo.show(
      "argmax of each row of it", [&] { return argmax(x + y, 1).get<std::int64_t>(); },
      [&](const std::vector<std::int64_t>& got) {
        std::vector<std::int64_t> wanted;
        for (auto row = expected.begin(); row != expected.end(); row += kSide) {
          wanted.push_back(std::max_element(row, row + kSide) - row);
        }
        return got == wanted;
      });
}

template <class T>
void show_product(Demo& demo, const char* product_title, const char* max_title, double tolerance) {
  constexpr std::int64_t kM = 1000, kK = 768, kN = 1200;
  const auto a = random_matrix<T>(kM, kK, 3);
  const auto b = random_matrix<T>(kK, kN, 4);
  const std::vector<double> expected = product_on_cpu(a, b, kK);
  const telemat::Tensor x = demo.gpu.upload(std::span{a}, {kM, kK});
  const telemat::Tensor y = demo.gpu.upload(std::span{b}, {kK, kN});
  demo.show(
      product_title, [&] { return matmul(x, y).template get<T>(); },
      [&](const std::vector<T>& got) { return within(tolerance, got, expected); });
  demo.show(
      max_title, [&] { return max(matmul(x, y)).template item<T>(); },
      [&](T got) { return std::abs(got - std::ranges::max(expected)) <= tolerance; });
}

}  // namespace

int main(int argc, char** argv) try {
  telemat::tune_process();
  Demo demo(argc > 1 ? argv[1] : "127.0.0.1:50051");
  std::printf("%-52s %10s %10s\n", "", "client ms", "device ms");
  show_sums(demo);
  show_product<float>(demo, "matmul 1000x768 by 768x1200 float32", "max of that product", 1e-3);
  show_product<std::int32_t>(demo, "matmul 1000x768 by 768x1200 int32", "max of that product", 0);
  std::printf("\n%s", to_string(demo.gpu.status()).c_str());
  return demo.all_right ? 0 : 1;
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "telemat-demo: %s\n", failure.what()));
  return 1;
}
