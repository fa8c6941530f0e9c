// The scheduler on one device.
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kMiB = kKiB * kKiB;
using Call = Simulation::Call;

Simulation::Options one_device(double slice_seconds = Rates{}.slice_seconds) {
  return {.capacity_bytes = 100 * kMiB, .rates = {.slice_seconds = slice_seconds}};
}

constexpr SchedulerOptions kPools{8 * kMiB, 8 * kMiB};

InlineTensor filled(const TensorType& type, std::int8_t byte) {
  return tensor_of(std::vector<std::int8_t>(type.size_bytes(), byte), type.shape);
}

/// A job that needs `mib` for an intermediate, which the reshape keeps from being fused away, and
/// returns one number.
Task outer_sum(std::int64_t mib) {
  return {{filled({DType::kInt8, {1024 * mib, 1}}, 1), filled({DType::kInt8, {1024}}, 2)},
          {{ElementwiseOp::kAdd, {0, 1}}, {Reshape{{-1}}, {2}}, {Reduction{}, {3}}}};
}

std::int64_t number(const Answer& answer) { return values_of<std::int64_t>(answer.bytes()).at(0); }

Held pending(Rig& rig, const TensorType& type) {
  return {type, must(rig.scheduler().allocate(kRigTenant, type))};
}

class SchedulerTest : public ::testing::Test {
 protected:
  DeviceStatus status() const { return rig_.status().devices[0]; }

  CheckedRig rig_{one_device(), kPools};
  Simulation& simulation_ = rig_.simulation();
};

TEST_F(SchedulerTest, OrdersCopiesAndLaunchesAcrossStreams) {
  const Answer& answer = rig_.submit(outer_sum(1));
  EXPECT_EQ(answer.reason(), "unanswered");
  rig_.settle();
  EXPECT_EQ(number(answer), 3 * kMiB);
  EXPECT_EQ(simulation_.allocated_bytes(), 0);
  EXPECT_EQ(status().memory_used_bytes + status().pinned_used_bytes, 0);
}

TEST_F(SchedulerTest, ReservesNothingUntilTheKernelsAreReady) {
  simulation_.compiled = false;
  const Answer& answer = rig_.submit(outer_sum(1));
  EXPECT_EQ(status().queued_jobs, 1);
  EXPECT_EQ(status().memory_used_bytes, 0);
  simulation_.compiled = true;
  rig_.settle();
  EXPECT_EQ(number(answer), 3 * kMiB);
}

TEST_F(SchedulerTest, AJobWaitsForMemoryAndSmallOnesDoNotPassIt) {
  const Answer& first = rig_.submit(outer_sum(51));
  const Answer& second = rig_.submit(outer_sum(51));
  const Answer& small = rig_.submit(outer_sum(1));
  EXPECT_EQ(status().running_jobs, 1);
  EXPECT_EQ(status().queued_jobs, 2);
  rig_.settle();
  EXPECT_EQ(number(first), 153 * kMiB);
  EXPECT_EQ(number(second), 153 * kMiB);
  EXPECT_EQ(number(small), 3 * kMiB);
}

TEST_F(SchedulerTest, AnUploadWaitsForTheMemoryOfARunningJobAndLaterJobsDoNotPassIt) {
  const Answer& running = rig_.submit(outer_sum(51));
  const Held held = pending(rig_, {DType::kInt8, {60 << 20}});
  EXPECT_FALSE(held.value->has_memory());
  EXPECT_EQ(reason_in(rig_.scheduler().allocate(kRigTenant, held.type)), "OUT_OF_MEMORY");
  rig_.send(held.value, filled(held.type, 1), {0, 60 * kMiB});
  const Answer& small = rig_.submit(outer_sum(1));
  const Answer& reader = rig_.submit(task_of(Reduction{}, {held}));
  EXPECT_EQ(status().queued_jobs, 2);
  rig_.settle();
  EXPECT_EQ(number(running), 153 * kMiB);
  EXPECT_EQ(number(small), 3 * kMiB);
  EXPECT_EQ(number(reader), 60 * kMiB);
}

TEST_F(SchedulerTest, ALongJobGivesBackTheMemoryThatItBorrowedToRunAhead) {
  Task chain{{Scalar(true), rig_.upload(filled({DType::kInt8, {1 << 20}}, 0))}};
  // Each sum is stored, for its reshape.
  for (std::size_t i = 0; i <= 120; ++i) {
    chain.nodes.push_back({ElementwiseOp::kAdd, {2 * i + 1, 0}});
    chain.nodes.push_back({Reshape{{i % 2 == 0 ? 2 : 4, -1}}, {2 * i + 2}});
  }
  const Answer& answer = rig_.submit(chain);
  ASSERT_GT(status().memory_used_bytes, 90 * kMiB);
  const Held held = pending(rig_, {DType::kInt8, {60 << 20}});
  simulation_.run_all();
  rig_.advance();
  EXPECT_TRUE(held.value->has_memory());
  EXPECT_EQ(answer.reason(), "unanswered");
}

