// Tensors that go to host memory and return. A device has 1 MiB.
#include "tests/simulated/memory_fixture.h"

namespace telemat::testing {
namespace {

using Residence = Value::Residence;

bool is_away(const Held& held) { return held.value->residence() == Residence::kAway; }

class SpillTest : public ::testing::Test {
 protected:
  explicit SpillTest(std::size_t bound_kib = 4096, std::size_t devices = 1)
      : rig_({.devices = devices}, spilling_up_to(bound_kib)) {}

  void TearDown() override {
    rig_.settle();
    held_.clear();
    rig_.forget();
    if (closed_) return;
    rig_.settle();
    EXPECT_EQ(spilled(), 0);
    EXPECT_EQ(rig_.simulation().allocated_bytes(), 0);
    EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes), 0);
    EXPECT_EQ(rig_.total(&DeviceStatus::pinned_used_bytes), 0);
  }

  void add(std::initializer_list<std::int64_t> sizes_kib, const Placement& placement = {}) {
    for (const std::int64_t size : sizes_kib) {
      tensors_.push_back(noise(size, tensors_.size()));
      held_.push_back(rig_.upload(tensors_.back(), placement));
    }
  }

  std::vector<std::size_t> away() const {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < held_.size(); ++i) {
      if (held_[i].value != nullptr && is_away(held_[i])) found.push_back(i);
    }
    return found;
  }

  std::uint64_t spilled() const { return rig_.status().spilled_bytes; }
  void expect_sum(std::size_t i) {
    EXPECT_EQ(sum_in(rig_.run(summing(held_[i]))), sum_in(tensors_[i]));
  }
  void expect_bytes(std::size_t i) { EXPECT_EQ(rig_.download(held_[i]), bytes_in(tensors_[i])); }

  /// Lets everything move a little.
  void nudge(int rounds = 10) {
    for (; rounds > 0; --rounds) {
      rig_.simulation().run_all();
      rig_.step_host();
      rig_.advance();
    }
  }

  void nudge_until(const Held& held, Residence residence) {
    for (int i = 0; i < 10000 && held.value->residence() != residence; ++i) nudge(1);
    nudge();
    ASSERT_EQ(held.value->residence(), residence);
  }

  CheckedRig rig_;
  std::vector<InlineTensor> tensors_;
  std::vector<Held> held_;
  bool closed_ = false;
};

using Away = std::vector<std::size_t>;

TEST_F(SpillTest, TheLeastRecentlyUsedGoFirst) {
  add({300, 300, 300});
  EXPECT_EQ(spilled(), 0);
  expect_sum(0);
  add({300});
  EXPECT_EQ(away(), Away{1});
  expect_bytes(2);
  add({500});
  EXPECT_EQ(away(), (Away{0, 1, 3}));
  EXPECT_EQ(spilled(), 900 * kKiB);
  EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes), 800 * kKiB);
}

TEST_F(SpillTest, NoneGoesNeedlessly) {
  add({10, 600, 400, 500});
  EXPECT_EQ(away(), Away{1});
}

TEST_F(SpillTest, ADownloadLeavesItOnTheHostAndAJobBringsItBack) {
  add({600, 600});
  expect_bytes(0);
  EXPECT_EQ(away(), Away{0});
  expect_sum(0);
  EXPECT_EQ(away(), Away{1});
  expect_bytes(0);
}

TEST_F(SpillTest, AJobThatOnlyNamesItLeavesItOnTheHost) {
  add({600, 600});
  EXPECT_EQ(rig_.run({{held_[0]}, {}, {{0, kKept}}}).held().value, held_[0].value);
  EXPECT_EQ(away(), Away{0});
}

TEST_F(SpillTest, DirectCopiesAndRepeatedChunksWork) {
  add({600, 600});
  std::vector<std::byte> target(500 * kKiB);
  std::vector<Status> answers;
  for (const bool upload : {true, false}) {
    rig_.scheduler().copy({.upload = upload,
                           .value = held_[0].value,
                           .offset = 100 * kKiB,
                           .memory = {target},
                           .proceed = [] { return OkStatus(); },
                           .done = [&](const Status& status) { answers.push_back(status); }});
  }
  fill(rig_, held_[0], noise(8, 99));
  EXPECT_EQ(answers, std::vector(2, OkStatus()));
  EXPECT_TRUE(std::ranges::equal(target, tensors_[0].bytes.subspan(100 * kKiB)));
}

