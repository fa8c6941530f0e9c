#include "server/scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <list>

#include "tests/support/manual_device.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
using Answer = std::optional<StatusOr<JobOutcome>>;

class SchedulerTest : public ::testing::Test {
 protected:
  static Devices one_device() {
    Devices devices;
    devices.push_back(std::make_unique<ManualDevice>(100 * kMiB));
    return devices;
  }

  const Answer& submit(const Program& program, const ValueRef& resident = nullptr) {
    Answer& answer = answers_.emplace_back();
    JobRequest request{"a", plan_of(program, device_.speeds), {}, {}, [&](auto outcome) {
                         EXPECT_FALSE(answer.has_value());
                         answer = std::move(outcome);
                       }};
    for (const Input& input : program.inputs) {
      const auto* tensor = std::get_if<InlineTensor>(&input);
      request.inputs.push_back(tensor != nullptr ? JobRequest::Input(*tensor) : resident);
    }
    scheduler_.submit(0, std::move(request));
    scheduler_.advance({});
    return answer;
  }

  void settle() {
    do {
      device_.run_all();
    } while (scheduler_.advance({}) != Pace::kIdle);
  }

  /// Fills a range of `value` with one byte.
  void fill(const ValueRef& value, ByteRange range, int byte) {
    Transfers& transfers = scheduler_.transfers(*value);
    for (std::uint64_t at = range.offset; at < range.end(); at += kMiB) {
      Transfers::Chunk chunk;
      transfers.stage("a", std::min(kMiB, range.end() - at),
                      [&](auto lent) { chunk = must(std::move(lent)); });
      scheduler_.advance({});
      std::ranges::fill(chunk->bytes(), static_cast<std::byte>(byte));
      transfers.write(value, at, std::move(chunk));
      settle();
    }
  }

  DeviceStatus status() const {
    DeviceStatus status;
    scheduler_.report(0, status);
    return status;
  }

  /// A job that needs `mib` for an intermediate, and returns one number.
  static Program outer_sum(std::int64_t mib) {
    return {{tensor_of(std::vector<std::int8_t>(1024 * mib, 1), {1024 * mib, 1}),
             tensor_of(std::vector<std::int8_t>(1024, 2), {1024})},
            {{ElementwiseOp::kAdd, {0, 1}}, {Reduction{}, {2}}},
            {{3}}};
  }

  static std::int64_t number(const Answer& answer) {
    const std::string& bytes = *must(answer.value()).outputs.at(0).bytes;
    return values_of<std::int64_t>(std::as_bytes(std::span{bytes})).at(0);
  }

  Devices devices_ = one_device();
  ManualDevice& device_ = static_cast<ManualDevice&>(*devices_[0]);
  Scheduler scheduler_ = must(Scheduler::open(devices_, {8 * kMiB, 8 * kMiB}));
  std::list<Answer> answers_;
};

TEST_F(SchedulerTest, OrdersCopiesAndLaunchesAcrossStreams) {
  const Answer& answer = submit(outer_sum(1));
  EXPECT_FALSE(answer.has_value());
  settle();
  EXPECT_EQ(number(answer), 3 * kMiB);
  EXPECT_EQ(device_.allocated_bytes, 0);
  EXPECT_EQ(status().memory_used_bytes + status().pinned_used_bytes, 0);
}

TEST_F(SchedulerTest, ReservesNothingUntilTheKernelsAreReady) {
  device_.compiled = false;
  const Answer& answer = submit(outer_sum(1));
  EXPECT_EQ(status().queued_jobs, 1);
  EXPECT_EQ(status().memory_used_bytes, 0);
  device_.compiled = true;
  settle();
  EXPECT_EQ(number(answer), 3 * kMiB);
}

TEST_F(SchedulerTest, AJobWaitsForMemoryAndSmallOnesDoNotPassIt) {
  const Answer& first = submit(outer_sum(51));
  const Answer& second = submit(outer_sum(51));
  const Answer& small = submit(outer_sum(1));
  EXPECT_EQ(status().running_jobs, 1);
  EXPECT_EQ(status().queued_jobs, 2);
  settle();
  EXPECT_EQ(number(first), 153 * kMiB);
  EXPECT_EQ(number(second), 153 * kMiB);
  EXPECT_EQ(number(small), 3 * kMiB);
}

TEST_F(SchedulerTest, AStalledUploadHoldsUpOnlyTheJobsThatNeedItsMemory) {
  const TensorType type{DType::kInt8, {30 << 20}};
  const ValueRef value = must(scheduler_.allocate(type));
  submit(one_node(ElementwiseOp::kAdd, {resident(type), resident(type)}, NameWrite{"y"}), value);
  const Answer& large = submit(outer_sum(51));
  const Answer& small = submit(outer_sum(1));
  settle();
  EXPECT_EQ(number(small), 3 * kMiB);
  EXPECT_FALSE(large.has_value());
  value->fail(error(reason::kUploadStalled, "stalled"));
  settle();
  EXPECT_EQ(number(large), 153 * kMiB);
}

