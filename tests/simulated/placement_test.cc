#include "server/plan/tiler.h"
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

using List = std::vector<std::uint32_t>;

class PlacementTest : public ::testing::Test {
 protected:
  /// Leaves work queued on a device, since the streams stand still.
  void occupy(std::uint32_t device) { rig_.submit(on(device, task_of(Reduction{}, {kib(8)}))); }

  CheckedRig rig_{{.devices = 4, .capacity_bytes = 256 * kKiB}};
};

TEST_F(PlacementTest, AJobGoesWhereItsOperandsAreEvenIfThatIsBusy) {
  const Held x = rig_.upload(kib(16), {2});
  occupy(2);
  const Answer& answer = rig_.run(task_of(kAdd, {x, x}, kKept));
  EXPECT_EQ(answer.report().devices, List{2});
  EXPECT_EQ(devices_of(answer.held()), List{2});
  EXPECT_EQ(answer.report().peer_bytes, 0);
}

TEST_F(PlacementTest, ATensorThatIsListedTwiceTakesRoomOnce) {
  const Held x = rig_.upload(kib(110), {2});
  EXPECT_EQ(devices_of(rig_.run(task_of(kAdd, {x, x}, kKept)).held()), List{2});
}

TEST_F(PlacementTest, TheSmallerOperandGoesToTheLarger) {
  const Answer& answer =
      rig_.run(task_of(kAdd, {rig_.upload(kib(1), {0}), rig_.upload(kib(16), {3})}));
  EXPECT_EQ(answer.report().devices, List{3});
  EXPECT_EQ(answer.report().peer_bytes, kKiB);
}

TEST_F(PlacementTest, IndependentJobsOverlapAcrossDevices) {
  for (int i = 0; i < 8; ++i) rig_.submit(task_of(Reduction{}, {kib(8)}));
  for (const DeviceStatus& device : rig_.status().devices) {
    EXPECT_EQ(device.running_jobs, 2);
    EXPECT_EQ(device.queued_steps, 2 * 3);
  }
}

TEST(Placement, IndependentJobsOnOneDeviceTakeDifferentStreams) {
  CheckedRig rig({.rates = {.slice_seconds = 1e-4}});
  const Held x = rig.upload(kib(64));
  const Held y = rig.upload(kib(64));
  rig.submit(task_of(Reduction{}, {x}, kKept));
  rig.submit(task_of(Reduction{}, {y}, kKept));
  const auto& launches = rig.simulation().launches();
  ASSERT_EQ(launches.size(), 2);
  EXPECT_NE(launches[0].stream, launches[1].stream);
}

TEST_F(PlacementTest, AnIdleDeviceWithNoRoomIsPassedOver) {
  const Held filler = rig_.upload(kib(250), {3});
  for (const std::uint32_t device : {0, 0, 1, 2, 2}) occupy(device);
  EXPECT_EQ(rig_.run(task_of(Reduction{}, {kib(16)})).report().device, 1);
}

TEST_F(PlacementTest, AJobLeavesItsOperandsIfItsResultHasNoRoomBesideThem) {
  const Held x = rig_.upload(kib(64), {1});
  const Held filler = rig_.upload(kib(180), {1});
  const Answer& answer = rig_.run(task_of(kAdd, {x, x}, kKept));
  EXPECT_EQ(devices_of(answer.held()), List{0});
}

TEST_F(PlacementTest, AJobIsPlacedAgainIfItsRoomGoesWhileItWaits) {
  const Held x = rig_.upload(kib(64), {1});
  rig_.simulation().compiled = false;
  const Answer& answer = rig_.submit(task_of(kAdd, {x, Scalar(true)}, kKept));
  const ValueRef filler =
      must(rig_.scheduler().allocate(kRigTenant, {DType::kUInt8, {180 * kKiB}}, {1}));
  rig_.simulation().compiled = true;
  rig_.settle();
  EXPECT_EQ(devices_of(answer.held()), List{0});
}

