// The values and sizes that the random programs stay clear of.
#include <bit>
#include <cmath>
#include <limits>

#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

using Integers = std::vector<std::int64_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Extremes : public ::testing::Test {
 protected:
  template <class T>
  static InlineTensor vector_of(std::vector<T> values) {
    const Shape shape{std::ssize(values)};
    return tensor_of(std::move(values), shape);
  }

  template <class T>
  std::vector<T> result(const Operation& operation, decltype(Task::inputs) inputs) {
    return values_of<T>(rig_.run(task_of(operation, std::move(inputs))).bytes());
  }

  CheckedRig rig_{{.devices = 3, .capacity_bytes = 4096 * kKiB}};
};

TEST_F(Extremes, TopKRanksNanHighestAndTheZerosAlike) {
  const std::vector<double> numbers{-0.0, kInfinity, -kNan, 0, -kInfinity, -1, kNan, -0.0};
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    for (const Placement& placement : {Placement{}, kSharded}) {
      const Held x = rig_.upload(Plain{{dtype, {8}}, numbers}.tensor(), placement);
      EXPECT_EQ(result<std::int64_t>(TopK{8, {}, true}, {x}), (Integers{2, 6, 1, 0, 3, 7, 5, 4}));
      EXPECT_EQ(result<std::int64_t>(TopK{7, {.smallest = true}, true}, {x}),
                (Integers{4, 5, 0, 3, 7, 1, 2}));
    }
  }
}

TEST_F(Extremes, TopKKeepsTheBitsOfItsValues) {
  const std::vector<std::uint32_t> bits{0xffc00123, 0x80000000, 0};
  const Held x = rig_.upload(
      vector_of<float>({-1, std::bit_cast<float>(bits[1]), 0, std::bit_cast<float>(bits[0])}),
      kSharded);
  EXPECT_EQ(result<std::uint32_t>(TopK{3}, {x}), bits);
}

TEST_F(Extremes, IntegersWrap) {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  const InlineTensor x = vector_of<std::int64_t>({kLowest, -3});
  EXPECT_EQ(result<std::int64_t>(ElementwiseOp::kAbs, {x}), (Integers{kLowest, 3}));
  EXPECT_EQ(result<std::int64_t>(ElementwiseOp::kNegative, {x}), (Integers{kLowest, 3}));
  EXPECT_EQ(result<std::int64_t>(ElementwiseOp::kPower, {x, Scalar{std::int64_t{41}}}),
            (Integers{0, 420491770248316829}));
  EXPECT_EQ(result<std::int64_t>(TopK{1, {.smallest = true}}, {x}), Integers{kLowest});
}

TEST_F(Extremes, ASegmentSumLosesNoSmallTermsAndKeepsAnInfinity) {
  constexpr std::size_t kRows = 4099;
  std::vector<double> rows(kRows, 0x1p-54);
  std::vector<std::int8_t> labels(kRows);
  rows[0] = 1;
  rows[1] = kInfinity;
  labels[1] = labels[2] = 2;
  EXPECT_EQ(result<double>(SegmentSum{3}, {vector_of(rows), vector_of(labels)}),
            (std::vector{1 + 0x1p-42, 0.0, kInfinity}));
}

TEST_F(Extremes, ASegmentSumMayBeLargerThanItsScratch) {
  const Plain rows = pattern({5, 1100});
  const Plain labels{{DType::kInt16, {5}}, {69, 0, 64, 63, 69}};
  const Task task = task_of(SegmentSum{70}, {rows.tensor(), labels.tensor()}, kKept);
  EXPECT_EQ(
      expected_of(SegmentSum{70}, {rows, labels}).compare(rig_.download(rig_.run(task).held())),
      "");
}

}  // namespace
}  // namespace telemat::testing