TEST_F(SchedulerTest, RefusesAJobThatWaitingCannotHelp) {
  const ValueRef held = must(scheduler_.allocate({DType::kInt8, {90 << 20}}));
  EXPECT_EQ(reason_in(submit(outer_sum(20)).value()), "OUT_OF_MEMORY");
}

TEST_F(SchedulerTest, KeepsOnlyASliceOrTwoOnTheDevice) {
  device_.speeds.slice_seconds = 1e-4;
  const Answer& answer = submit(outer_sum(20));
  do {
    ASSERT_LE(status().queued_steps, 4);
    device_.run_all();
  } while (scheduler_.advance({}) != Pace::kIdle);
  EXPECT_GT(device_.launches, 15);
  EXPECT_EQ(number(answer), 60 * kMiB);
}

TEST_F(SchedulerTest, StepsStartOnBlocksThatHaveArrivedButTheJobWaitsForAll) {
  device_.speeds.slice_seconds = 1e-3;
  const TensorType type{DType::kInt8, {1024, 32 << 10}};
  const ValueRef value = must(scheduler_.allocate(type));
  const Program program{
      {resident(type)}, {{Reduction{ReduceOp::kSum, {{1}}}, {0}}, {Reduction{}, {1}}}, {{2}}};
  const Answer& answer = submit(program, value);
  EXPECT_EQ(device_.launches, 0);
  fill(value, {0, 16 * kMiB}, 1);
  EXPECT_GT(device_.launches, 0);
  EXPECT_FALSE(answer.has_value());
  fill(value, {15 * kMiB, 17 * kMiB}, 2);  // The first write of a byte wins.
  EXPECT_EQ(number(answer), 48 * kMiB);
}

TEST_F(SchedulerTest, AFailedInputFailsItsJob) {
  const TensorType type{DType::kInt8, {100}};
  const ValueRef value = must(scheduler_.allocate(type));
  const Answer& answer = submit(one_node(Reduction{}, {resident(type)}), value);
  value->fail(error(reason::kUploadStalled, "stalled"));
  settle();
  EXPECT_EQ(reason_in(answer.value()), "UPLOAD_STALLED");
}

TEST_F(SchedulerTest, AValueOutlivesItsLastUse) {
  const TensorType type{DType::kInt8, {4096}};
  ValueRef value = must(scheduler_.allocate(type));
  fill(value, {0, 4096}, 3);
  const Answer& answer = submit(one_node(Reduction{}, {resident(type)}), value);
  value.reset();
  EXPECT_GE(device_.allocated_bytes, 4096);
  settle();
  EXPECT_EQ(number(answer), 3 * 4096);
  EXPECT_EQ(device_.allocated_bytes, 0);
}

TEST_F(SchedulerTest, AFailedLaunchFailsOnlyItsJobAndOnlyOnceItsStepsAreOver) {
  device_.launch_error = error(reason::kInternalError, "no");
  const Answer& failed = submit(outer_sum(1));
  EXPECT_FALSE(failed.has_value());
  settle();
  EXPECT_EQ(reason_in(failed.value()), "INTERNAL");
  device_.launch_error = OkStatus();
  const Answer& next = submit(outer_sum(1));
  settle();
  EXPECT_EQ(number(next), 3 * kMiB);
}

TEST_F(SchedulerTest, AFaultAnswersEverything) {
  const Answer& running = submit(outer_sum(51));
  const Answer& waiting = submit(outer_sum(51));
  device_.fault = error(reason::kDeviceFault, "illegal address");
  scheduler_.advance({});
  EXPECT_TRUE(absl::IsAborted(running.value().status()));
  EXPECT_TRUE(absl::IsUnavailable(waiting.value().status()));
  EXPECT_TRUE(absl::IsUnavailable(submit(outer_sum(1)).value().status()));
  EXPECT_FALSE(scheduler_.fault().ok());
}

TEST_F(SchedulerTest, OneTenantCannotHoldAllThePinnedMemory) {
  const ValueRef value = must(scheduler_.allocate({DType::kInt8, {1}}));
  std::map<Tenant, std::vector<Transfers::Chunk>> held;
  for (const char* tenant : {"a", "a", "a", "a", "b"}) {
    scheduler_.transfers(*value).stage(tenant, 2 * kMiB, [&, tenant](auto lent) {
      held[tenant].push_back(must(std::move(lent)));
    });
  }
  scheduler_.advance({});
  EXPECT_EQ(held["a"].size(), 3);
  EXPECT_EQ(held["b"].size(), 1);
  held["a"].clear();
  scheduler_.advance({});
  EXPECT_EQ(held["a"].size(), 1);
}

}  // namespace
}  // namespace telemat::testing
