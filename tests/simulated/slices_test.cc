// No step is much longer than a slice, and the cuts that see to it change no answer.
#include <cmath>

#include "absl/strings/str_join.h"
#include "server/plan/tiler.h"
#include "tests/simulated/fixture.h"
#include "tests/simulated/lopsided.h"
#include "tests/support/launch_rules.h"
#include "tests/support/random_programs.h"

namespace telemat::testing {
namespace {

constexpr Rates kH100Rates{3e12, 2.5e10, 2.5e10, 5.2e13, 5.7e13, 6.8e14, 1e13, 5e-6, 4e-3};

/// A slice is 2,000 bytes, or as many additions.
constexpr Rates kTinySlices{.launch_seconds = 1e-8, .slice_seconds = 2e-7};

/// What is never cut, and so may be long beside a slice as tiny as that.
bool is_indivisible(const Step& step) {
  const auto* launch = std::get_if<Launch>(&step.action);
  if (launch == nullptr) return !std::holds_alternative<CopyAcross>(step.action);
  if (std::holds_alternative<ProductKernel>(launch->kernel)) {
    const Product p(*launch);
    return is_small_product(p.m, p.n, p.k) && element_count(p.batch) == 1;
  }
  if (const auto* top = std::get_if<TopKernel>(&launch->kernel)) {
    return element_count(launch->shape) < 4 * top->ranking.k;
  }
  return std::holds_alternative<MergeTopKernel>(launch->kernel) && launch->shape[0] == 1;
}

/// Cutting many rows and a large, narrow table would multiply the work.
bool is_a_vast_scatter(const Launch& launch, const Rates& rates) {
  const auto* sum = std::get_if<SegmentKernel>(&launch.kernel);
  if (sum == nullptr || launch.shape[1] >= 32 || sum->segments >= 8 * launch.shape[0]) return false;
  const std::int64_t table_bytes = sum->segments * launch.shape[1] * launch.output.element_bytes();
  return 8 * static_cast<double>(table_bytes) > rates.slice_seconds * rates.memory_bytes_per_second;
}

void expect_short_steps(const Plan& plan, const Rates& rates) {
  for (const Step& step : plan.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    ASSERT_STREQ(launch != nullptr ? flaw_of(*launch) : nullptr, nullptr);
    if (rates == kTinySlices && is_indivisible(step)) continue;
    if (launch != nullptr && is_a_vast_scatter(*launch, rates)) continue;
    ASSERT_LE(step.seconds, 2.001 * rates.slice_seconds + rates.launch_seconds)
        << (launch != nullptr ? absl::StrCat("kernel ", launch->kernel.index(), " over ",
                                             absl::StrJoin(launch->shape, " x "))
                              : "a copy");
  }
}

Task watched(Task task) {
  task.adjust_plan = [](const Plan& plan) { expect_short_steps(plan, kTinySlices); };
  return task;
}

Simulation::Options sliced_node(std::size_t devices, std::uint64_t seed = 1) {
  return {.devices = devices, .capacity_bytes = 64 << 20, .seed = seed, .rates = kTinySlices};
}

constexpr SchedulerOptions kAmplePools{1 << 18, 1 << 20, 1 << 14};

std::size_t count_launches(Rig& rig, const std::function<bool(const Kernel&)>& is_one) {
  return std::ranges::count_if(rig.simulation().launches(),
                               [&](const auto& queued) { return is_one(queued.launch.kernel); });
}

TEST(Slices, NoStepOverAWholeDeviceIsLong) {
  for (const auto& [rates, bits] : {std::pair{kH100Rates, 33}, std::pair{Rates{}, 29}}) {
    for (std::uint64_t seed = first_seed(); seed < first_seed() + 150 && !HasFailure(); ++seed) {
      SCOPED_TRACE(absl::StrCat("TELEMAT_TEST_SEED=", seed, ", bits ", bits));
      const Lopsided made = lopsided(seed, bits);
      Program program{{}, made.nodes, {{made.inputs.size() + made.nodes.size() - 1, kKept}}};
      for (const TensorType& type : made.inputs) program.inputs.emplace_back(resident(type));
      expect_short_steps(plan_of(program, rates), rates);
    }
  }
}

TEST(Slices, LopsidedOperationsAreCutAndGiveTheirAnswers) {
  std::size_t checked = 0;
  for (std::uint64_t seed = first_seed(); seed < first_seed() + 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("TELEMAT_TEST_SEED=", seed));
    const Lopsided made = lopsided(seed, 14);
    std::mt19937_64 chance(seed);
    std::vector<Plain> values;
    for (const TensorType& type : made.inputs) {
      const bool labels = made.labels > 0 && &type == &made.inputs.back();
      std::vector<double> numbers(type.elements());
      // Few elements stand out, so that the best may be in any tile, and may be tied.
      for (double& x : numbers) {
        x = labels ? static_cast<double>(chance() % made.labels)
                   : static_cast<double>(chance() % (chance() % 2000 == 0 ? 9 : 3)) - 1;
      }
      values.push_back(Plain::of(type, std::move(numbers)));
    }
    CheckedRig rig(sliced_node(1 + seed % 3, seed), kAmplePools);
    Task task{{}, made.nodes, {{values.size() + made.nodes.size() - 1, kKept}}};
    for (const Plain& value : values) {
      task.inputs.emplace_back(rig.upload(value.tensor(), {.shard = chance() % 2 == 0}));
    }
    for (const Node& node : made.nodes) {
      std::vector<Plain> operands;
      std::vector<ValueType> types;
      types.reserve(node.operands.size());
      for (const std::size_t operand : node.operands) {
        types.push_back({operands.emplace_back(values[operand]).type});
      }
      const auto value = evaluate(node.operation, operands, must(infer(node.operation, types)));
      if (!value) break;
      values.push_back(*value);
    }
    const std::vector<std::byte> bytes = rig.download(rig.run(watched(task)).held());
    if (values.size() <= task.outputs[0].value) continue;
    EXPECT_EQ(values.back().compare(bytes), "");
    ++checked;
  }
  EXPECT_GT(checked, 350);
}

TEST(Slices, RandomProgramsAreCutAndGiveTheirAnswers) {
  for (std::uint64_t seed = first_seed(); seed < first_seed() + 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("TELEMAT_TEST_SEED=", seed));
    ProgramMaker maker(seed, seed % 2 == 0 ? 76 : 1500);
    CheckedRig rig(sliced_node(1 + seed % 3, seed), kAmplePools);
    const std::vector<Plain> inputs{maker.tensor(), maker.tensor(), maker.tensor()};
    const RandomProgram program = maker.program(inputs, kNumbers);
    Task task{{}, program.nodes, {{program.outputs[0], kKept}}};
    for (const Plain& input : inputs) {
      task.inputs.emplace_back(rig.upload(input.tensor(), {.shard = maker.one_in(3)}));
    }
    task.inputs.insert(task.inputs.end(), program.numbers.begin(), program.numbers.end());
    task.inputs.emplace_back(program.scalar);
    const Answer& answer = rig.run(watched(task));
    EXPECT_EQ(program.values[program.outputs[0]].compare(rig.download(answer.held())), "");
  }
}