TEST_F(SchedulerTest, AStalledUploadHoldsUpOnlyTheJobsThatNeedItsMemory) {
  const Held held = pending(rig_, {DType::kInt8, {30 << 20}});
  rig_.submit(task_of(ElementwiseOp::kAdd, {held, held}, kKept));
  const Answer& large = rig_.submit(outer_sum(51));
  EXPECT_EQ(number(rig_.run(outer_sum(1))), 3 * kMiB);
  EXPECT_EQ(large.reason(), "unanswered");
  held.value->fail(error(reason::kUploadStalled, "stalled"));
  rig_.settle();
  EXPECT_EQ(number(large), 153 * kMiB);
}

TEST_F(SchedulerTest, RefusesAJobThatWaitingCannotHelp) {
  const Held held = pending(rig_, {DType::kInt8, {90 << 20}});
  EXPECT_EQ(rig_.submit(outer_sum(20)).reason(), "OUT_OF_MEMORY");
}

TEST(Scheduler, KeepsOnlyASliceOrTwoOnTheDevice) {
  CheckedRig rig(one_device(1e-4), kPools);
  const Answer& answer = rig.submit(outer_sum(20));
  do {
    // Beside the two launches there may be the copies of the operands, or of the result.
    ASSERT_LE(rig.total(&DeviceStatus::queued_steps), 4);
    rig.simulation().run_all();
  } while (rig.advance() != Pace::kIdle);
  EXPECT_GT(rig.simulation().launches().size(), 15);
  EXPECT_EQ(number(answer), 60 * kMiB);
}

TEST(Scheduler, StepsStartOnBlocksThatHaveArrivedButTheJobWaitsForAll) {
  CheckedRig rig(one_device(1e-3), kPools);
  const Held held = pending(rig, {DType::kInt8, {1024, 32 << 10}});
  const Answer& answer =
      rig.run({{held}, {{Reduction{ReduceOp::kSum, {{1}}}, {0}}, {Reduction{}, {1}}}});
  EXPECT_EQ(rig.simulation().launches().size(), 0);
  rig.send(held.value, filled(held.type, 1), {0, 16 * kMiB});
  rig.settle();
  EXPECT_GT(rig.simulation().launches().size(), 0);
  EXPECT_EQ(answer.reason(), "unanswered");
  rig.send(held.value, filled(held.type, 2),
           {15 * kMiB, 17 * kMiB});  // The first write of a byte wins.
  rig.settle();
  EXPECT_EQ(number(answer), 48 * kMiB);
}

TEST_F(SchedulerTest, AFailedInputFailsItsJob) {
  const Held held = pending(rig_, {DType::kInt8, {100}});
  const Answer& answer = rig_.submit(task_of(Reduction{}, {held}));
  held.value->fail(error(reason::kUploadStalled, "stalled"));
  rig_.settle();
  EXPECT_EQ(answer.reason(), "UPLOAD_STALLED");
}

TEST_F(SchedulerTest, AValueOutlivesItsLastUse) {
  const Answer& answer =
      rig_.submit(task_of(Reduction{}, {rig_.upload(filled({DType::kInt8, {4096}}, 3))}));
  EXPECT_GE(simulation_.allocated_bytes(), 4096);
  rig_.settle();
  EXPECT_EQ(number(answer), 3 * 4096);
  EXPECT_EQ(simulation_.allocated_bytes(), 0);
}

TEST_F(SchedulerTest, AFailedLaunchFailsOnlyItsJobAndOnlyOnceItsStepsAreOver) {
  simulation_.fail(Call::kLaunch, 0, error(reason::kInternalError, "no"));
  const Answer& failed = rig_.submit(outer_sum(1));
  EXPECT_EQ(failed.reason(), "unanswered");
  rig_.settle();
  EXPECT_EQ(failed.reason(), "INTERNAL");
  EXPECT_EQ(number(rig_.run(outer_sum(1))), 3 * kMiB);
}

TEST_F(SchedulerTest, AFaultAnswersEverything) {
  const Answer& running = rig_.submit(outer_sum(51));
  const Answer& waiting = rig_.submit(outer_sum(51));
  simulation_.fail(Call::kPoll, 0, error(reason::kDeviceFault, "illegal address"));
  rig_.advance();
  EXPECT_EQ(running.reason(), "DEVICE_FAULT");
  EXPECT_EQ(waiting.reason(), "STOPPING");
  EXPECT_EQ(rig_.submit(outer_sum(1)).reason(), "STOPPING");
  EXPECT_FALSE(rig_.scheduler().fault().ok());
}

TEST_F(SchedulerTest, OneTenantCannotHoldAllThePinnedMemory) {
  const Held target = pending(rig_, {DType::kInt8, {2 << 20}});
  std::map<Tenant, std::vector<Scheduler::Chunk>> held;
  for (const char* tenant : {"a", "a", "a", "a", "b"}) {
    rig_.scheduler().stage(tenant, target.value, {0, 2 * kMiB}, [&, tenant](auto lent) {
      held[tenant].push_back(must(std::move(lent)));
    });
  }
  rig_.advance();
  EXPECT_EQ(held["a"].size(), 3);
  EXPECT_EQ(held["b"].size(), 1);
  held["a"].clear();
  rig_.advance();
  EXPECT_EQ(held["a"].size(), 1);
}

}  // namespace
}  // namespace telemat::testing
