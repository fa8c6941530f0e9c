// Products of limbs at sizes that the planner would not give them, against exact sums. The CPU
// takes no notice of a limb span, and so checks the checks.
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <thread>

#include "core/limbs.h"
#include "core/shape.h"
#include "tests/support/backends.h"

namespace telemat::testing {
namespace {

struct LimbCase {
  std::int64_t m, n, k;
  std::int64_t span = k;
  bool transpose_a = false, transpose_b = false;
  std::int64_t batches = 1;  ///< b is the same for the outer of two batch axes.
  std::int64_t gap = 0;      ///< Elements before each tensor, and after each row of the result.
  bool accumulate = false, bias_and_floor = false;
};

const std::vector<LimbCase> kLimbCases{
    {.m = 1, .n = 1, .k = 65},
    {.m = 256, .n = 256, .k = 128},
    {.m = 129, .n = 257, .k = 70, .transpose_a = true, .gap = 1, .bias_and_floor = true},
    {.m = 301, .n = 66, .k = 450, .span = 128, .transpose_b = true, .gap = 3, .accumulate = true},
    {.m = 70, .n = 130, .k = 1100, .transpose_a = true, .transpose_b = true, .accumulate = true},
    {.m = 33, .n = 130, .k = 200, .span = 64, .batches = 2, .bias_and_floor = true},
    {.m = 260, .n = 20, .k = 90, .transpose_a = true, .batches = 3, .gap = 2},
    // More tasks than clusters, in two stripes.
    {.m = 2400, .n = 1900, .k = 3},
};

constexpr int kLimbFloor = -40;

template <class T>
Launch launch_of(const LimbCase& c, Precision precision) {
  const std::int64_t row = c.n + c.gap;
  const DType dtype = dtype_of<T>;
  Launch launch{
      ProductKernel{.precision = precision, .accumulate = c.accumulate, .limb_span = c.span},
      {c.m, c.n, c.k},
      {{dtype, c.gap, c.transpose_a ? Shape{1, 0, c.m} : Shape{c.k, 0, 1}},
       {dtype, c.gap, c.transpose_b ? Shape{0, c.k, 1} : Shape{0, 1, c.n}}},
      {dtype, c.gap, {row, 1, 0}}};
  if (c.batches > 1) {
    const auto prepend = [](Shape& to, std::int64_t outer, std::int64_t inner) {
      to.insert(to.begin(), {outer, inner});
    };
    prepend(launch.shape, c.batches, c.batches);
    prepend(launch.inputs[0].strides, c.batches * c.m * c.k, c.m * c.k);
    prepend(launch.inputs[1].strides, 0, c.batches == 2 ? c.k * c.n : 0);
    prepend(launch.output.strides, c.batches * c.m * row, c.m * row);
  }
  if (c.bias_and_floor) {
    launch.inputs.push_back({dtype, c.gap, Shape(launch.shape.size())});
    launch.inputs.back().strides.end()[-2] = 1;
    const T floor = kLimbFloor;
    std::memcpy(&std::get<ProductKernel>(launch.kernel).floor.emplace(), &floor, sizeof floor);
  }
  return launch;
}

/// The inputs' buffers, and then the output's.
template <class T>
using LimbBuffers = std::vector<std::vector<T>>;

template <class T, class Next>
LimbBuffers<T> buffers_for(const Launch& launch, Next next) {
  std::vector<Layout> layouts = launch.inputs;
  layouts.push_back(launch.output);
  LimbBuffers<T> buffers;
  for (const Layout& layout : layouts) {
    const std::int64_t last = element_count(launch.shape) - 1;
    auto& buffer =
        buffers.emplace_back(layout.offset + offset_of(last, launch.shape, layout.strides) + 1);
    std::ranges::generate(buffer, [&] { return static_cast<T>(next(buffers.size() - 1)); });
  }
  return buffers;
}

template <class T>
std::vector<T> exact_product(const Launch& launch, const LimbBuffers<T>& buffers) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  const Product p(launch);
  const auto& kernel = std::get<ProductKernel>(launch.kernel);
  std::vector<T> result = buffers.back();
  for (std::int64_t batch = 0; batch < element_count(p.batch); ++batch) {
    const auto start = [&](const Layout& layout, const MatrixLayout& matrix) {
      return layout.offset + offset_of(batch, p.batch, matrix.batch_strides);
    };
    const T* a = &buffers[0][start(launch.inputs[0], p.a)];
    const T* b = &buffers[1][start(launch.inputs[1], p.b)];
    T* c = &result[start(launch.output, p.c)];
    for (std::int64_t i = 0; i < p.m * p.n; ++i) {
      const std::int64_t row = i / p.n;
      const std::int64_t column = i % p.n;
      T& to = c[row * p.c.row_stride + column];
      Wide sum = kernel.accumulate ? static_cast<Wide>(to) : 0;
      for (std::int64_t k = 0; k < p.k; ++k) {
        sum += static_cast<Wide>(a[row * p.a.row_stride + k * p.a.column_stride]) *
               static_cast<Wide>(b[k * p.b.row_stride + column * p.b.column_stride]);
      }
      if (kernel.floor) sum += static_cast<Wide>(buffers[2][launch.inputs[2].offset + column]);
      to = kernel.floor ? std::max<T>(static_cast<T>(sum), kLimbFloor) : static_cast<T>(sum);
    }
  }
  return result;
}

class LimbProducts : public BackendTest {
 protected:
  static constexpr Stream kStream = Stream::kCompute0;
  using Methods = std::vector<std::string>;

