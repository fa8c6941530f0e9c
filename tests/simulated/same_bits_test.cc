// Where a job and its unsharded operands happen to be must change no kernel that does a sum.
#include <set>

#include "absl/strings/str_join.h"
#include "tests/simulated/fixture.h"
#include "tests/support/random_programs.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kDevices = 4;

/// All that a backend may choose a kernel by.
std::string signature(const Launch& launch) {
  std::string text = absl::StrCat(launch.kernel.index(), ":", absl::StrJoin(launch.shape, ","));
  std::vector<Layout> layouts = launch.inputs;
  layouts.push_back(launch.output);
  for (const Layout& layout : layouts) {
    absl::StrAppend(&text, " ", std::string(name_of(layout.dtype)), "@",
                    offset_bytes(layout) % kBufferAlignment, "/",
                    absl::StrJoin(layout.strides, ","));
  }
  return text;
}

/// The sums of one program, with its unsharded operands, replicas and load as `variation` has them.
std::multiset<std::string> sums_of(std::uint64_t seed, std::uint64_t variation) {
  ProgramMaker maker(seed, 24);
  std::mt19937_64 chance(variation);
  CheckedRig rig({.devices = kDevices, .seed = variation});
  const std::vector<Plain> inputs{maker.tensor(), maker.tensor(), maker.tensor()};
  const RandomProgram program = maker.program(inputs);
  Task task{{}, program.nodes, {{program.values.size() - 1, kKept}}};
  for (const Plain& input : inputs) {
    const bool shard = maker.one_in(2);
    const Held held = rig.upload(input.tensor(), shard ? kSharded : Placement{chance() % kDevices});
    const std::uint32_t elsewhere = chance() % kDevices;
    for (std::size_t copies = chance() % 3; copies > 0; --copies) rig.run(on(elsewhere, {{held}}));
    task.inputs.emplace_back(held);
  }
  task.inputs.emplace_back(program.scalar);
  const std::size_t home = chance() % kDevices;
  task.adjust_setting = [home, bytes = std::size_t{1024} << maker.below(6),
                         spread = maker.one_in(3)](PlanSetting& setting) {
    setting.home = home;
    setting.crowded = home % 2 == 0;
    setting.device_bytes = bytes;
    if (spread) setting.spread_over = {(home + 1) % kDevices, home, (home * 3) % kDevices};
  };
  EXPECT_EQ(program.values.back().compare(rig.download(rig.run(task).held())), "");
  std::multiset<std::string> sums;
  for (const auto& queued : rig.simulation().launches()) {
    if (!std::holds_alternative<MapKernel>(queued.launch.kernel))
      sums.insert(signature(queued.launch));
  }
  return sums;
}

TEST(SameBits, PlacementAndReplicasChangeNoSum) {
  std::size_t sums = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const std::multiset<std::string> first = sums_of(seed, 0);
    sums += first.size();
    for (const std::uint64_t variation : {1, 2, 3})
      ASSERT_EQ(sums_of(seed, variation), first) << "seed " << seed;
  }
  EXPECT_GT(sums, 2000);
}

}  // namespace
}  // namespace telemat::testing