TEST(Slices, APlannerThatGivesUpAnywhereSaysOnlyThat) {
  std::size_t unfinished = 0;
  for (std::uint64_t seed = first_seed(); seed < first_seed() + 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("TELEMAT_TEST_SEED=", seed));
    ProgramMaker maker(seed, 76);
    const std::vector<Plain> inputs{maker.tensor(), maker.tensor(), maker.tensor()};
    const RandomProgram made = maker.program(inputs, kNumbers);
    Program program{{}, made.nodes, {{made.outputs[0], kKept}}};
    PlanSetting setting{.rates = std::vector(1 + seed % 3, kTinySlices), .device_bytes = 64 * kKiB};
    std::vector<ValueType> types;
    for (const Plain& input : inputs) {
      program.inputs.emplace_back(TensorRef{});
      types.push_back({input.type});
      setting.inputs.push_back({input.numbers.empty() || maker.one_in(2)
                                    ? std::vector<Extent>{{0, {0, input.type.size_bytes()}}}
                                    : even_extents(input.type, setting.rates.size())});
    }
    for (std::size_t i = 0; i <= made.numbers.size(); ++i) {
      const Scalar& number = i < made.numbers.size() ? made.numbers[i] : made.scalar;
      program.inputs.emplace_back(number);
      types.push_back(ValueType::of(number));
      setting.inputs.emplace_back();
    }
    types = must(infer(program, types));
    const Plan all = must(make_plan(program, types, setting));
    for (setting.most_work = 0;; setting.most_work += 1 + setting.most_work / 16) {
      const StatusOr<Plan> plan = make_plan(program, types, setting);
      if (plan.ok()) {
        EXPECT_EQ(plan->steps.size(), all.steps.size());
        EXPECT_EQ(longest_seconds(*plan), longest_seconds(all));
        break;
      }
      ASSERT_TRUE(is_unfinished(plan.status())) << plan.status();
      ++unfinished;
    }
  }
  EXPECT_GT(unfinished, 5000);
}

