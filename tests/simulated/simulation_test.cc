// The simulation must catch the faults that the other tests rely on it to catch.
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

constexpr const char* kEarlyRead = "a read is not ordered after its write";
constexpr const char* kEarlyFree = "a free is not ordered after every use";
using Violations = std::vector<std::string>;

bool caught(const Simulation& simulation, const char* violation) {
  return std::ranges::count(simulation.violations(), violation) > 0;
}

/// The Gram matrix of a sharded table: kernels, copies across, a kernel, and a copy out.
Task gram(Rig& rig) {
  const Held table = rig.upload(pattern({64, 40}).tensor(), kSharded);
  return task_of(MatMulOptions{.transpose_a = true}, {table, table});
}

TEST(Simulation, CatchesAPlanWithAnyOneStepsWaitsRemoved) {
  std::size_t tried = 0;
  for (StepId victim = 0, steps = 1; victim < steps; ++victim) {
    Rig rig({.devices = 2});
    Task task = gram(rig);
    bool waited = false;
    task.adjust_plan = [&](Plan& plan) {
      steps = plan.steps.size();
      waited = !std::exchange(plan.steps[victim].after, {}).empty();
    };
    rig.run(task);
    EXPECT_EQ(caught(rig.simulation(), kEarlyRead), waited) << "step " << victim;
    tried += waited ? 1 : 0;
  }
  EXPECT_EQ(tried, 3);
}

TEST(Simulation, CatchesEachWaitOfARelayThatIsDropped) {
  SchedulerOptions options = Rig::kSmallPools;
  options.peer_access = false;
  // Six pieces go round a ring of four: each waits to be filled, and two wait for a place.
  for (std::size_t wait = 0; wait < 8; ++wait) {
    Rig rig({.devices = 2}, options);
    const Held x = rig.upload(pattern({6, 64}).tensor(), {0});
    rig.simulation().drop_wait(wait);
    rig.run(on(1, {{x}, {}, {{0, kKept}}}));
    EXPECT_NE(rig.simulation().violations(), Violations{}) << "wait " << wait;
  }
}

TEST(Simulation, CatchesAnEarlyFree) {
  Rig rig({.devices = 2});
  const Task task = gram(rig);
  rig.simulation().hasty_events = true;
  rig.run(task);
  EXPECT_TRUE(caught(rig.simulation(), kEarlyFree));
}

class RawDevices : public ::testing::Test {
 protected:
  RawDevices() {
    must(first_.copy(Stream::kUpload, source_.get(), host_.get(), 8));
    first_.drain();
  }

  Simulation simulation_{{.devices = 2}};
  Devices devices_ = simulation_.open_devices();
  Device& first_ = *devices_[0];
  Device& second_ = *devices_[1];
  Buffer host_ = must(first_.allocate_pinned(8));
  Buffer source_ = must(first_.allocate(8));
  Buffer target_ = must(second_.allocate(8));
};

TEST_F(RawDevices, ALinkIsOneWay) {
  must(first_.connect(second_));
  must(second_.copy_from(Stream::kPeer, target_.get(), first_, source_.get(), 8));
  EXPECT_EQ(simulation_.violations(),
            Violations{"an access reaches memory that it has no link to"});
}

TEST_F(RawDevices, APlainCopyCannotReachAnotherDevice) {
  must(second_.copy(Stream::kPeer, target_.get(), source_.get(), 8));
  EXPECT_EQ(simulation_.violations(),
            Violations{"an access reaches memory that it has no link to"});
}

TEST_F(RawDevices, AWaitNeedsARecordedEvent) {
  must(second_.wait(Stream::kPeer, *Simulation::unrecorded_event()));
  EXPECT_EQ(simulation_.violations(), Violations{"a wait is on an event that is not recorded"});
}

TEST_F(RawDevices, WorkThatHasRunIsNotOrderedUntilTheHostHasSeenItsEvent) {
  must(second_.connect(first_));
  must(second_.copy_from(Stream::kPeer, target_.get(), first_, source_.get(), 8));
  const auto event = must(second_.record(Stream::kPeer));
  simulation_.run_all();
  source_.reset();
  ASSERT_TRUE(must(event->reached()));
  target_.reset();
  EXPECT_EQ(simulation_.violations(), Violations{kEarlyFree});
}

TEST_F(RawDevices, BytesThatNobodyWroteCannotBeRead) {
  must(second_.copy(Stream::kDownload, host_.get(), target_.get(), 8));
  EXPECT_EQ(simulation_.violations(), Violations{kEarlyRead});
}

TEST(Simulation, TheSeedChoosesTheOrderOfTheStreams) {
  std::set<bool> first_won;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Simulation simulation({.seed = seed});
    const Devices devices = simulation.open_devices();
    const auto event = must(devices[0]->record(Stream::kUpload));
    must(devices[0]->record(Stream::kDownload));
    simulation.step();
    first_won.insert(must(event->reached()));
  }
  EXPECT_EQ(first_won.size(), 2);
}

}  // namespace
}  // namespace telemat::testing
