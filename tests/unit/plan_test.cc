#include <gtest/gtest.h>

#include "core/shape.h"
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

TEST(Plan, MorePanelsThanAPlanHasStepsAreRefusedBeforeTheyAreListed) {
  constexpr std::int64_t kLong = std::int64_t{1} << 44;
  const auto refusal = [](const Operation& operation, const TensorType& a, const TensorType& b) {
    const Program program = one_node(operation, {resident(a), resident(b)}, kKept);
    const PlanSetting setting{.rates = std::vector<Rates>(4),
                              .inputs = {{even_extents(a, 2)}, {even_extents(b, 4)}},
                              .spread_over = {0, 1, 2, 3},
                              .device_bytes = 4 << 20};
    return reason_in(make_plan(program, must(infer(program, {{a}, {b}})), setting));
  };
  EXPECT_EQ(refusal(MatMulOptions{}, {kF32, {8, kLong}}, {kF32, {kLong, 8}}), "LIMIT_EXCEEDED");
  for (const Shape& shape : {Shape{kLong}, Shape{1 << 12, 1 << 14, 1 << 20}}) {
    EXPECT_EQ(refusal(ElementwiseOp::kAdd, {kF32, shape}, {kF32, shape}), "LIMIT_EXCEEDED");
  }
}

// Going on after the refusal would visit each of 16,384 runs for each of as many owners.
TEST(Plan, ASegmentSumOfTooManyRunsIsGivenUpOnceItIsRefused) {
  constexpr std::int64_t kRows = std::int64_t{1} << 36;
  const TensorType rows{kF32, {kRows, 64}};
  const TensorType labels{DType::kInt32, {kRows}};
  const Program program = one_node(SegmentSum{1 << 20}, {resident(rows), resident(labels)}, kKept);
  const PlanSetting setting{.inputs = {{even_extents(rows, 1)}, {even_extents(labels, 1)}}};
  EXPECT_EQ(reason_in(make_plan(program, must(infer(program, {{rows}, {labels}})), setting)),
            "LIMIT_EXCEEDED");
}

constexpr Rates kInPlace{.in_place_bytes = 1 << 20};

InlineTensor inline_zeros(const Shape& shape) {
  return tensor_of(std::vector<float>(element_count(shape)), shape);
}

/// A letter for each step: a copy In, Out or Across, or a Launch.
std::string kinds_of(const Plan& plan) {
  std::string kinds;
  for (const Step& step : plan.steps) kinds += std::string_view("IOAL").at(step.action.index());
  return kinds;
}

std::string in_place_kinds(Operation operation, std::vector<Input> inputs,
                           Destination to = Reply{}) {
  return kinds_of(
      plan_of(one_node(std::move(operation), std::move(inputs), std::move(to)), kInPlace));
}

TEST(InPlace, ASmallProductIsOneStepThatTakesNoDeviceMemory) {
  const InlineTensor x = inline_zeros({32, 32});
  const Plan plan = plan_of(one_node(MatMulOptions{}, {x, x}), kInPlace);
  ASSERT_EQ(kinds_of(plan), "L");
  const Step& step = plan.steps[0];
  EXPECT_EQ(plan.buffers[step.reads[0].buffer].inline_input, 0);
  EXPECT_EQ(plan.buffers[step.reads[1].buffer].inline_input, 1);
  EXPECT_EQ(plan.buffers[step.write->buffer].reply_output, 0);
  EXPECT_TRUE(step.after.empty());
  EXPECT_EQ(plan.demands[0].peak_bytes, 0);
  EXPECT_EQ(plan.demands[0].seconds, step.seconds);
}

TEST(InPlace, OnePassOverABufferNeedsNoCopy) {
  const InlineTensor x = inline_zeros({512, 512});
  const InlineTensor stack = inline_zeros({200, 32, 32});
  EXPECT_EQ(in_place_kinds(ElementwiseOp::kAdd, {x, x}), "L");
  EXPECT_EQ(in_place_kinds(Reduction{}, {x}), "L");
  EXPECT_EQ(in_place_kinds(MatMulOptions{}, {stack, stack}), "L");
  EXPECT_EQ(in_place_kinds(ElementwiseOp::kAdd, {inline_zeros({8, 8}), inline_zeros({8})}), "L");
  EXPECT_EQ(in_place_kinds(ElementwiseOp::kAdd, {x, x}, kKept), "L");
}