TEST_F(SpillTest, AHostThatIsSlowToReadItIsNoDeviceFault) {
  add({600, 600});
  Scheduler& scheduler = rig_.scheduler();
  std::vector<std::function<void()>> held_back;
  scheduler.delegate_to([&](std::function<void()> work) { held_back.push_back(std::move(work)); });
  std::vector<std::byte> target(kKiB);
  std::vector<Status> answers;
  scheduler.copy({.value = held_[0].value,
                  .memory = {target},
                  .proceed = [] { return OkStatus(); },
                  .done = [&](const Status& status) { answers.push_back(status); }});
  scheduler.read("a", held_[0].value, {0, kKiB},
                 [&](const auto& chunk) { answers.push_back(chunk.status()); });
  Time now = Clock::now();
  for (int look = 0; look < 1000; ++look) scheduler.advance(now += std::chrono::milliseconds{60});
  EXPECT_EQ(answers.size(), 0);
  scheduler.delegate_to([](const std::function<void()>& work) { work(); });
  for (const auto& work : held_back) work();
  scheduler.advance(now);
  EXPECT_EQ(answers, std::vector(2, OkStatus()));
}

TEST_F(SpillTest, AJobMakesRoomButNotFromItsOwnInputs) {
  add({300, 300, 300});
  expect_sum(1);
  held_.push_back(rig_.run(doubling(held_[0])).held());
  EXPECT_EQ(away(), Away{2});
  EXPECT_EQ(sum_in(rig_.run(working_in(1000))), 1000 * kKiB);
  EXPECT_EQ(away(), (Away{0, 1, 2, 3}));
}

TEST_F(SpillTest, AJobThatNoDeviceHoldsIsRefusedAtOnce) {
  add({600, 600});
  const Answer& answer = rig_.submit(task_of(kAdd, {held_[0], held_[1]}, kKept));
  ASSERT_EQ(answer.reason(), "OUT_OF_MEMORY");
  expect_refusal_says(answer, "the job and its operands need");
  EXPECT_EQ(spilled(), 600 * kKiB);
}

TEST_F(SpillTest, AQueueOverMoreThanFitsGetsThroughWithOneReturnAJob) {
  add({600, 600, 600});
  std::vector<const Answer*> answers;
  answers.reserve(9);
  for (std::size_t i = 0; i < 9; ++i)
    answers.push_back(&rig_.submit(by(i % 2 == 0 ? "a" : "b", summing(held_[i % 3]))));
  int returns = 0;
  for (Away before = away(); rig_.advance() != Pace::kIdle; nudge(1)) {
    const Away now = away();
    returns += std::ranges::includes(now, before) ? 0 : 1;
    before = now;
  }
  for (std::size_t i = 0; i < 9; ++i) EXPECT_EQ(sum_in(*answers[i]), sum_in(tensors_[i % 3]));
  EXPECT_LE(returns, 9);
}

TEST_F(SpillTest, ASmallJobDoesNotWaitForANeighboursSpill) {
  add({600, 600});
  const Answer& large = rig_.submit(summing(held_[0]));
  const Answer& small = rig_.submit(by("b", working_in(10)));
  nudge();
  EXPECT_EQ(small.reason(), "OK");
  EXPECT_EQ(held_[1].value->residence(), Residence::kLeaving);
  EXPECT_EQ(large.reason(), "unanswered");
}

TEST_F(SpillTest, ATensorKeepsItsMemoryWhileARunningJobReadsIt) {
  add({600});
  const Answer& reader = rig_.submit(summing(held_[0]));
  const InlineTensor next = noise(600, 7);
  held_.push_back(opened(rig_, next));
  EXPECT_FALSE(held_[1].value->has_memory());
  rig_.send(held_[1].value, next, {0, next.bytes.size()});
  while (rig_.advance() != Pace::kIdle) {
    rig_.simulation().step();
    rig_.step_host();
  }
  EXPECT_EQ(sum_in(reader), sum_in(tensors_[0]));
  EXPECT_EQ(rig_.download(held_[1]), bytes_in(next));
}

