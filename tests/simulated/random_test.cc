#include "tests/simulated/fixture.h"
#include "tests/simulated/scenario.h"

namespace telemat::testing {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::uint64_t kSeeds = 500;  // Each takes several times as long.
#else
constexpr std::uint64_t kSeeds = 1000;
#endif

TEST(RandomPrograms, EndOnceWithRightAnswersAndGiveAllMemoryBack) {
  const std::uint64_t first = first_seed();
  Scenario::Tally tally;
  for (std::uint64_t seed = first; seed < first + kSeeds; ++seed) {
    ASSERT_EQ(Scenario(seed, tally).play(), std::vector<std::string>{})
        << "TELEMAT_TEST_SEED=" << seed;
  }
  EXPECT_GT(tally["right answers"], 8 * kSeeds);
  for (const char* what : {"jobs on several devices",
                           "plans that spread a job",
                           "plans that read a replica",
                           "products that accumulate",
                           "reductions in parts",
                           "reductions in tiles",
                           "products with a bias",
                           "products with a floor",
                           "fused reductions",
                           "fused rankings",
                           "rankings in parts",
                           "segment sums",
                           "lookups",
                           "operands in place",
                           "replies in place",
                           "steps that settle rows",
                           "maps with gaps in their output",
                           "uploads sharded for want of room",
                           "uploads that waited for memory",
                           "bytes over direct links",
                           "bytes through the host",
                           "OUT_OF_MEMORY",
                           "INTERNAL",
                           "DEVICE_FAULT"}) {
    EXPECT_GE(tally[what], 10) << what;
  }
  for (const auto& [what, count] : tally) RecordProperty(what, std::to_string(count));
}

}  // namespace
}  // namespace telemat::testing
