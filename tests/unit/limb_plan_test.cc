// Which products the planner gives to limbs, and how it tiles them.
#include <gtest/gtest.h>

#include "core/limbs.h"
#include "core/shape.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

constexpr Rates kHopperRates{.memory_bytes_per_second = 3e12,
                             .float32_flops = 5.2e13,
                             .integer_ops = 1e13,
                             .slice_seconds = 4e-3,
                             .limb_multiprocessors = 132,
                             .limb_flops = 8.9e14};

struct PlannedProduct {
  Shape size;  ///< Any batch axes, then m, n and k.
  DType dtype = DType::kFloat32;
  Precision precision = Precision::kFull;
  std::size_t device_bytes = std::size_t{78} << 30;
  Rates rates = kHopperRates;
  bool arriving = false;

  std::vector<Step> steps() const {
    Shape a = size;
    a.erase(a.end() - 2);
    Shape b = size;
    b.end()[-3] = b.back();
    b.pop_back();
    const std::vector<ValueType> types{{{dtype, a}}, {{dtype, b}}};
    const Program program = one_node(MatMulOptions{.precision = precision},
                                     {resident(types[0].tensor), resident(types[1].tensor)}, kKept);
    PlanSetting setting{.rates = {rates}, .device_bytes = device_bytes};
    for (const ValueType& type : types) {
      setting.inputs.push_back({{{0, {0, type.tensor.size_bytes()}}}, {}, arriving});
    }
    std::vector<Step> steps = must(make_plan(program, must(infer(program, types)), setting)).steps;
    std::erase_if(steps, [](const Step& step) {
      return !std::holds_alternative<ProductKernel>(std::get<Launch>(step.action).kernel);
    });
    return steps;
  }

  bool takes_limbs() const { return uses_limbs(std::get<Launch>(steps().at(0).action)); }
};

TEST(LimbPlans, TakeLargeProducts) {
  for (const DType dtype : {DType::kFloat32, DType::kInt32, DType::kInt64}) {
    for (const Shape& size : std::vector<Shape>{
             {1024, 1024, 1024}, {4095, 4097, 513}, {512, 512, 1 << 20}, {40, 512, 512, 512}}) {
      EXPECT_TRUE((PlannedProduct{size, dtype}.takes_limbs())) << ::testing::PrintToString(size);
    }
  }
  EXPECT_TRUE(
      (PlannedProduct{{2048, 2048, 2048}, DType::kFloat32, Precision::kFast}.takes_limbs()));
}

TEST(LimbPlans, LeaveSmallAndThinProducts) {
  for (const Shape& size : std::vector<Shape>{{512, 512, 512},
                                              {1, 16384, 16384},
                                              {16384, 64, 16384},
                                              {16384, 16384, 8},
                                              {4095, 4097, 129},
                                              {1000, 1824, 168},
                                              {50'000, 64, 64, 64}}) {
    EXPECT_FALSE(PlannedProduct{size}.takes_limbs()) << ::testing::PrintToString(size);
  }
}

TEST(LimbPlans, LeaveOtherPrecisionsTypesAndDevices) {
  const Shape size{4096, 4096, 4096};
  for (const Precision precision : {Precision::kNative, Precision::kTf32}) {
    EXPECT_FALSE((PlannedProduct{size, DType::kFloat32, precision}.takes_limbs()));
  }
  for (const DType dtype : {DType::kFloat64, DType::kBFloat16, DType::kInt16}) {
    EXPECT_FALSE((PlannedProduct{size, dtype}.takes_limbs()));
  }
  EXPECT_FALSE((PlannedProduct{.size = size, .rates = {}}.takes_limbs()));
  EXPECT_FALSE(
      (PlannedProduct{.size = {1024, 1024, 1024}, .device_bytes = 16 << 20}.takes_limbs()));
}

TEST(LimbPlans, CoverTheProductInShortStepsOfBoundedScratch) {
  for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
    for (const Shape& size : std::vector<Shape>{{8192, 8192, 8192},
                                                {16383, 16385, 9001},
                                                {1 << 20, 512, 300},
                                                {700, 900, 1 << 19},
                                                {3, 70, 1000, 1000, 1000}}) {
      for (const auto& [gibibytes, most_mebibytes] : {std::pair{78, 1024}, std::pair{2, 128}}) {
        std::int64_t points = 0;
        for (const Step& step : PlannedProduct{size, dtype, Precision::kFull,
                                               static_cast<std::size_t>(gibibytes) << 30}
                                    .steps()) {
          const auto& launch = std::get<Launch>(step.action);
          ASSERT_TRUE(uses_limbs(launch)) << ::testing::PrintToString(size);
          EXPECT_LE(LimbGeometry(launch).scratch_bytes, static_cast<std::size_t>(most_mebibytes)
                                                            << 20);
          EXPECT_LE(step.seconds, 2 * kHopperRates.slice_seconds);
          points += element_count(launch.shape);
        }
        EXPECT_EQ(points, element_count(size));
      }
    }
  }
}

TEST(LimbPlans, GiveStreamedPiecesTheSpanOfTheWhole) {
  for (const Shape& size : std::vector<Shape>{{4096, 4096, 4096}, {1024, 512, 65536}}) {
    const auto span_of = [](const Step& step) {
      return std::get<ProductKernel>(std::get<Launch>(step.action).kernel).limb_span;
    };
    const std::vector<Step> whole = PlannedProduct{size}.steps();
    const std::vector<Step> pieces = PlannedProduct{.size = size, .arriving = true}.steps();
    ASSERT_EQ(whole.size(), 1);
    EXPECT_GT(pieces.size(), 1);
    EXPECT_GT(span_of(whole[0]), 0);
    for (const Step& piece : pieces) EXPECT_EQ(span_of(piece), span_of(whole[0]));
  }
}

}  // namespace
}  // namespace telemat::testing