TEST(Slices, TheFirstNaNAndTheFirstOfATieWinAcrossTiles) {
  CheckedRig rig(sliced_node(1), kAmplePools);
  // Its tiles are runs of memory, so transposed they are not in the order of the indices.
  const auto argmax = [&](const std::vector<float>& numbers) {
    const Task task{{rig.upload(tensor_of(numbers, {100, 200}))},
                    {{Transpose{}, {0}}, {Reduction{ReduceOp::kArgMax}, {1}}}};
    return values_of<std::int64_t>(rig.run(watched(task)).bytes()).at(0);
  };
  std::vector<float> numbers(20'000, -INFINITY);
  EXPECT_EQ(argmax(numbers), 0);
  numbers[2 * 200 + 150] = numbers[90 * 200 + 7] = numbers[95 * 200 + 7] = 1;
  EXPECT_EQ(argmax(numbers), 7 * 100 + 90);
  numbers[1 * 200 + 199] = numbers[99 * 200 + 180] = NAN;
  EXPECT_EQ(argmax(numbers), 180 * 100 + 99);
  EXPECT_GT(
      count_launches(rig, [](const Kernel& k) { return std::holds_alternative<CombineKernel>(k); }),
      9);
}

TEST(Slices, PartialProductsOfHalvesAreNotRoundedAndTheFloorComesLast) {
  constexpr std::int64_t kLength = 40'000;
  std::vector<double> signs(kLength, 1);
  // The first half adds up to more than a float16 can hold, and the second takes it nearly all
  // back.
  std::fill(signs.begin() + kLength / 2 + 1, signs.end(), -1);
  CheckedRig rig(sliced_node(1), kAmplePools);
  const auto halves = [&](Shape shape, std::vector<double> numbers) {
    return rig.upload(Plain::of({DType::kFloat16, std::move(shape)}, std::move(numbers)).tensor());
  };
  std::vector<double> columns;
  for (std::int64_t i = 0; i < kLength; ++i) columns.insert(columns.end(), {17, -17});
  const Task task{{halves({1, kLength}, signs), halves({kLength, 2}, columns), halves({2}, {1, 2}),
                   Scalar(-5.0)},
                  {{MatMulOptions{}, {0, 1}}, {kAdd, {4, 2}}, {ElementwiseOp::kMaximum, {5, 3}}}};
  EXPECT_EQ(Plain::of({DType::kFloat16, {1, 2}}, {35, -5}).compare(rig.run(watched(task)).bytes()),
            "");
  EXPECT_GT(
      count_launches(rig, [](const Kernel& k) { return std::holds_alternative<ProductKernel>(k); }),
      16);
}

TEST(Slices, APanelThatAddsToItsOutputIsCutToo) {
  CheckedRig rig(sliced_node(2), kAmplePools);
  const Plain a = pattern({40, 3000});
  const Plain b = pattern({3000, 30});
  const Task task = task_of(MatMulOptions{},
                            {rig.upload(a.tensor(), kSharded), rig.upload(b.tensor(), kSharded)});
  EXPECT_EQ(expected_of(MatMulOptions{}, {a, b}).compare(rig.run(watched(task)).bytes()), "");
}

TEST(Slices, AnOperationOfMinutesStillFitsAPlan) {
  const Program program{
      {},
      {{Random{Distribution::kNormal, {DType::kFloat32, {std::int64_t{1} << 47}}}, {}},
       {Reduction{}, {0}}},
      {{1}}};
  const Plan plan = plan_of(program, kH100Rates);
  EXPECT_GT(longest_seconds(plan), 500);
  EXPECT_LT(std::ranges::max(plan.steps, {}, &Step::seconds).seconds,
            17 * kH100Rates.slice_seconds);
}

}  // namespace
}  // namespace telemat::testing
