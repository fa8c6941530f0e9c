#include <gtest/gtest.h>

#include "server/plan/tiler.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

constexpr DType kF32 = DType::kFloat32;

const Launch& launch_of(const Step& step) { return std::get<Launch>(step.action); }

TEST(Plan, DenseAxesMergeIntoOne) {
  const TensorRef x = resident({kF32, {3, 1, 5, 7}});
  const Plan plan = plan_of(one_node(ElementwiseOp::kAdd, {x, x}, kKept));
  ASSERT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(launch_of(plan.steps[0]).shape, Shape{105});
}

TEST(Plan, ATransposedOperandIsNotCopied) {
  const Program program{{resident({kF32, {300, 200}})},
                        {{Transpose{}, {0}}, {MatMulOptions{}, {1, 0}}},
                        {{2, kKept}}};
  const Plan plan = plan_of(program);
  ASSERT_EQ(plan.steps.size(), 1);
  const Product product(launch_of(plan.steps[0]));
  EXPECT_EQ(product.a.row_stride, 1);
  EXPECT_EQ(product.a.column_stride, 200);
}

TEST(Plan, AStackTimesAMatrixIsOneTallProduct) {
  const Plan plan = plan_of(one_node(
      MatMulOptions{}, {resident({kF32, {5, 100, 70}}), resident({kF32, {70, 90}})}, kKept));
  EXPECT_EQ(launch_of(plan.steps.at(0)).shape, (Shape{500, 90, 70}));
}

TEST(Plan, AChainHoldsTwoBuffersAtOnce) {
  Program program{{resident({kF32, {1024}})}, {}, {{100, kKept}}};
  for (std::size_t i = 0; i < 100; ++i) program.nodes.push_back({ElementwiseOp::kAdd, {i, 0}});
  EXPECT_EQ(plan_of(program).demands[0].peak_bytes, 2 * 4096);
}

TEST(Plan, StepsFollowTheWritersOfWhatTheyRead) {
  const InlineTensor x = tensor_of<float>({1, 2}, {2});
  const Plan plan = plan_of(one_node(ElementwiseOp::kAdd, {x, x}));
  ASSERT_EQ(plan.steps.size(), 4);
  EXPECT_EQ(plan.steps[2].after, (std::vector<StepId>{0, 1}));
  EXPECT_EQ(plan.steps[3].after, std::vector<StepId>{2});
}

TEST(Plan, SlicesOfALongProductCoverItsRowsOnceAndKeepKWhole) {
  const Plan plan = plan_of(one_node(
      MatMulOptions{}, {resident({kF32, {10'000, 3000}}), resident({kF32, {3000, 2000}})}, kKept));
  ASSERT_GT(plan.steps.size(), 5);
  std::uint64_t written = 0;
  for (const Step& step : plan.steps) {
    EXPECT_EQ(step.write->bytes.offset, written);
    EXPECT_EQ(Product(launch_of(step)).k, 3000);
    written = step.write->bytes.end();
  }
  EXPECT_EQ(written, 10'000 * 2000 * sizeof(float));
}

TEST(Plan, NoBatchOfLargeProductsExceedsAGrid) {
  const TensorRef x = resident({DType::kFloat16, {70'000, 2, 80}});
  Rates fast;
  fast.slice_seconds = 100;
  const Plan plan = plan_of(one_node(MatMulOptions{.transpose_b = true}, {x, x}, kKept), fast);
  std::int64_t batches = 0;
  for (const Step& step : plan.steps) {
    EXPECT_LE(launch_of(step).shape[0], 65'535);
    batches += launch_of(step).shape[0];
  }
  EXPECT_EQ(batches, 70'000);
}

TEST(Plan, AResultLargerThanTheDeviceIsRefusedBeforeItIsSliced) {
  const TensorType type{DType::kBool, {std::int64_t{1} << 40, 1, 65}};
  const Program program =
      one_node(MatMulOptions{.transpose_b = true}, {resident(type), resident(type)}, kKept);
  const auto types = must(infer(program, {{type}, {type}}));
  const InputSite site{{{0, {0, type.size_bytes()}}}};
  const PlanSetting setting{.inputs = {site, site}, .value_bytes = 1 << 30};
  EXPECT_EQ(reason_in(make_plan(program, types, setting)), "OUT_OF_MEMORY");
}

TEST(Tiler, BlocksAreWholeRows) {
  const TensorType type{kF32, {10'001, 1237}};
  std::uint64_t end = 0;
  const std::vector<ByteRange> blocks = row_blocks(type);
  ASSERT_GT(blocks.size(), 1);
  for (const ByteRange& block : blocks) {
    EXPECT_EQ(block.offset, end);
    EXPECT_EQ(block.size_bytes % (1237 * sizeof(float)), 0);
    end = block.end();
  }
  EXPECT_EQ(end, type.size_bytes());
}

}  // namespace
}  // namespace telemat::testing
