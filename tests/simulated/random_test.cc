#include <gtest/gtest.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "tests/simulated/scenario.h"

namespace telemat::testing {
namespace {

constexpr std::uint64_t kSeeds = 1000;

/// TELEMAT_TEST_SEED moves the run to other seeds.
TEST(RandomPrograms, EndOnceWithRightAnswersAndGiveAllMemoryBack) {
  std::uint64_t first = 0;
  if (const char* text = std::getenv("TELEMAT_TEST_SEED")) {
    ASSERT_TRUE(absl::SimpleAtoi(text, &first));
  }
  Scenario::Tally tally;
  for (std::uint64_t seed = first; seed < first + kSeeds; ++seed) {
    ASSERT_EQ(Scenario(seed, tally).play(), std::vector<std::string>{})
        << "TELEMAT_TEST_SEED=" << seed;
  }
  EXPECT_GT(tally["right answers"], 8 * kSeeds);
  for (const char* what :
       {"jobs on several devices", "plans that spread a job", "plans that read a replica",
        "products that accumulate", "reductions in parts", "uploads sharded for want of room",
        "uploads that waited for memory", "bytes over direct links", "bytes through the host",
        "OUT_OF_MEMORY", "INTERNAL", "DEVICE_FAULT"}) {
    EXPECT_GE(tally[what], 10) << what;
  }
  for (const auto& [what, count] : tally) RecordProperty(what, std::to_string(count));
}

}  // namespace
}  // namespace telemat::testing
