// Where a job and its unsharded operands happen to be must change no kernel that does a sum.
#include <set>

#include "absl/strings/str_join.h"
#include "tests/simulated/fixture.h"
#include "tests/simulated/lopsided.h"
#include "tests/support/random_programs.h"

namespace telemat::testing {
namespace {

using enum ElementwiseOp;

constexpr std::size_t kDevices = 4;

/// All that a backend may choose a kernel by.
std::string signature(const Launch& launch) {
  std::string text = absl::StrCat(launch.kernel.index(), ":", absl::StrJoin(launch.shape, ","));
  if (const auto* product = std::get_if<ProductKernel>(&launch.kernel)) {
    absl::StrAppend(&text, " of ", product->whole_rows);
  }
  std::vector<Layout> layouts = launch.inputs;
  layouts.push_back(launch.output);
  // The states of a ranking are packed, and no kernel is chosen by where it writes them.
  if (std::holds_alternative<TopKernel>(launch.kernel) ||
      std::holds_alternative<MergeTopKernel>(launch.kernel)) {
    layouts.back().offset = 0;
  }
  for (const Layout& layout : layouts) {
    absl::StrAppend(&text, " ", std::string(name_of(layout.dtype)), "#",
                    static_cast<int>(layout.role), "@", offset_bytes(layout) % kBufferAlignment,
                    "/", absl::StrJoin(layout.strides, ","));
  }
  if (const Group* group = group_of(launch.kernel)) {
    for (const Group::Node& node : group->nodes) {
      absl::StrAppend(&text, " ", static_cast<int>(node.kind), ".", static_cast<int>(node.op), "(",
                      absl::StrJoin(node.operands, ","), ")");
    }
  }
  return text;
}

/// All that a result's bits may depend on.
struct Job {
  Task task;                  ///< Its inline inputs are uploaded first.
  std::uint64_t sharded = 0;  ///< A bit for each input.
  std::size_t device_bytes = 0;
  bool spread = false;
  Rates rates{.piece_bytes = 64};
};

struct Trial {
  std::vector<std::byte> bytes;
  std::multiset<std::string> sums;
};

/// With the unsharded operands, replicas, arrival and load as `variation` has them.
Trial run(const Job& job, std::uint64_t variation) {
  std::mt19937_64 chance(variation);
  CheckedRig rig({.devices = kDevices, .seed = variation, .rates = job.rates});
  Task task = job.task;
  for (std::size_t i = 0; i < task.inputs.size(); ++i) {
    const auto* tensor = std::get_if<InlineTensor>(&task.inputs[i]);
    if (tensor == nullptr) continue;
    const bool shard = (job.sharded >> i & 1U) != 0;
    const Held held = rig.upload(*tensor, shard ? kSharded : Placement{chance() % kDevices});
    const std::uint32_t elsewhere = chance() % kDevices;
    for (std::size_t copies = chance() % 3; copies > 0; --copies) rig.run(on(elsewhere, {{held}}));
    task.inputs[i] = held;
  }
  if (task.outputs.empty()) task.outputs = {{task.inputs.size() + task.nodes.size() - 1, kKept}};
  task.adjust_setting = [&job, variation, home = chance() % kDevices](PlanSetting& setting) {
    for (InputSite& site : setting.inputs) site.arriving = variation % 2 == 1;
    setting.home = home;
    setting.crowded = home % 2 == 0;
    setting.device_bytes = job.device_bytes;
    if (job.spread) setting.spread_over = {(home + 1) % kDevices, home, (home * 3) % kDevices};
  };
  Trial trial{rig.download(rig.run(task).held()), {}};
  for (const auto& queued : rig.simulation().launches()) {
    if (!std::holds_alternative<MapKernel>(queued.launch.kernel))
      trial.sums.insert(signature(queued.launch));
  }
  return trial;
}

/// Gives what all the variations agree on.
Trial run_everywhere(const Job& job) {
  Trial first = run(job, 0);
  for (const std::uint64_t variation : {1, 2, 3}) {
    const Trial other = run(job, variation);
    EXPECT_EQ(other.sums, first.sums) << "variation " << variation;
    EXPECT_TRUE(other.bytes == first.bytes) << "variation " << variation;
  }
  return first;
}

TEST(SameBits, PlacementReplicasAndArrivalChangeNoSum) {
  const std::uint64_t first = first_seed();
  std::size_t sums = 0;
  for (std::uint64_t seed = first; seed < first + 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("TELEMAT_TEST_SEED=", seed));
    ProgramMaker maker(seed, 24);
    const std::vector<Plain> inputs{maker.tensor(), maker.tensor(), maker.tensor()};
    const RandomProgram program = maker.program(inputs, kNumbers);
    Job job{{{}, program.nodes, {{program.outputs[0], kKept}}},
            maker.below(8),
            std::size_t{1024} << maker.below(6),
            maker.one_in(3)};
    for (const Plain& input : inputs) job.task.inputs.emplace_back(input.tensor());
    for (const Scalar& number : program.numbers) job.task.inputs.emplace_back(number);
    job.task.inputs.emplace_back(program.scalar);
    const Trial trial = run_everywhere(job);
    EXPECT_EQ(program.values[program.outputs[0]].compare(trial.bytes), "");
    sums += trial.sums.size();
  }
  EXPECT_GT(sums, 2000);
}

TEST(SameBits, NorDoTheyChangeTheTilesOfALongOperation) {
  std::size_t sums = 0;
  for (std::uint64_t seed = first_seed(); seed < first_seed() + 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("TELEMAT_TEST_SEED=", seed));
    const Lopsided made = lopsided(seed, 12);
    Job job{{{}, made.nodes}, seed % 4, std::size_t{16} << 10 << seed % 7, seed % 5 == 0};
    job.rates = {.launch_seconds = 1e-8, .slice_seconds = 2e-7, .piece_bytes = 64};
    for (const TensorType& type : made.inputs) {
      Plain input =
          expected_of(Random{Distribution::kUniform, {DType::kFloat64, type.shape}, seed}, {});
      const bool labels = made.labels > 0 && &type == &made.inputs.back();
      for (double& x : input.numbers) x *= labels ? static_cast<double>(made.labels) : 3;
      job.task.inputs.emplace_back(Plain::of(type, input.numbers).tensor());
    }
    sums += run_everywhere(job).sums.size();
  }
  EXPECT_GT(sums, 1000);
}