TEST_F(PlacementTest, ANamedDeviceDoesEverything) {
  const Plain x = pattern({40, 8});
  const Held sharded = rig_.upload(x.tensor(), kSharded);
  const Answer& answer = rig_.run(on(2, task_of(kAdd, {sharded, sharded}, kKept)));
  EXPECT_EQ(answer.report().devices, List{2});
  EXPECT_EQ(devices_of(answer.held()), List{2});
  EXPECT_EQ(expected_of(kAdd, {x, x}).compare(rig_.download(answer.held())), "");
  EXPECT_EQ(rig_.run(on(4, task_of(Reduction{}, {sharded}))).reason(), "BAD_DEVICE");
}

TEST_F(PlacementTest, UploadsFillTheDevicesInTurn) {
  std::vector<Held> held;
  for (const std::uint32_t device : {0, 1, 2, 3, 0}) {
    EXPECT_EQ(devices_of(held.emplace_back(rig_.upload(kib(100)))), List{device});
  }
}

TEST_F(PlacementTest, AnUploadIsShardedToFitTheRoomThatIsLeft) {
  const Held full = rig_.upload(kib(256), {1});
  const Held half = rig_.upload(kib(128), {2});
  const Plain x = pattern({640, 256});
  const Held held = rig_.upload(x.tensor());
  EXPECT_EQ(shards_of(x.type, held.value->extents()),
            (std::vector<Shard>{{0, 0, 256}, {2, 256, 128}, {3, 384, 256}}));
  EXPECT_EQ(x.compare(rig_.download(held)), "");
  EXPECT_EQ(reason_in(rig_.scheduler().allocate(kRigTenant, {DType::kBool, {2}})), "OUT_OF_MEMORY");
}

TEST_F(PlacementTest, OneRowIsNeverSharded) {
  EXPECT_EQ(reason_in(rig_.scheduler().allocate(kRigTenant, {DType::kUInt8, {1, 257 * kKiB}})),
            "OUT_OF_MEMORY");
  EXPECT_EQ(devices_of(rig_.upload(kib(1), kSharded)).size(), 1);
  EXPECT_EQ(devices_of(rig_.upload(kib(3), kSharded)), (List{0, 1, 2}));
}

TEST_F(PlacementTest, AResultThatFitsNoDeviceIsSharded) {
  const Plain column = pattern({500, 1});
  const Plain row = pattern({1, 300});
  for (const Operation& operation : {Operation(kAdd), Operation(MatMulOptions{})}) {
    const Answer& answer =
        rig_.run(task_of(operation, {rig_.upload(column.tensor()), row.tensor()}, kKept));
    EXPECT_EQ(devices_of(answer.held()), (List{0, 1, 2, 3}));
    EXPECT_EQ(expected_of(operation, {column, row}).compare(rig_.download(answer.held())), "");
    rig_.forget();
  }
}

TEST_F(PlacementTest, TheResultOfATensorThatNearlyFillsItsDeviceGoesToTheOthers) {
  const Plain x = pattern({240, 256});
  const Held held = rig_.upload(x.tensor(), {1});
  const Answer& answer = rig_.run({{held}, {{kAdd, {0, 0}}}, {{1, kKept}}});
  EXPECT_EQ(devices_of(answer.held()), (List{0, 2, 3}));
  EXPECT_EQ(expected_of(kAdd, {x, x}).compare(rig_.download(answer.held())), "");
}

TEST_F(PlacementTest, ASumThatNoDeviceHasRoomForIsShardedButAProductIsRefused) {
  const Held filler = rig_.upload(kib(720), kSharded);
  const decltype(Task::inputs) inputs{pattern({100, 1}).tensor(), pattern({1, 256}).tensor()};
  EXPECT_EQ(rig_.run(task_of(MatMulOptions{}, inputs, kKept)).reason(), "OUT_OF_MEMORY");
  EXPECT_EQ(devices_of(rig_.run(task_of(kAdd, inputs, kKept)).held()).size(), 4);
}

TEST_F(PlacementTest, AReductionLeavesADeviceThatIsFull) {
  const Plain x = pattern({16, 256});
  const Held held = rig_.upload(x.tensor(), {0});
  const Held filler = rig_.upload(kib(240), {0});
  EXPECT_EQ(expected_of(Reduction{}, {x}).compare(rig_.run(task_of(Reduction{}, {held})).bytes()),
            "");
}