TEST(InPlace, WhatIsLargeOrUsedOftenIsCopied) {
  const InlineTensor square = inline_zeros({65, 65});
  EXPECT_EQ(in_place_kinds(ElementwiseOp::kAbs, {inline_zeros({513, 512})}), "ILO");
  EXPECT_EQ(in_place_kinds(MatMulOptions{}, {square, square}), "IILO");
  EXPECT_EQ(in_place_kinds(ElementwiseOp::kAdd, {inline_zeros({512, 512}), inline_zeros({512})}),
            "IL");
  EXPECT_EQ(in_place_kinds(MatMulOptions{}, {inline_zeros({200, 32, 32}), inline_zeros({32, 32})}),
            "IL");
  const Program thrice{{square},
                       {{Reduction{ReduceOp::kSum}, {0}},
                        {Reduction{ReduceOp::kMax}, {0}},
                        {Reduction{ReduceOp::kMin}, {0}}},
                       {{1}, {2}, {3}}};
  EXPECT_EQ(kinds_of(plan_of(thrice, kInPlace)), "ILLL");
}

TEST(InPlace, SegmentSumsAndRangeChecksKeepTheirCopies) {
  const Plan plan =
      plan_of(one_node(SegmentSum{2}, {inline_zeros({2, 4}), tensor_of<std::int32_t>({0, 1}, {2})}),
              kInPlace);
  EXPECT_EQ(std::ranges::count_if(plan.buffers, &PlannedBuffer::in_place), 0);
  EXPECT_EQ(std::ranges::count(kinds_of(plan), 'O'), 2);
}

TEST(InPlace, AReplyThatIsAlsoSomethingElseIsCopied) {
  const InlineTensor x = inline_zeros({8});
  const Node absolute{ElementwiseOp::kAbs, {0}};
  EXPECT_EQ(kinds_of(plan_of({{x}, {}, {{0}}}, kInPlace)), "IO");
  EXPECT_EQ(kinds_of(plan_of({{x}, {}, {{0, kKept}}}, kInPlace)), "I");
  EXPECT_EQ(kinds_of(plan_of({{x}, {absolute}, {{0}, {1}}}, kInPlace)), "ILO");
  EXPECT_EQ(kinds_of(plan_of({{x}, {absolute}, {{1}, {1, kKept}}}, kInPlace)), "LO");
  const Plan twice = plan_of({{x}, {absolute}, {{1}, {1}}}, kInPlace);
  ASSERT_EQ(kinds_of(twice), "LOO");
  EXPECT_EQ(twice.steps[2].after, std::vector<StepId>{0});
}

constexpr Rates kUnsliced{.slice_seconds = 1e6};

Shape first_lengths(const Plan& plan) {
  Shape lengths;
  for (const Step& step : plan.steps) lengths.push_back(launch_of(step).shape[0]);
  return lengths;
}

Plan product_plan(Shape a, Shape b, std::uint64_t arriving, MatMulOptions options = {},
                  const Rates& rates = kUnsliced) {
  return plan_of(
      one_node(options, {resident({kF32, std::move(a)}), resident({kF32, std::move(b)})}, kKept),
      rates, arriving);
}

TEST(Streaming, AProductIsCutByTheRowsOfItsFirstOperand) {
  constexpr std::uint64_t kQuarter = 16 << 20;
  const Plan plan = product_plan({4096, 4096}, {4096, 4096}, 0b11);
  ASSERT_EQ(first_lengths(plan), Shape(4, 1024));
  for (std::size_t i = 0; i < 4; ++i) {
    const Step& step = plan.steps[i];
    EXPECT_EQ(std::get<ProductKernel>(launch_of(step).kernel).whole_rows, 4096);
    EXPECT_EQ(step.reads[0].bytes, (ByteRange{i * kQuarter, kQuarter}));
    EXPECT_EQ(step.settled_bytes, (i + 1) % 4 * kQuarter);
  }
  const Plan uncut = product_plan({4096, 4096}, {4096, 4096}, 0b10);
  ASSERT_EQ(first_lengths(uncut), Shape{4096});
  EXPECT_EQ(std::get<ProductKernel>(launch_of(uncut.steps[0]).kernel).whole_rows, 4096);
}

