// What crosses the links, and when.
#include "server/plan/estimate.h"
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kOthers = 3;
using Flaw = Simulation::Flaw;

class TrafficTest : public ::testing::Test {
 protected:
  struct Operand {
    Shape shape;
    Placement placement = kSharded;
  };

  /// Checks the result, and that the links and the job agree on the bytes that it gives.
  std::size_t moved_by(const Operation& operation, const std::vector<Operand>& operands) {
    std::vector<Plain> plain;
    decltype(Task::inputs) inputs;
    for (const Operand& operand : operands) {
      inputs.emplace_back(
          rig_.upload(plain.emplace_back(pattern(operand.shape)).tensor(), operand.placement));
    }
    Task task = task_of(operation, std::move(inputs), kKept);
    task.adjust_plan = [this](const Plan& made) { plan_ = made; };
    const std::size_t before = rig_.moved_bytes();
    const Answer& answer = rig_.run(task);
    EXPECT_EQ(expected_of(operation, plain).compare(rig_.download(answer.held())), "");
    const std::size_t moved = answer.report().peer_bytes;
    EXPECT_EQ(rig_.moved_bytes() - before, moved);
    rig_.forget();
    return moved;
  }

  static std::size_t bytes(std::size_t rows, std::size_t columns) {
    return rows * columns * sizeof(float);
  }

  /// Its panels are 4 KiB.
  CheckedRig rig_{{.devices = 4,
                   .capacity_bytes = 64 * kKiB,
                   .rates = {.float32_flops = 1e10, .launch_seconds = 0}}};
  Plan plan_;
};

TEST_F(TrafficTest, ASumOfShardsMovesNothing) {
  EXPECT_EQ(moved_by(kAdd, {{{101, 60}}, {{101, 60}}}), 0);
}

TEST_F(TrafficTest, ASumMovesABroadcastOperandOnceToEachDevice) {
  EXPECT_EQ(moved_by(kAdd, {{{100, 60}}, {{60}, {2}}}), kOthers * bytes(1, 60));
}

TEST_F(TrafficTest, ASumMovesOnlyTheRowsThatEachDeviceLacks) {
  EXPECT_EQ(moved_by(kAdd, {{{100, 60}}, {{100, 60}, {2}}}), bytes(75, 60));
}

TEST_F(TrafficTest, AReductionMovesOnlyItsPartialStates) {
  EXPECT_EQ(moved_by(Reduction{ReduceOp::kVar, {{1}}}, {{{100, 60}}}), 0);
  EXPECT_EQ(moved_by(Reduction{ReduceOp::kSum, {{0}}}, {{{100, 60}}}), kOthers * 60 * 8);
  EXPECT_EQ(moved_by(Reduction{ReduceOp::kArgMax}, {{{100, 60}}}), kOthers * 16);
}

TEST_F(TrafficTest, AProductMovesItsRightOperandOnceToEachDevice) {
  EXPECT_EQ(moved_by(MatMulOptions{}, {{{96, 96}}, {{96, 96}}}), kOthers * bytes(96, 96));
  EXPECT_EQ(moved_by(MatMulOptions{}, {{{200, 96}}, {{96, 40}, {1}}}), kOthers * bytes(96, 40));
}

TEST_F(TrafficTest, QueriesGoToAShardedTable) {
  const std::size_t scores =
      moved_by(MatMulOptions{.transpose_b = true}, {{{1, 64}, {0}}, {{400, 64}}});
  EXPECT_EQ(scores, kOthers * bytes(1, 64) + bytes(1, 300));
}

TEST_F(TrafficTest, AGramMatrixMovesOnlyItsPartialSums) {
  const MatMulOptions gram{.transpose_a = true};
  EXPECT_EQ(moved_by(gram, {{{1000, 12}}, {{1000, 12}}}), kOthers * bytes(12, 12));
  EXPECT_EQ(moved_by(gram, {{{240, 80}}, {{240, 80}}}), kOthers * bytes(80, 80));
  EXPECT_EQ(moved_by(gram, {{{240, 40}}, {{240, 40}, {3}}}),
            bytes(180, 40) + kOthers * bytes(40, 40));
}

TEST_F(TrafficTest, AResultLargerThanItsOperandsIsNotSummedInParts) {
  EXPECT_EQ(moved_by(MatMulOptions{.transpose_a = true}, {{{8, 120}}, {{8, 120}}}),
            bytes(6, 120) + kOthers * bytes(8, 120));
}

TEST_F(TrafficTest, ASmallShardedOperandGoesToALargeWholeOne) {
  EXPECT_EQ(moved_by(MatMulOptions{}, {{{100, 96}, {1}}, {{96}}}), bytes(1, 72));
}

TEST_F(TrafficTest, TheCopiesOfAProductHideBehindItsKernels) {
  moved_by(MatMulOptions{}, {{{96, 96}}, {{96, 96}}});
  double kernels = 0;
  std::vector<std::size_t> kinds;
  for (const Step& step : plan_.steps) {
    if (step.device != 0) continue;
    if (std::holds_alternative<Launch>(step.action)) kernels += step.seconds;
    kinds.push_back(step.action.index());
  }
  EXPECT_DOUBLE_EQ(elapsed_seconds(plan_), kernels);
  // A device queues its steps in order, so the last copy must come before the last two kernels.
  EXPECT_EQ(kinds.end()[-1], kinds.end()[-2]);
  EXPECT_NE(kinds.end()[-2], kinds.end()[-3]);
}

std::string routes(const Rig& rig) {
  std::string text;
  for (const PeerLink& link : rig.status().links) text += link.direct ? 'D' : 'h';
  return text;
}

TEST(Links, PairsThatCannotPeerOrThatCorruptGoThroughTheHost) {
  CheckedRig rig({.devices = 3, .flaws = {{{0, 1}, Flaw::kMissing}, {{2, 0}, Flaw::kCorrupting}}});
  EXPECT_EQ(routes(rig), "hDDDhD");
  EXPECT_EQ(rig.status().links[0].note, "no link");
  EXPECT_NE(rig.status().links[4].note.find("damaged"), std::string::npos);
  const Plain x = pattern({37, 101});
  for (const PeerLink& link : rig.status().links) {
    const Held source = rig.upload(x.tensor(), {link.source});
    EXPECT_EQ(x.compare(rig.run(on(link.destination, {{source}})).bytes()), "");
  }
  for (const PeerLink& link : rig.status().links) EXPECT_EQ(link.moved_bytes, x.type.size_bytes());
}

TEST(Links, WithPeerAccessOffNoneIsDirect) {
  SchedulerOptions options = Rig::kSmallPools;
  options.peer_access = false;
  EXPECT_EQ(routes(CheckedRig({.devices = 3}, options)), "hhhhhh");
}

TEST(Links, AProbeThatFailsCostsOnlyItsLinkButAFaultStopsTheStart) {
  for (const Reason& why : {reason::kInternalError, reason::kDeviceFault}) {
    Simulation simulation({.devices = 2});
    const Devices devices = simulation.open_devices();
    simulation.fail(Simulation::Call::kCopy, 2, error(why, "no"));
    const StatusOr<Links> links = Links::probe(devices, true, kKiB);
    ASSERT_EQ(links.ok(), why.code == absl::StatusCode::kInternal);
    if (links.ok()) {
      EXPECT_FALSE(links->report()[0].direct);
      EXPECT_TRUE(links->report()[1].direct);
    }
    EXPECT_EQ(simulation.violations(), std::vector<std::string>{});
  }
}

}  // namespace
}  // namespace telemat::testing
