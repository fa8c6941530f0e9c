// Every path through the kernels, at sizes small enough for compute-sanitizer. The data are small
// integers, so that sums are exact in any order.
#include <cmath>
#include <numeric>
#include <random>

#include "core/shape.h"
#include "tests/support/backends.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

using Numbers = std::vector<double>;

struct Operand {
  Operand(DType dtype, const Shape& shape) : numbers(element_count(shape)) {
    std::minstd_rand random(numbers.size() + 1);
    std::vector<std::uint8_t> bytes(numbers.size() * size_of(dtype));
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::int64_t number = static_cast<std::int64_t>(random() % 15) - 7;
      numbers[i] = static_cast<double>(number);
      must(write_element(number, dtype, reinterpret_cast<std::byte*>(&bytes[i * size_of(dtype)])));
    }
    tensor = tensor_of(std::move(bytes), shape);
    tensor.type.dtype = dtype;
  }

  /// The element that broadcasts to position `index` of `shape`.
  double at(std::int64_t index, const Shape& shape) const {
    const Shape& own = tensor.type.shape;
    Shape strides = dense_strides(own);
    for (std::size_t i = 0; i < own.size(); ++i) strides[i] *= own[i] == 1 ? 0 : 1;
    strides.insert(strides.begin(), shape.size() - own.size(), 0);
    return numbers[offset_of(index, shape, strides)];
  }

  Numbers numbers;
  InlineTensor tensor;
};

double reduce_plainly(ReduceOp op, const Numbers& x) {
  const double sum = std::accumulate(x.begin(), x.end(), 0.0);
  if (op == ReduceOp::kSum) return sum;
  if (op == ReduceOp::kMin) return std::ranges::min(x);
  if (op == ReduceOp::kArgMax) return static_cast<double>(std::ranges::max_element(x) - x.begin());
  const auto n = static_cast<double>(x.size());
  return (std::inner_product(x.begin(), x.end(), x.begin(), 0.0) * n - sum * sum) / (n * n);
}

/// For each output, the elements that it folds.
std::vector<Numbers> group_by_output(const Operand& x, const Axes& axes) {
  const Shape& shape = x.tensor.type.shape;
  Shape kept = shape;
  for (const int axis : axes) kept[axis] = 1;
  Shape strides = dense_strides(kept);
  for (const int axis : axes) strides[axis] = 0;
  std::vector<Numbers> groups(element_count(kept));
  for (std::int64_t i = 0; i < std::ssize(x.numbers); ++i) {
    groups[offset_of(i, shape, strides)].push_back(x.numbers[i]);
  }
  return groups;
}

class KernelContract : public BackendTest {
 protected:
  void start(Devices devices) override { engine_ = must(Engine::open(std::move(devices), {})); }

  Numbers run(Program program) {
    const JobResult result = must(start_job(*engine_, std::move(program)).get());
    const InlineTensor& tensor = result.items.at(0).tensor;
    shape_ = tensor.type.shape;
    return visit_dtype(tensor.type.dtype, [&]<class T>(T) {
      const auto values =
          values_of<std::conditional_t<std::is_same_v<T, bool>, char, T>>(tensor.bytes);
      return Numbers(values.begin(), values.end());
    });
  }