TEST(Streaming, PiecesAreNeitherTinyNorHugeNorTooMany) {
  EXPECT_EQ(first_lengths(product_plan({1024, 1024}, {1024, 1024}, 1)), Shape{1024});
  EXPECT_EQ(first_lengths(product_plan({2049, 4096}, {4096, 4096}, 1)), (Shape{1024, 1025}));
  EXPECT_EQ(product_plan({100'000, 768}, {768, 64}, 1).steps.size(), 9);
  const auto map = [](std::int64_t length) {
    return plan_of(one_node(ElementwiseOp::kAbs, {resident({kF32, {length}})}, kKept), kUnsliced,
                   1);
  };
  EXPECT_EQ(first_lengths(map((2 << 20) + 5)), (Shape{1 << 20, (1 << 20) + 5}));
  EXPECT_EQ(map(1 << 30).steps.size(), 64);
}

TEST(Streaming, NothingElseIsCut) {
  EXPECT_EQ(product_plan({4096, 4096}, {4096, 4096}, 1, {.transpose_a = true}).steps.size(), 1);
  EXPECT_EQ(product_plan({2, 4096, 4096}, {2, 4096, 4096}, 1).steps.size(), 1);
  EXPECT_EQ(product_plan({100'000, 768}, {768, 1}, 1).steps.size(), 1);
  const Program sums =
      one_node(Reduction{ReduceOp::kSum, {{1}}}, {resident({kF32, {4096, 4096}})}, kKept);
  EXPECT_EQ(plan_of(sums, kUnsliced, 1).steps.size(), 1);
}

TEST(Streaming, CutsLieWithinTheSlices) {
  const Rates rates{.slice_seconds = 1.5};
  EXPECT_EQ(first_lengths(product_plan({8192, 4096}, {4096, 4096}, 0, {}, rates)), Shape(2, 4096));
  const Plan plan = product_plan({8192, 4096}, {4096, 4096}, 1, {}, rates);
  ASSERT_EQ(first_lengths(plan), Shape(8, 1024));
  EXPECT_EQ(std::get<ProductKernel>(launch_of(plan.steps[7]).kernel).whole_rows, 4096);
}

TEST(Streaming, AChainTakesEachPieceToItsEndIfThatNeedsNoMoreMemory) {
  Program program{{resident({kF32, {2048, 4096}}), resident({kF32, {4096, 4096}})},
                  {{MatMulOptions{}, {0, 1}}, {MatMulOptions{}, {2, 1}}},
                  {{3, kKept}}};
  const Plan two = plan_of(program, kUnsliced, 1);
  ASSERT_EQ(two.steps.size(), 4);
  EXPECT_EQ(two.steps[1].after, std::vector<StepId>{0});
  EXPECT_EQ(two.steps[1].settled_bytes, 16 << 20);

  program.nodes.push_back({MatMulOptions{}, {3, 1}});
  program.outputs[0].value = 4;
  EXPECT_EQ(plan_of(program, kUnsliced, 1).demands[0].peak_bytes,
            plan_of(program, kUnsliced).demands[0].peak_bytes);
}

TEST(Streaming, RowsSettleWithoutArrivalButNeverBeforeARangeCheck) {
  const auto settles = [](const Plan& plan) {
    return std::ranges::any_of(plan.steps, &Step::settled_bytes);
  };
  Program program{{resident({kF32, {4096, 4096}}), resident({DType::kInt32, {4}})},
                  {{MatMulOptions{}, {0, 0}}, {Take{}, {0, 1}}},
                  {{2, kKept}}};
  EXPECT_TRUE(settles(plan_of(program)));
  program.outputs.push_back({3});
  EXPECT_FALSE(settles(plan_of(program)));
}

}  // namespace
}  // namespace telemat::testing
