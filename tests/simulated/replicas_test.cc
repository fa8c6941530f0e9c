#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

class ReplicasTest : public ::testing::Test {
 protected:
  static Task search(const Held& table) {
    return task_of(MatMulOptions{}, {table, pattern({256}).tensor()});
  }

  void replicate(const Held& table, std::uint32_t device) {
    for (int i = 0; i < 2; ++i) rig_.run(on(device, search(table)));
    ASSERT_NE(table.value->replica_on(device), nullptr);
  }

  std::uint64_t replica_bytes() const { return rig_.total(&DeviceStatus::replica_bytes); }

  CheckedRig rig_{{.devices = 3, .capacity_bytes = 256 * kKiB}};
  const Plain plain_ = pattern({64, 256});
  const Plain found_ = expected_of(MatMulOptions{}, {plain_, pattern({256})});
  Held table_ = rig_.upload(plain_.tensor(), {0});
};

TEST_F(ReplicasTest, ATableThatJobsQueueForSpreadsToEveryDevice) {
  std::map<std::uint32_t, int> jobs_on;
  for (int wave = 0; wave < 4; ++wave) {
    std::vector<const Answer*> answers(9);
    for (auto& answer : answers) answer = &rig_.submit(search(table_));
    rig_.settle();
    jobs_on.clear();
    for (const Answer* answer : answers) {
      EXPECT_EQ(found_.compare(answer->bytes()), "");
      EXPECT_EQ(answer->report().peer_bytes, 0);
      ++jobs_on[answer->report().device];
    }
  }
  EXPECT_EQ(jobs_on, (std::map<std::uint32_t, int>{{0, 3}, {1, 3}, {2, 3}}));
  EXPECT_EQ(rig_.moved_bytes(), 2 * 64 * kKiB);
  EXPECT_EQ(rig_.total(&DeviceStatus::finished_jobs), 4 * 9);
}

TEST_F(ReplicasTest, ATableThatKeepsNobodyWaitingHasNone) {
  for (int i = 0; i < 20; ++i) rig_.run(search(table_));
  rig_.run(on(1, search(table_)));
  EXPECT_EQ(replica_bytes(), 0);
}

TEST_F(ReplicasTest, ASecondCopyToADeviceEarnsOne) {
  replicate(table_, 2);
  const Answer& answer = rig_.run(on(2, search(table_)));
  EXPECT_EQ(answer.report().peer_bytes, 0);
  EXPECT_EQ(found_.compare(answer.bytes()), "");
  table_ = {};
  EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes) + replica_bytes(), 0);
}

TEST_F(ReplicasTest, NoneIsMadeWithoutFreeMemory) {
  replicate(table_, 1);
  const Held filler = rig_.upload(kib(150), {1});
  const Held other = rig_.upload(kib(60), {0});
  for (int i = 0; i < 6; ++i) rig_.submit(search(other));
  rig_.settle();
  EXPECT_EQ(other.value->replica_on(1), nullptr);
  EXPECT_NE(table_.value->replica_on(1), nullptr);
}

TEST_F(ReplicasTest, TheLeastRecentlyUsedGivesWayToAnUpload) {
  const Held other = rig_.upload(kib(64), {0});
  replicate(table_, 1);
  replicate(other, 1);
  rig_.run(on(1, search(table_)));
  const Held upload = rig_.upload(kib(180), {1});
  EXPECT_NE(table_.value->replica_on(1), nullptr);
  EXPECT_EQ(other.value->replica_on(1), nullptr);
}

TEST_F(ReplicasTest, OneGivesWayToAJobButNotToOneThatCannotFit) {
  replicate(table_, 1);
  const Held filler = rig_.upload(kib(40), {1});
  const auto outer = [](std::int64_t rows) {
    return on(1, task_of(ElementwiseOp::kAdd, {pattern({rows, 1}).tensor(), kib(1)}, kKept));
  };
  EXPECT_EQ(rig_.run(outer(230)).reason(), "OUT_OF_MEMORY");
  EXPECT_EQ(replica_bytes(), 64 * kKiB);
  EXPECT_EQ(rig_.run(outer(200)).reason(), "OK");
  EXPECT_EQ(replica_bytes(), 0);
}

TEST_F(ReplicasTest, OneThatIsInUseGivesWayToAnUploadWhenItsJobEnds) {
  replicate(table_, 1);
  const Answer& running = rig_.submit(on(1, search(table_)));
  const Plain large = pattern({250, 256});
  const Held upload{large.type, must(rig_.scheduler().allocate(kRigTenant, large.type, {1}))};
  EXPECT_FALSE(upload.value->has_memory());
  rig_.send(upload.value, large.tensor(), {0, large.type.size_bytes()});
  rig_.settle();
  EXPECT_EQ(found_.compare(running.bytes()), "");
  EXPECT_EQ(large.compare(rig_.download(upload)), "");
}

TEST_F(ReplicasTest, AWaitingJobWhoseReplicaGoesIsPlannedAgain) {
  replicate(table_, 1);
  rig_.simulation().compiled = false;
  const Answer& answer = rig_.submit(on(1, search(table_)));
  must(rig_.scheduler().allocate(kRigTenant, {DType::kUInt8, {256 * kKiB}}, {1}));
  EXPECT_EQ(replica_bytes(), 0);
  rig_.simulation().compiled = true;
  rig_.settle();
  EXPECT_EQ(answer.report().peer_bytes, 64 * kKiB);
  EXPECT_EQ(found_.compare(answer.bytes()), "");
}

TEST_F(ReplicasTest, ATensorThatIsMovedOntoItsReplicaGetsMemoryOfItsOwn) {
  replicate(table_, 1);
  const Held moved = rig_.run(on(1, {{table_}, {}, {{0, kKept}}})).held();
  table_ = {};
  EXPECT_EQ(devices_of(moved), std::vector<std::uint32_t>{1});
  EXPECT_EQ(plain_.compare(rig_.download(moved)), "");
  EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes), 64 * kKiB);
}

}  // namespace
}  // namespace telemat::testing
