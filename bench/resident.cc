// The benchmarks whose operands are already on the device.
#include <array>
#include <cmath>
#include <functional>

#include "bench/device_time.h"
#include "bench/products.h"

namespace telemat::bench {
namespace {

/// One output of each reduction, in float64.
struct Expected {
  std::int64_t output = 0;
  double sum = 0, magnitude = 0, variance = 0;
  float max = -2;
  std::int64_t argmax = 0;
};

Expected expect(const float* first, std::int64_t count, std::int64_t stride) {
  Expected e;
  double squares = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const float x = first[i * stride];
    e.sum += x;
    e.magnitude += std::abs(x);
    squares += double{x} * x;
    if (x > e.max) {
      e.max = x;
      e.argmax = i;
    }
  }
  const auto n = static_cast<double>(count);
  e.variance = squares / n - (e.sum / n) * (e.sum / n);
  return e;
}

/// Up to 64 outputs, spread from the first to the last. An `axis` of -1 is all.
std::vector<Expected> expect_some(const std::vector<float>& data, const Shape& shape, int axis) {
  const std::int64_t outputs = axis < 0 ? 1 : shape[1 - axis];
  const std::int64_t length = shape[0] * shape[1] / outputs;
  const std::int64_t samples = std::min<std::int64_t>(outputs, length > (1 << 20) ? 4 : 64);
  std::vector<Expected> all;
  for (std::int64_t i = 0; i < samples; ++i) {
    const std::int64_t output = (outputs - 1) * i / std::max<std::int64_t>(samples - 1, 1);
    all.push_back(axis == 0 ? expect(&data[output], length, outputs)
                            : expect(&data[output * length], length, 1));
    all.back().output = output;
  }
  return all;
}

bool matches(ReduceOp op, const Array& got, const Expected& e) {
  if (op == ReduceOp::kArgMax) return got.values<std::int64_t>()[e.output] == e.argmax;
  const float value = got.values<float>()[e.output];
  if (op == ReduceOp::kMax) return value == e.max;
  if (op == ReduceOp::kVar) return std::abs(value - e.variance) <= 1e-5 * e.variance + 1e-9;
  return std::abs(value - e.sum) <= 2e-7 * e.magnitude;
}

template <class T>
void run_products(Bench& bench, const std::string& name, std::int64_t side, double tolerance) {
  // Five left operands by two right ones make ten different products.
  std::vector<std::vector<T>> hosts;
  std::vector<Tensor> operands;
  for (int i = 0; i < 7; ++i) {
    hosts.push_back(random_values<T>(side * side, 10 + i));
    operands.push_back(bench.gpu.upload(std::span{hosts.back()}, {side, side}));
  }
  std::vector<Tensor> products;
  const auto sample = [&] {
    products.clear();
    return wall_seconds([&] {
      for (int i = 0; i < 10; ++i) {
        products.push_back(
            matmul(operands[i / 2], operands[5 + i % 2], {.precision = Precision::kNative}));
      }
      bench.gpu.wait(products);
    });
  };
  const double seconds = settled_median(sample);
  profile(bench, name, seconds);
  for (int i = 0; i < 10; ++i) {
    require(is_product(products[i].array(), hosts[i / 2], hosts[5 + i % 2], i, tolerance), name);
  }
  report(bench, name, 20 * std::pow(side, 3), seconds);
}

}  // namespace

void run_add(Bench& bench) {
  std::vector<float> a = random_values<float>(kSide * kSide, 1);
  const std::vector<float> b = random_values<float>(kSide * kSide, 2);
  const std::vector<Tensor> x = copies(bench, a, {kSide, kSide});
  const std::vector<Tensor> y = copies(bench, b, {kSide, kSide});
  Tensor result;
  const double seconds = device_seconds(bench, result, [&](int i) { return x[i] + y[i]; });
  std::ranges::transform(a, b, a.begin(), std::plus<>{});
  require(result.get<float>() == a, "add");
  report(bench, "float32 16384x16384", 3.0 * static_cast<double>(x[0].type().size_bytes()),
         seconds);
}

void run_reduce(Bench& bench) {
  const std::vector<float> data = random_values<float>(kSide * kSide, 3);
  for (const Shape& shape : std::vector<Shape>{
           {kSide, kSide}, {1 << 26, 4}, {4, 1 << 26}, {1 << 22, 64}, {kSide - 1, kSide + 1}}) {
    const std::vector<Tensor> x = copies(bench, std::span{data}.first(shape[0] * shape[1]), shape);
    for (const int axis : {0, 1, -1}) {
      const std::vector<Expected> expected = expect_some(data, shape, axis);
      for (const ReduceOp op :
           {ReduceOp::kSum, ReduceOp::kMax, ReduceOp::kArgMax, ReduceOp::kVar}) {
        const std::string name = std::string(name_of(op)) + " " + to_string(x[0].type()) +
                                 (axis < 0 ? " all" : " axis " + std::to_string(axis));
        Tensor result;
        const double seconds = device_seconds(bench, result, [&](int i) {
          return reduce(op, x[i], {.axes = axis < 0 ? Axes{} : Axes{axis}});
        });
        const Array got = result.array();
        for (const Expected& e : expected) require(matches(op, got, e), name);
        report(bench, name, static_cast<double>(x[0].type().size_bytes() + got.bytes().size()),
               seconds);
      }
    }
  }
}

void run_matmul(Bench& bench) {
  run_products<BFloat16>(bench, "bfloat16 8192", 8192, 1e-5);
  run_products<float>(bench, "float32 4096", 4096, 1e-6);
  run_products<double>(bench, "float64 4096", 4096, 1e-14);
}

}  // namespace telemat::bench