TEST(Placement, ATensorThatFillsItsDeviceCanStillBeUsed) {
  const Plain x = pattern({256, 256});
  const Plain v = pattern({256});
  for (const std::size_t devices : {2, 3, 4}) {
    CheckedRig rig({.devices = devices, .capacity_bytes = 256 * kKiB});
    const Held held = rig.upload(x.tensor());
    ASSERT_EQ(devices_of(held).size(), 1);
    for (const Axes& axes : {Axes{}, Axes{0}, Axes{1}}) {
      const Reduction search{ReduceOp::kArgMax, {axes}};
      EXPECT_EQ(expected_of(search, {x}).compare(rig.run(task_of(search, {held})).bytes()), "");
    }
    for (const MatMulOptions options : {MatMulOptions{}, MatMulOptions{.transpose_a = true}}) {
      const Answer& answer = rig.run(task_of(options, {held, v.tensor()}));
      EXPECT_EQ(expected_of(options, {x, v}).compare(answer.bytes()), "");
    }
  }
}

TEST(Placement, OfTwoDevicesOneHoldsALargeOperandAndTheOtherItsResult) {
  CheckedRig rig({.devices = 2, .capacity_bytes = 256 * kKiB});
  const Plain x = pattern({640, 72});
  const Held held = rig.upload(x.tensor(), {0});
  for (const auto& [operation, other] :
       {std::pair<Operation, Plain>{kAdd, pattern({72})}, {MatMulOptions{}, pattern({72, 72})}}) {
    const Answer& answer = rig.run(task_of(operation, {held, other.tensor()}, kKept));
    EXPECT_EQ(devices_of(answer.held()), List{1});
    EXPECT_EQ(expected_of(operation, {x, other}).compare(rig.download(answer.held())), "");
    rig.forget();
  }
  EXPECT_EQ(rig.run({{held}, {}, {{0, kKept, true}}}).reason(), "OUT_OF_MEMORY");
}

TEST_F(PlacementTest, AFullDeviceGetsNoPartOfAResult) {
  const Held filler = rig_.upload(kib(256), {1});
  const Answer& product =
      rig_.run(task_of(MatMulOptions{}, {pattern({260, 1}).tensor(), kib(1)}, kKept));
  EXPECT_EQ(devices_of(product.held()), (List{0, 0, 2, 3}));
  EXPECT_EQ(expected_of(MatMulOptions{}, {pattern({260, 1}), pattern({1, 256})})
                .compare(rig_.download(product.held())),
            "");
  rig_.forget();
  EXPECT_EQ(devices_of(rig_.run({{kib(9)}, {}, {{0, kKept, true}}}).held()), (List{0, 2, 3}));
}

TEST_F(PlacementTest, LongRowsOfAResultAreMergedInPieces) {
  const Plain x = pattern({4, 2, 4000});
  const Reduction var{ReduceOp::kVar, {{0}}};
  const Answer& answer = rig_.run(task_of(var, {rig_.upload(x.tensor(), kSharded)}));
  EXPECT_EQ(expected_of(var, {x}).compare(answer.bytes()), "");
}

TEST_F(PlacementTest, ATinyShardedOperandDoesNotConfineALargeResult) {
  const Held pair = rig_.upload(pattern({2, 1, 1}).tensor(), kSharded);
  // The reshape makes it store the sum.
  const Task task{
      {pair, pattern({280, 1}).tensor(), kib(1)},
      {{kAdd, {0, 1}}, {kAdd, {3, 2}}, {Reshape{{2, 280, 16, 16}}, {4}}, {Reduction{}, {5}}}};
  EXPECT_EQ(rig_.run(task).report().devices, (List{0, 1, 2, 3}));
}