  void SetUp() override {
    BackendTest::SetUp();
    if (device_ != nullptr && on_gpu() && device_->rates().limb_multiprocessors == 0) {
      GTEST_SKIP() << "needs Hopper";
    }
  }
  void start(Devices devices) override { device_ = std::move(devices.front()); }
  bool on_gpu() const { return GetParam() == "cuda"; }

  void copy(std::byte* to, const std::byte* from, std::size_t size) {
    must(device_->copy(kStream, to, from, size));
    const std::unique_ptr<Event> event = must(device_->record(kStream));
    while (!must(event->reached())) std::this_thread::yield();
  }

  /// Gives the methods that the kernels marked.
  template <class T>
  Methods check(const Launch& launch, const LimbBuffers<T>& buffers) {
    const auto launchable = device_->prepare(launch, {"a"});
    while (!must(launchable->ready())) std::this_thread::yield();
    const std::size_t scratch_bytes = std::max<std::size_t>(launchable->scratch_bytes(), 1);
    std::size_t most = scratch_bytes;
    for (const auto& buffer : buffers) most = std::max(most, buffer.size() * sizeof(T));
    const Buffer host = must(device_->allocate_pinned(most + kLimbMethods.size()));
    std::vector<Buffer> held;
    std::vector<const std::byte*> addresses;
    const auto upload = [&](std::size_t size) {
      addresses.push_back(held.emplace_back(must(device_->allocate(size))).get());
      copy(held.back().get(), host.get(), size);
    };
    for (const std::vector<T>& buffer : buffers) {
      std::memcpy(host.get(), buffer.data(), buffer.size() * sizeof(T));
      upload(buffer.size() * sizeof(T));
    }
    std::memset(host.get(), 0xff, scratch_bytes);
    upload(scratch_bytes);
    std::byte* marks = host.get() + most;
    std::memset(marks, 0, kLimbMethods.size());

    std::byte* output = held.end()[-2].get();
    must(launchable->run(kStream, {std::span{addresses}.first(launch.inputs.size()), output,
                                   held.back().get(), marks}));
    const std::vector<T> expected = exact_product(launch, buffers);
    copy(host.get(), output, expected.size() * sizeof(T));
    const T* got = reinterpret_cast<const T*>(host.get());
    const auto same = [](T a, T b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    const auto [right, wrong] = std::mismatch(expected.begin(), expected.end(), got, same);
    EXPECT_TRUE(right == expected.end())
        << "element " << wrong - got << " of " << ::testing::PrintToString(launch.shape) << " is "
        << *wrong << ", not " << *right;
    Methods methods;
    for (std::size_t i = 0; i < kLimbMethods.size(); ++i) {
      if (marks[i] != std::byte{}) methods.emplace_back(kLimbMethods.at(i));
    }
    return methods;
  }

  void expect_methods(const Methods& got, const Methods& wanted) const {
    EXPECT_EQ(got, on_gpu() ? wanted : Methods{});
  }

  /// Whole numbers from -most to most.
  std::int64_t within(std::int64_t most) {
    return std::uniform_int_distribution<std::int64_t>(-most, most)(random_);
  }

  void check_floats(Precision precision, const char* method) {
    for (const LimbCase& c : kLimbCases) {
      const Launch launch = launch_of<float>(c, precision);
      // Either operand in turn needs all its limbs, and the sums stay under 2^24.
      const std::size_t wide = c.transpose_a ? 1 : 0;
      const std::int64_t most = std::min<std::int64_t>((1 << 23) / c.k, 1 << 21);
      const auto next = [&](std::size_t buffer) { return within(buffer == wide ? most : 1); };
      expect_methods(check(launch, buffers_for<float>(launch, next)), {method});
    }
  }

  void check_refusals(Precision precision, const char* method) {
    for (const LimbCase& c : std::span{kLimbCases}.first(7)) {
      const Launch launch = launch_of<float>(c, precision);
      LimbBuffers<float> buffers =
          buffers_for<float>(launch, [&](std::size_t) { return within(9); });
      buffers[c.transpose_a ? 0 : 1][c.gap] = c.bias_and_floor ? NAN : INFINITY;
      // The value spoils 256 rows or 128 columns.
      const bool some_served = c.transpose_a ? c.m > 256 : c.n > 128;
      expect_methods(check(launch, buffers),
                     some_served ? Methods{"sgemm", method} : Methods{"sgemm"});
    }
  }

  template <class T>
  void check_integers() {
    const std::string all = absl::StrCat("int8x", sizeof(T));
    for (const LimbCase& c : kLimbCases) {
      const Launch launch = launch_of<T>(c, Precision::kFull);
      expect_methods(check(launch, buffers_for<T>(launch, [&](std::size_t) { return random_(); })),
                     {all});
    }
  }

  template <class T>
  void check_small_integers() {
    const Launch launch = launch_of<T>({.m = 9, .n = 40, .k = 300}, Precision::kFull);
    const int most = limb_count(launch);
    for (int pair = 0; pair < most * most; ++pair) {
      const std::array limbs{1 + pair / most, 1 + pair % most, 1};
      const auto next = [&](std::size_t buffer) {
        return within(std::int64_t{1} << (8 * limbs.at(buffer) - 2));
      };
      expect_methods(check(launch, buffers_for<T>(launch, next)),
                     {absl::StrCat("int8x", std::ranges::max(limbs))});
    }
  }

  template <class T>
  void check_extremes() {
    // The first has -128 in every limb, which gives the greatest sums.
    const Launch deep =
        launch_of<T>({.m = 2, .n = 3, .k = sizeof(T) == 4 ? 140'000 : 40'000}, Precision::kFull);
    const std::array extremes{static_cast<T>(0x7f7f7f7f7f7f7f80),
                              static_cast<T>(0x7f7f7f7f7f7f7f7f),
                              std::numeric_limits<T>::min(),
                              std::numeric_limits<T>::max(),
                              T{-128},
                              T{-1}};
    for (const T a : extremes) {
      for (const T b : {extremes[0], a}) {
        check(deep, buffers_for<T>(deep, [&](std::size_t buffer) { return buffer == 0 ? a : b; }));
      }
    }
  }

  std::unique_ptr<Device> device_;
  std::mt19937_64 random_{1};
};

TEST_P(LimbProducts, OfBFloat16) { check_floats(Precision::kFull, "bfloat16x3"); }
TEST_P(LimbProducts, OfFloat16) { check_floats(Precision::kFast, "float16x2"); }
TEST_P(LimbProducts, OfInt32) { check_integers<std::int32_t>(); }
TEST_P(LimbProducts, OfInt64) { check_integers<std::int64_t>(); }

TEST_P(LimbProducts, TakeFewerLimbsOfSmallIntegers) {
  check_small_integers<std::int32_t>();
  check_small_integers<std::int64_t>();
}

TEST_P(LimbProducts, WrapLongSumsOfExtremeIntegers) {
  check_extremes<std::int32_t>();
  check_extremes<std::int64_t>();
}

TEST_P(LimbProducts, LeaveToSgemmOnlyTheTilesThatNeedIt) {
  check_refusals(Precision::kFull, "bfloat16x3");
  check_refusals(Precision::kFast, "float16x2");
}

TELEMAT_ON_EVERY_BACKEND(LimbProducts);

}  // namespace
}  // namespace telemat::testing
