// Long plans on the engine's own threads.
#include <gtest/gtest.h>

#include "server/device/cpu/cpu_device.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

/// Adds the tensor of this name to itself, again and again.
Program long_chain(std::size_t nodes) {
  Program program{{TensorRef{NamedId{"w"}}}, {}, {{nodes}}};
  for (std::size_t i = 0; i < nodes; ++i) program.nodes.push_back({ElementwiseOp::kAdd, {i, 0}});
  return program;
}

void name_a_number(Engine& engine, std::int32_t number) {
  must(start_job(engine, {{tensor_of<std::int32_t>({number}, {1})}, {}, {{0, NameWrite{"w"}}}})
           .get());
}

TEST(Planning, AJobHasTheNamesOfItsAcceptanceHoweverLongItsPlanTakes) {
  const auto engine = must(Engine::open(open_cpu_devices(2, 1 << 26), {}));
  std::vector<std::future<StatusOr<JobResult>>> jobs;
  const auto nodes_of = [](std::int32_t i) { return i % 2 == 0 ? 500 : 2000; };
  for (std::int32_t i = 0; i < 8; ++i) {
    name_a_number(*engine, i);
    jobs.push_back(start_job(*engine, long_chain(nodes_of(i))));
  }
  for (std::int32_t i = 0; i < 8; ++i) {
    const JobResult result = must(jobs[i].get());
    EXPECT_EQ(values_of<std::int32_t>(result.items[0].tensor.bytes),
              std::vector{i * (nodes_of(i) + 1)});
  }
}

TEST(Planning, ALongPlanIsUsedAgain) {
  const auto engine = must(Engine::open(open_cpu_devices(1, 1 << 26), {}));
  name_a_number(*engine, 1);
  EXPECT_FALSE(must(start_job(*engine, long_chain(900)).get()).report.plan_reused);
  EXPECT_TRUE(must(start_job(*engine, long_chain(900)).get()).report.plan_reused);
}

TEST(Planning, AnEngineThatGoesAnswersTheJobsThatAreBeingPlanned) {
  auto engine = must(Engine::open(open_cpu_devices(1, 1 << 26), {}));
  std::vector<std::future<StatusOr<JobResult>>> jobs;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const Random noise{Distribution::kNormal, {DType::kFloat32, {std::int64_t{1} << 36}}, seed};
    jobs.push_back(start_job(*engine, {{}, {{noise, {}}, {Reduction{}, {0}}}, {{1}}}));
  }
  engine.reset();
  for (auto& job : jobs) EXPECT_EQ(reason_in(job.get()), "STOPPING");
}

}  // namespace
}  // namespace telemat::testing