TEST_F(PlacementTest, AValueThatIsJoinedToItselfIsKeptTwice) {
  const Plain x = pattern({8, 16});
  // The reshape makes it store the sum.
  Task task{{x.tensor()},
            {{kAdd, {0, 0}}, {Reshape{{16, 8}}, {1}}, {Concatenate{}, {2, 2}}},
            {{3, kKept}}};
  task.adjust_setting = [](PlanSetting& setting) { setting.spread_over = {0, 1}; };
  const Plain sum = expected_of(Reshape{{16, 8}}, {expected_of(kAdd, {x, x})});
  EXPECT_EQ(expected_of(Concatenate{}, {sum, sum}).compare(rig_.download(rig_.run(task).held())),
            "");
}

TEST_F(PlacementTest, ANamedDeviceNeedNotHoldWhatItOnlyShards) {
  const Held x = rig_.upload(kib(400));
  EXPECT_EQ(rig_.run(on(1, {{x}, {}, {{0, kKept, true}}})).held().value, x.value);
}

TEST_F(PlacementTest, AJobThatTensorsLeaveNoRoomForHoldsNobodyUp) {
  const Held x = rig_.upload(kib(600), kSharded);
  occupy(0);
  const Answer& hopeless = rig_.submit(task_of(kAdd, {x, Scalar(true)}, kKept));
  rig_.submit(on(1, task_of(Reduction{}, {kib(1)})));
  occupy(0);
  EXPECT_EQ(rig_.total(&DeviceStatus::running_jobs), 3);
  rig_.settle();
  EXPECT_EQ(hopeless.reason(), "OUT_OF_MEMORY");
}

TEST_F(PlacementTest, AJobWaitsForTheRoomOfAReleasedTensorWhereverItsReaderIs) {
  const Task needy = on(0, task_of(kAdd, {pattern({100, 1}).tensor(), kib(1)}, kKept));
  for (const std::uint32_t reader : {0, 1}) {
    rig_.submit(on(reader, task_of(Reduction{}, {rig_.upload(kib(200), {0})})));
    EXPECT_EQ(rig_.run(needy).reason(), "OK");
    rig_.forget();
  }
  rig_.simulation().compiled = false;
  rig_.submit(task_of(Reduction{}, {rig_.upload(kib(200), {0})}));
  const Answer& copy = rig_.submit(on(0, {{kib(100)}, {}, {{0, kKept}}}));
  rig_.simulation().compiled = true;
  rig_.settle();
  EXPECT_EQ(copy.reason(), "OK");
}

TEST(Placement, AJobIsPlannedOnlyAFewTimesHoweverManyDevicesThereAre) {
  CheckedRig rig({.devices = 24, .capacity_bytes = 16 * kKiB});
  const Held x = rig.upload(kib(240), kSharded);
  Task task = task_of(kAdd, {x, x}, kKept);
  int plans = 0;
  task.adjust_plan = [&](const Plan&) { ++plans; };
  EXPECT_EQ(rig.run(task).reason(), "OUT_OF_MEMORY");
  EXPECT_LE(plans, 6);
}

TEST_F(PlacementTest, AJobOnSeveralDevicesHoldsNoneOfThemUntilItCanHaveAll) {
  const Held x = rig_.upload(kib(400), kSharded);
  const Answer& hog = rig_.submit(on(3, task_of(Reduction{}, {kib(100)})));
  // The reshape makes it store the sum.
  const Answer& wide =
      rig_.submit({{x}, {{kAdd, {0, 0}}, {Reshape{{-1}}, {1}}, {Reduction{}, {2}}}});
  EXPECT_EQ(rig_.status().devices[0].memory_used_bytes, 100 * kKiB);
  // Others may have only the memory that it will not need.
  const Answer& small = rig_.submit(on(0, task_of(Reduction{}, {kib(1)})));
  const Answer& later = rig_.submit(on(0, task_of(Reduction{}, {kib(70)})));
  EXPECT_EQ(rig_.status().devices[0].running_jobs, 1);
  EXPECT_EQ(rig_.status().devices[0].queued_jobs, 2);
  rig_.settle();
  for (const Answer* answer : {&hog, &wide, &small, &later}) EXPECT_EQ(answer->reason(), "OK");
}

}  // namespace
}  // namespace telemat::testing