TEST_F(SpillTest, AnUnfinishedUploadStaysAndOnlyItsOwnTenantsJobsWaitForIt) {
  held_.push_back(opened(rig_, noise(600)));
  EXPECT_EQ(reason_in(rig_.scheduler().allocate("a", held_[0].type)), "OUT_OF_MEMORY");
  EXPECT_EQ(rig_.submit(by("b", working_in(600))).reason(), "OUT_OF_MEMORY");
  const Answer& own = rig_.submit(working_in(600));
  fill(rig_, held_[0], noise(600));
  EXPECT_EQ(sum_in(own), 600 * kKiB);
}

TEST_F(SpillTest, ATensorMayBeUsedOnItsWayOutAndBack) {
  add({600});
  const Answer& pusher = rig_.submit(working_in(600));
  nudge_until(held_[0], Residence::kLeaving);
  const Answer& reader = rig_.submit(summing(held_[0]));
  std::vector<std::byte> read;
  const auto read_a_kib = [&] {
    rig_.scheduler().read("a", held_[0].value, {read.size(), kKiB}, [&](auto chunk) {
      std::ranges::copy(must(std::move(chunk))->bytes(), std::back_inserter(read));
    });
  };
  read_a_kib();
  nudge_until(held_[0], Residence::kReturning);
  read_a_kib();
  rig_.settle();
  EXPECT_EQ(sum_in(pusher), 600 * kKiB);
  EXPECT_EQ(sum_in(reader), sum_in(tensors_[0]));
  EXPECT_TRUE(std::ranges::equal(read, tensors_[0].bytes.first(2 * kKiB)));
}

TEST_F(SpillTest, AReleaseCutsASpillShort) {
  add({600});
  const Answer& pusher = rig_.submit(working_in(600));
  nudge_until(held_[0], Residence::kLeaving);
  held_.clear();
  nudge(20);
  EXPECT_EQ(pusher.reason(), "OK");
  EXPECT_EQ(spilled(), 0);
}

TEST_F(SpillTest, ACancelledJobEndsAtOnceAndItsInputStaysWhole) {
  add({600, 600});
  for (const bool release : {false, true}) {
    const Held& wanted = held_[release ? 1 : 0];
    Task task = summing(wanted);
    const auto signals = task.signals = std::make_shared<JobSignals>();
    const Answer& answer = rig_.submit(std::exchange(task, {}));
    nudge_until(wanted, Residence::kReturning);
    EXPECT_FALSE(signals->running);
    signals->stop = error(reason::kCallCancelled, "cancelled");
    rig_.advance();
    EXPECT_EQ(answer.reason(), reason::kCallCancelled.name);
    if (release) held_.pop_back();
    rig_.settle();
    expect_bytes(0);
  }
}

TEST_F(SpillTest, AFailedReturnFailsItsJobAndKeepsTheTensor) {
  add({600, 600});
  rig_.simulation().fail(Simulation::Call::kAllocate, 0, error(reason::kOutOfMemory, "taken"));
  EXPECT_EQ(rig_.run(summing(held_[0])).reason(), "OUT_OF_MEMORY");
  expect_sum(0);
}

/// By whether it is a fault, and after how many rounds of a swap it comes.
class SpillEndTest : public SpillTest,
                     public ::testing::WithParamInterface<std::tuple<bool, int>> {};

TEST_P(SpillEndTest, AnswersTheJobThatWaits) {
  const auto [fault, rounds] = GetParam();
  add({600, 600});
  const Answer& answer = rig_.submit(summing(held_[0]));
  nudge(rounds);
  closed_ = true;
  if (fault) {
    rig_.simulation().fail(Simulation::Call::kPoll, 0,
                           error(reason::kDeviceFault, "illegal address"));
  } else {
    rig_.scheduler().close(error(reason::kStopping, "stopping"));
  }
  nudge();
  EXPECT_EQ(answer.reason(), "STOPPING");
  EXPECT_EQ(answer.times, 1);
  EXPECT_EQ(rig_.advance(), Pace::kIdle);
}