  void check_reductions(DType dtype, std::initializer_list<ReduceOp> ops) {
    const std::vector<std::pair<Shape, Axes>> cases{
        {{1}, {0}},          {{300'001}, {0}},   {{262'144}, {0}},       {{1030, 4}, {1}},
        {{515, 16}, {1}},    {{77, 64}, {1}},    {{9, 4112}, {1}},       {{1031, 3}, {1}},
        {{70, 131}, {1}},    {{5, 20'011}, {1}}, {{4, 4100}, {0}},       {{40'000, 4}, {0}},
        {{1500, 132}, {0}},  {{3, 1031}, {0}},   {{1111, 131}, {0}},     {{50'021, 3}, {0}},
        {{7, 300, 12}, {1}}, {{7, 1, 12}, {1}},  {{30, 5, 700}, {0, 2}}, {{9, 4, 11, 6}, {0, 2}}};
    for (const auto& [shape, axes] : cases) {
      const Operand x(dtype, shape);
      const std::vector<Numbers> groups = group_by_output(x, axes);
      for (const ReduceOp op : ops) {
        const Numbers got = run(one_node(Reduction{op, {axes}}, {x.tensor}));
        ASSERT_EQ(got.size(), groups.size());
        for (std::size_t i = 0; i < got.size(); ++i) {
          const double wanted = reduce_plainly(op, groups[i]);
          ASSERT_NEAR(got[i], wanted, op == ReduceOp::kVar ? 2e-6 * wanted : 0)
              << name_of(op) << " of " << to_string(x.tensor.type) << " at " << i;
        }
      }
    }
  }

  void check_product(DType dtype, DType out, const Shape& left, const Shape& right) {
    const Operand a(dtype, left);
    const Operand b(dtype, right);
    const Numbers got = run(one_node(MatMulOptions{.out_dtype = out}, {a.tensor, b.tensor}));
    const std::int64_t m = left.end()[-2], k = left.back(), n = right.back();
    Shape a_shape = shape_, b_shape = shape_;
    a_shape.back() = b_shape.end()[-2] = k;
    const auto spread = [](const Operand& x, const Shape& shape) {
      Numbers all(element_count(shape));
      for (std::int64_t i = 0; i < std::ssize(all); ++i) all[i] = x.at(i, shape);
      return all;
    };
    const Numbers x = spread(a, a_shape), y = spread(b, b_shape);
    for (std::int64_t i = 0; i < std::ssize(got); ++i) {
      double wanted = 0;
      for (std::int64_t j = 0; j < k; ++j)
        wanted += x[i / n * k + j] * y[(i / n / m * k + j) * n + i % n];
      ASSERT_EQ(got[i], wanted) << to_string(a.tensor.type) << to_string(b.tensor.type) << i;
    }
  }

  std::unique_ptr<Engine> engine_;
  Shape shape_;  ///< Of the last result.
};

TEST_P(KernelContract, AddsInEveryLayout) {
  const std::vector<std::pair<Shape, Shape>> cases{{{}, {}},
                                                   {{3}, {3}},
                                                   {{20'011}, {20'011}},
                                                   {{37, 64}, {64}},
                                                   {{37, 64}, {37, 1}},
                                                   {{41, 1}, {1, 53}},
                                                   {{5, 1, 32}, {7, 1}},
                                                   {{2, 3, 1, 5}, {3, 4, 1}}};
  for (const auto& [left_type, right_type] : {std::pair{DType::kFloat32, DType::kFloat32},
                                              {DType::kInt8, DType::kInt8},
                                              {DType::kInt8, DType::kFloat64},
                                              {DType::kFloat16, DType::kBFloat16}}) {
    for (const auto& [left, right] : cases) {
      const Operand a(left_type, left);
      const Operand b(right_type, right);
      const Numbers got = run(one_node(ElementwiseOp::kAdd, {a.tensor, b.tensor}));
      ASSERT_EQ(shape_, broadcast(left, right));
      for (std::int64_t i = 0; i < std::ssize(got); ++i) {
        ASSERT_EQ(got[i], a.at(i, shape_) + b.at(i, shape_)) << to_string(a.tensor.type) << i;
      }
    }
  }
}

TEST_P(KernelContract, ReducesFloat32InEveryLayout) {
  check_reductions(DType::kFloat32,
                   {ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kArgMax, ReduceOp::kVar});
}

TEST_P(KernelContract, ReducesOtherWidthsInEveryLayout) {
  check_reductions(DType::kInt8, {ReduceOp::kSum, ReduceOp::kMin});
  check_reductions(DType::kFloat16, {ReduceOp::kArgMax});
  check_reductions(DType::kFloat64, {ReduceOp::kVar});
}

TEST_P(KernelContract, MultipliesInEveryLayout) {
  const std::vector<std::pair<Shape, Shape>> cases{
      {{1, 1}, {1, 1}},         {{30, 31}, {31, 29}},      {{64, 64}, {64, 64}},
      {{67, 131}, {131, 70}},   {{128, 96}, {96, 80}},     {{3, 5003}, {5003, 2}},
      {{40, 2000}, {2000, 35}}, {{3, 1, 5, 7}, {4, 7, 6}}, {{2, 1, 9, 70}, {3, 70, 66}}};
  for (const auto& [dtype, out] : {std::pair{DType::kFloat32, DType::kFloat32},
                                   {DType::kInt8, DType::kInt32},
                                   {DType::kInt64, DType::kInt64},
                                   {DType::kFloat16, DType::kFloat32}}) {
    for (const auto& [left, right] : cases) check_product(dtype, out, left, right);
  }
}

TELEMAT_ON_EVERY_BACKEND(KernelContract);

}  // namespace
}  // namespace telemat::testing
