// Tenants' memory quotas, and who may pass whom on the way to a device's memory.
#include "tests/simulated/memory_fixture.h"

namespace telemat::testing {
namespace {

class QuotaTest : public ::testing::Test {
 protected:
  QuotaTest() { set_quota(300); }

  void set_quota(std::uint64_t size_kib) {
    rig_.scheduler().set_terms({{"a", {.memory_bytes = size_kib * kKiB}}, {"b", {}}});
  }
  std::uint64_t used() const { return rig_.status_of("a").memory_used_bytes; }
  StatusOr<ValueRef> allocate(std::int64_t size_kib) {
    return rig_.scheduler().allocate("a", {DType::kInt8, {size_kib, 1024}});
  }

  CheckedRig rig_{{}};
};

TEST_F(QuotaTest, RefusesAnUploadThatDoesNotFitBesideTheTenantsTensors) {
  Held held = rig_.upload(noise(200));
  EXPECT_EQ(used(), 200 * kKiB);
  const Status refusal = allocate(101).status();
  EXPECT_EQ(reason_of(refusal), "QUOTA_EXCEEDED");
  EXPECT_EQ(refusal.message(),
            "int8[101, 1024] needs 101 KiB, and this tenant's tensors take 200 KiB of its memory "
            "quota of 300 KiB; release or delete some tensors, or ask for a larger quota");
  EXPECT_TRUE(allocate(100).ok());
  EXPECT_TRUE(rig_.upload(noise(500), {}, "b").value->whole());
  held = {};
  EXPECT_EQ(used(), 0);
  EXPECT_TRUE(allocate(300).ok());
}

TEST_F(QuotaTest, RefusesAJobBeforeItStarts) {
  const Held held = rig_.upload(noise(200));
  EXPECT_EQ(rig_.submit(doubling(held)).reason(), "QUOTA_EXCEEDED");
  const Answer& huge = rig_.submit(working_in(400));
  expect_refusal_says(huge, "work in smaller parts");
  EXPECT_TRUE(rig_.simulation().launches().empty());
  EXPECT_EQ(used(), 200 * kKiB);
}

TEST_F(QuotaTest, CountsAJobsPeakWhileItRunsAndThenItsResultOnce) {
  const Held held = rig_.upload(noise(50));
  rig_.submit(working_in(100));
  EXPECT_GE(used(), 150 * kKiB);
  rig_.settle();
  EXPECT_EQ(used(), 50 * kKiB);
  rig_.run({{held}, {{kAdd, {0, 0}}}, {{1, kKept}, {1, kKept}, {0, kKept}}});
  EXPECT_EQ(used(), 100 * kKiB);
  rig_.forget();
  EXPECT_EQ(used(), 50 * kKiB);
}

TEST_F(QuotaTest, AJobWaitsForItsTenantsRunningJobsAndHoldsUpNoOtherTenant) {
  const Answer& first = rig_.submit(working_in(200));
  const Answer& second = rig_.submit(working_in(200));
  const Answer& small = rig_.submit(working_in(10));
  EXPECT_EQ(rig_.total(&DeviceStatus::running_jobs), 1);
  const Answer& other = rig_.submit(by("b", working_in(700)));
  EXPECT_EQ(rig_.total(&DeviceStatus::running_jobs), 2);
  while (rig_.advance() != Pace::kIdle) {
    ASSERT_LE(used(), 300 * kKiB);
    rig_.simulation().step();
  }
  EXPECT_EQ(sum_in(first) + sum_in(second) + sum_in(small) + sum_in(other), 1110 * kKiB);
}

TEST_F(QuotaTest, SmallJobsDoNotKeepTheirTenantsLargeOneOut) {
  rig_.submit(working_in(40));
  const Answer& large = rig_.submit(working_in(280));
  EXPECT_LT(crowd_out(rig_, large, working_in(40)), 20);
  EXPECT_EQ(sum_in(large), 280 * kKiB);
  rig_.settle();
}

TEST_F(QuotaTest, AnUploadWaitsForItsTenantsRunningJobAndHoldsUpNoOtherTenant) {
  rig_.submit(working_in(200));
  const InlineTensor tensor = noise(250);
  const Held held = opened(rig_, tensor);
  EXPECT_FALSE(held.value->has_memory());
  EXPECT_LE(used(), 300 * kKiB);
  rig_.submit(working_in(10));
  EXPECT_EQ(rig_.total(&DeviceStatus::running_jobs), 1);
  rig_.submit(by("b", working_in(700)));
  EXPECT_EQ(rig_.total(&DeviceStatus::running_jobs), 2);
  fill(rig_, held, tensor);
  EXPECT_EQ(rig_.download(held), bytes_in(tensor));
  EXPECT_EQ(used(), 250 * kKiB);
}

TEST_F(QuotaTest, AnUploadWaitsToSeeWhetherAResultReplacesATensor) {
  const InlineTensor tensor = noise(150);
  rig_.submit(doubling(rig_.upload(noise(100))));
  Held held = opened(rig_, tensor);
  fill(rig_, held, tensor);
  EXPECT_EQ(rig_.download(held), bytes_in(tensor));

  rig_.forget();
  held = rig_.upload(noise(100));
  rig_.submit(doubling(held));
  const Held late = opened(rig_, tensor);
  fill(rig_, late, tensor);
  EXPECT_EQ(reason_of(late.value->failure()), "QUOTA_EXCEEDED");
  EXPECT_EQ(used(), 200 * kKiB);
}

TEST_F(QuotaTest, AJobWaitsForTheEarlierOneThatHoldsAReleasedTensor) {
  rig_.submit(summing(rig_.upload(noise(250))));
  EXPECT_EQ(sum_in(rig_.run(working_in(200))), 200 * kKiB);
}

TEST_F(QuotaTest, AJobDoesNotBorrowPastIt) {
  Task chain{{Scalar(true), rig_.upload(noise(20))}};
  for (std::size_t i = 0; i < 40; ++i) {
    chain.nodes.push_back({kAdd, {2 * i + 1, 0}});
    chain.nodes.push_back({Reshape{{i % 2 == 0 ? 2 : 4, -1}}, {2 * i + 2}});
  }
  const Answer& answer = rig_.submit(chain);
  EXPECT_GT(used(), 250 * kKiB);
  EXPECT_LE(used(), 300 * kKiB);
  EXPECT_EQ(used(), rig_.total(&DeviceStatus::memory_used_bytes));
  rig_.settle();
  EXPECT_EQ(answer.reason(), "OK");
  EXPECT_EQ(used(), 20 * kKiB);
}

TEST_F(QuotaTest, LoweringItStopsNewWorkAndLosesNothing) {
  const InlineTensor tensor = noise(100);
  Held held = rig_.upload(tensor);
  const Held promised = opened(rig_, tensor);
  const Answer& running = rig_.submit(working_in(90));
  set_quota(50);
  EXPECT_EQ(reason_in(allocate(1)), "QUOTA_EXCEEDED");
  const Answer& later = rig_.submit(working_in(10));
  fill(rig_, promised, tensor);
  EXPECT_EQ(sum_in(running), 90 * kKiB);
  EXPECT_EQ(later.reason(), "QUOTA_EXCEEDED");
  EXPECT_EQ(rig_.download(promised), rig_.download(held));
  rig_.scheduler().set_terms({});
  EXPECT_EQ(sum_in(rig_.run(working_in(400))), 400 * kKiB);
}

TEST(Quota, SpansTheDevicesAndLeavesReplicasOut) {
  CheckedRig rig({.devices = 4});
  rig.scheduler().set_terms({{"a", {.memory_bytes = 300 * kKiB}}});
  const Held held = rig.upload(noise(100), {0});
  for (int i = 0; i < 4; ++i) EXPECT_EQ(rig.run(on(1, summing(held))).reason(), "OK");
  ASSERT_EQ(rig.total(&DeviceStatus::replica_bytes), 100 * kKiB);
  const Held sharded = rig.upload(noise(200), kSharded);
  EXPECT_EQ(rig.status_of("a").memory_used_bytes, 300 * kKiB);
  EXPECT_EQ(reason_in(rig.scheduler().allocate("a", {DType::kInt8, {1}}, {3})), "QUOTA_EXCEEDED");
}

TEST(Quota, CountsSpilledTensorsAndRefusesBeforeSpilling) {
  CheckedRig rig({}, spilling_up_to(4096));
  rig.scheduler().set_terms({{"a", {.memory_bytes = 1500 * kKiB}}});
  const InlineTensor tensor = noise(600);
  const Held first = rig.upload(tensor);
  const Held second = rig.upload(tensor);
  EXPECT_EQ(reason_in(rig.scheduler().allocate("a", tensor.type)), "QUOTA_EXCEEDED");
  EXPECT_EQ(rig.status().spilled_bytes, 600 * kKiB);
  EXPECT_EQ(sum_in(rig.run(summing(first))), sum_in(tensor));
  EXPECT_EQ(rig.status_of("a").memory_used_bytes, 1200 * kKiB);
}

TEST(Admission, AStalledJobDoesNotLetSmallOnesKeepALargeOneOut) {
  CheckedRig rig({});
  const Held slow = opened(rig, column_of_zeros(50));
  rig.submit(working_on(slow));
  ASSERT_EQ(rig.total(&DeviceStatus::running_jobs), 1);
  rig.submit(by("b", working_in(200)));
  const Answer& large = rig.submit(by("b", working_in(900)));
  EXPECT_LT(crowd_out(rig, large, by("b", working_in(200))), 20);
  EXPECT_EQ(sum_in(large), 900 * kKiB);
  fill(rig, slow, column_of_zeros(50));
}

TEST(Admission, StalledJobsDoNotTakeTurnsToKeepALargeOneOut) {
  CheckedRig rig({});
  const InlineTensor column = column_of_zeros(200);
  const Held first = opened(rig, column);
  const Held second = opened(rig, column);
  rig.submit(working_on(first));
  const Answer& large = rig.submit(working_in(900));
  const Answer& later = rig.submit(working_on(second));
  EXPECT_EQ(sum_in(rig.run(working_in(10))), 10 * kKiB);
  fill(rig, first, column);
  EXPECT_EQ(sum_in(large), 900 * kKiB);
  fill(rig, second, column);
  EXPECT_EQ(sum_in(later), 200 * kKiB);
}

TEST(Admission, ATenantsSlowUploadDoesNotTieUpTheDevice) {
  CheckedRig rig({});
  rig.scheduler().set_terms({{"a", {}}, {"b", {}}});
  const InlineTensor column = column_of_zeros(800);
  const Held slow = opened(rig, column);
  const Answer& waiting = rig.submit(working_on(slow));
  EXPECT_EQ(sum_in(rig.run(by("b", working_in(800)))), 800 * kKiB);
  fill(rig, slow, column);
  EXPECT_EQ(sum_in(waiting), 800 * kKiB);
}

TEST(Admission, ARefusalDoesNotWaitForAnotherTenantsUpload) {
  CheckedRig rig({});
  const InlineTensor tensor = noise(600);
  const Held slow = opened(rig, tensor);
  rig.submit(summing(slow));
  EXPECT_EQ(rig.submit(by("b", working_in(600))).reason(), "OUT_OF_MEMORY");
  fill(rig, slow, tensor);
}

}  // namespace
}  // namespace telemat::testing