INSTANTIATE_TEST_SUITE_P(Midway, SpillEndTest,
                         ::testing::Combine(::testing::Bool(), ::testing::Values(0, 300, 900)));

class BoundedSpillTest : public SpillTest {
 protected:
  BoundedSpillTest() : SpillTest(700) {}
};

TEST_F(BoundedSpillTest, RefusesWhatWouldNotFitAndSpillsNothing) {
  add({400, 400});
  const Status refusal = rig_.scheduler().allocate("a", noise(700).type).status();
  EXPECT_EQ(refusal.message(),
            "int8[700, 1024] needs 700 KiB on device 0, which has 224 KiB free of 1 MiB, and "
            "spilling cannot make room, with 0 B of 700 KiB used (--spill-memory); release or "
            "delete some tensors");
  EXPECT_EQ(rig_.submit(working_in(700)).reason(), "OUT_OF_MEMORY");
  EXPECT_EQ(spilled(), 0);
}

TEST_F(BoundedSpillTest, PassesOverSmallTensorsThatWouldFillTheHost) {
  add({100, 650, 900});
  EXPECT_EQ(away(), Away{1});
}

TEST_F(BoundedSpillTest, ATensorThatCannotReturnCanStillBeRead) {
  add({600, 600});
  const Answer& answer = rig_.submit(summing(held_[0]));
  ASSERT_EQ(answer.reason(), "OUT_OF_MEMORY");
  expect_refusal_says(answer, "with its spilled operands");
  expect_bytes(0);
  held_.pop_back();
  expect_sum(0);
}

class NodeSpillTest : public SpillTest {
 protected:
  NodeSpillTest() : SpillTest(8192, 4) {}
};

TEST_F(NodeSpillTest, AnUploadIsShardedRatherThanSpillOthers) {
  add({600, 600, 600, 600, 1200});
  EXPECT_EQ(spilled(), 0);
  EXPECT_TRUE(held_[4].value->sharded());
}

TEST_F(NodeSpillTest, AnUploadTakesTheDeviceOfTheOldestTensor) {
  add({900, 900, 900, 900});
  expect_sum(0);
  add({900});
  EXPECT_EQ(away(), Away{1});
  EXPECT_EQ(devices_of(held_[4]), devices_of(held_[1]));
}

TEST_F(NodeSpillTest, AShardedTensorReturnsToItsExtentsAndGivesTheSameBits) {
  std::vector<float> numbers(600 * 1024);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = 1.0F / static_cast<float>(i % 977 + 1);
  tensors_.push_back(tensor_of(numbers, {600, 1024}));
  held_.push_back(rig_.upload(tensors_[0], kSharded));
  const std::vector<Extent> extents = held_[0].value->extents();
  const Answer& before = rig_.run(summing(held_[0]));
  add({900}, {2});
  EXPECT_EQ(away(), Away{0});
  EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes), 900 * kKiB);
  expect_bytes(0);
  EXPECT_TRUE(std::ranges::equal(rig_.run(summing(held_[0])).bytes(), before.bytes()));
  EXPECT_EQ(held_[0].value->extents(), extents);
  EXPECT_EQ(away(), Away{1});
}

TEST_F(NodeSpillTest, ReplicasGoWithTheirTensor) {
  add({200}, {0});
  for (int i = 0; i < 4; ++i) rig_.run(on(1, summing(held_[0])));
  ASSERT_GT(rig_.total(&DeviceStatus::replica_bytes), 0);
  add({900}, {0});
  EXPECT_EQ(rig_.total(&DeviceStatus::replica_bytes), 0);
  EXPECT_EQ(sum_in(rig_.run(on(1, summing(held_[0])))), sum_in(tensors_[0]));
}

}  // namespace
}  // namespace telemat::testing