TEST(SameBits, AChainOverAnArrivingOperandStartsEarlyAndGivesTheSameBits) {
  const auto noise = [](Shape shape, std::uint64_t seed) {
    return expected_of(Random{Distribution::kNormal, {DType::kFloat64, std::move(shape)}, seed},
                       {});
  };
  const Plain x = noise({1100, 40}, 1);
  const Plain w = noise({40, 40}, 2);
  CheckedRig rig({.capacity_bytes = 8 << 20, .rates = {.piece_bytes = 16 * kKiB}});
  const Held weights = rig.upload(w.tensor());
  const auto chain = [&](const Held& first) {
    return Task{{first, weights},
                {{MatMulOptions{}, {0, 1}}, {kAbs, {0}}, {kMultiply, {2, 3}}},
                {{4, kKept}}};
  };
  const std::vector<std::byte> expected =
      rig.download(rig.run(chain(rig.upload(x.tensor()))).held());
  const auto& launches = rig.simulation().launches();
  ASSERT_EQ(launches.size(), 2);

  const std::size_t before = launches.size();
  const Held arriving{x.type, must(rig.scheduler().allocate(kRigTenant, x.type, {}))};
  const Answer& answer = rig.submit(chain(arriving));
  const std::size_t half = x.type.size_bytes() / 2;
  rig.send(arriving.value, x.tensor(), {0, half});
  rig.settle();
  ASSERT_GT(launches.size(), before + 1);
  EXPECT_EQ(launches[before].launch.shape, (Shape{512, 40, 40}));
  EXPECT_TRUE(std::holds_alternative<MapKernel>(launches[before + 1].launch.kernel));
  EXPECT_EQ(answer.reason(), "unanswered");
  rig.send(arriving.value, x.tensor(), {half, half});
  rig.settle();
  EXPECT_TRUE(rig.download(answer.held()) == expected);
}

