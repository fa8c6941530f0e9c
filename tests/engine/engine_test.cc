#include "server/engine/engine.h"

#include <gtest/gtest.h>

#include <future>

#include "server/device/cpu/cpu_device.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"
#include "tests/support/simulation.h"

namespace telemat::testing {
namespace {

const TensorType kOne{DType::kInt64, {}};

class EngineTest : public ::testing::Test {
 protected:
  /// Adds 1 to one id and keeps the sum under another.
  std::future<StatusOr<JobResult>> increment(std::uint64_t from, std::uint64_t to) {
    return start_job(*engine_, one_node(ElementwiseOp::kAdd,
                                        {TensorRef{LeasedId{lease_, from}, kOne}, Scalar(true)},
                                        LeasedId{lease_, to}));
  }

  std::unique_ptr<Engine> engine_ = must(Engine::open(open_cpu_devices(1, 1 << 26), {}));
  std::string lease_ = must(engine_->tensors().open_lease(kTenant, std::chrono::minutes{10}));
};

TEST_F(EngineTest, TenantsSeeNeitherNamesNorLeasesOfOthers) {
  const Program store{{tensor_of<float>({1}, {1})}, {}, {{0, NameWrite{"w"}}}};
  must(start_job(*engine_, store).get());
  EXPECT_EQ(engine_->tensors().list(kTenant, "", "", 10).size(), 1);
  EXPECT_TRUE(engine_->tensors().list("other", "", "", 10).empty());
  EXPECT_EQ(reason_of(erase_tensor(*engine_, "other", {NamedId{"w"}})), "NAME_NOT_FOUND");
  EXPECT_EQ(reason_of(engine_->tensors().close_lease("other", lease_)), "LEASE_GONE");
}

TEST_F(EngineTest, JobsThatWouldWaitForEachOtherAreRefused) {
  auto first = increment(1, 2);
  auto second = increment(2, 3);
  EXPECT_EQ(reason_in(increment(3, 1).get()), "BAD_REQUEST");
  EXPECT_EQ(reason_in(first.get()), "BAD_REQUEST");
  EXPECT_EQ(reason_in(second.get()), "BAD_REQUEST");
  EXPECT_EQ(reason_in(increment(7, 7).get()), "BAD_REQUEST");
}

TEST_F(EngineTest, AnErrorFlowsDownALongChain) {
  std::vector<std::future<StatusOr<JobResult>>> chain;
  for (std::uint64_t id = 1; id < 4000; ++id) chain.push_back(increment(id, id + 1));
  must(erase_tensor(*engine_, kTenant, {LeasedId{lease_, 1}}));
  for (auto& job : chain) ASSERT_EQ(reason_in(job.get()), "ID_NOT_FOUND");
  EXPECT_EQ(engine_->status().jobs, 0);
}

TEST_F(EngineTest, ClosingAnswersWhatWaits) {
  auto waiting = increment(1, 2);
  engine_->close();
  EXPECT_EQ(reason_in(waiting.get()), "STOPPING");
  EXPECT_FALSE(engine_->ready());
}

TEST(Engine, ALostDeviceMakesItUnhealthy) {
  Simulation simulation({});
  simulation.fail(Simulation::Call::kPoll, 0, error(reason::kDeviceFault, "illegal address"));
  std::promise<Status> reported;
  const auto engine =
      must(Engine::open(simulation.open_devices(),
                        {.on_fault = [&](const Status& fault) { reported.set_value(fault); }}));
  const Program job = one_node(Reduction{}, {tensor_of<float>({1}, {1})});
  EXPECT_EQ(reason_in(start_job(*engine, job).get()), "DEVICE_FAULT");
  EXPECT_EQ(reason_of(reported.get_future().get()), "DEVICE_FAULT");
  EXPECT_FALSE(engine->healthy());
  EXPECT_TRUE(absl::IsUnavailable(start_job(*engine, job).get().status()));
}

}  // namespace
}  // namespace telemat::testing