TEST(SameBits, AProductThatCouldBeCutIsRight) {
  const Plain x = pattern({769, 33});
  const Plain w = pattern({33, 40});
  CheckedRig rig({.rates = {.piece_bytes = kKiB}});
  const Held y =
      rig.run(task_of(MatMulOptions{}, {rig.upload(x.tensor()), w.tensor()}, kKept)).held();
  EXPECT_EQ(expected_of(MatMulOptions{}, {x, w}).compare(rig.download(y)), "");
  EXPECT_EQ(std::get<ProductKernel>(rig.simulation().launches().at(0).launch.kernel).whole_rows,
            769);
}

struct Formula {
  const char* name;
  std::vector<Node> nodes;
};

void PrintTo(const Formula& formula, std::ostream* out) { *out << formula.name; }

constexpr std::int64_t kRows = 50;
constexpr std::int64_t kColumns = 12;
// The inputs, and the first nodes.
enum : std::uint8_t { kX, kY, kLabels, kHalf, kFirst, kSecond };

const Reduction kColumnSums{ReduceOp::kSum, {{0}}};
const MatMulOptions kByRows{.transpose_b = true};

class SameBitsOf : public ::testing::TestWithParam<Formula> {};

/// The numbers are float64 and not whole, so that any other order of a sum would show.
TEST_P(SameBitsOf, AFormula) {
  const auto noise = [](std::uint64_t seed) {
    return expected_of(Random{Distribution::kNormal, {DType::kFloat64, {kRows, kColumns}}, seed},
                       {})
        .tensor();
  };
  const Plain labels = expected_of(kAbs, {pattern({kRows}, DType::kInt32)});
  const Task task{{noise(1), noise(2), labels.tensor(), Scalar{0.5}}, GetParam().nodes};
  for (const std::uint64_t sharded : {0b000, 0b001, 0b110, 0b111}) {
    SCOPED_TRACE(absl::StrCat("sharded ", sharded));
    EXPECT_FALSE(run_everywhere({task, sharded, 16 * kKiB, sharded == 0b001}).sums.empty());
  }
}

INSTANTIATE_TEST_SUITE_P(
    Fused, SameBitsOf,
    ::testing::Values(
        Formula{"Reduction",
                {{kSubtract, {kX, kY}}, {kMultiply, {kFirst, kFirst}}, {kColumnSums, {kSecond}}}},
        Formula{"TiledProduct", {{kByRows, {kX, kY}}, {kTanh, {kFirst}}, {kColumnSums, {kSecond}}}},
        Formula{
            "ColumnSlice",
            {{Slice{{{}, {1, -1, 3}}}, {kX}}, {MatMulOptions{.transpose_a = true}, {kFirst, kY}}}},
        Formula{"SumOfAColumnSlice", {{Slice{{{}, {2, 7}}}, {kX}}, {kColumnSums, {kFirst}}}},
        Formula{"SegmentSum", {{kMultiply, {kX, kY}}, {SegmentSum{3}, {kFirst, kLabels}}}},
        Formula{"TopK", {{kByRows, {kX, kY}}, {kMultiply, {kFirst, kHalf}}, {TopK{5}, {kSecond}}}},
        Formula{"Concatenation",
                {{Concatenate{0}, {kX, kY}}, {kByRows, {kX, kFirst}}, {Reduction{}, {kSecond}}}},
        Formula{"RandomNumbers",
                {{Random{Distribution::kNormal, {DType::kFloat64, {kRows, kColumns}}, 3}, {}},
                 {kMultiply, {kFirst, kX}},
                 {kColumnSums, {kSecond}}}}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace telemat::testing
