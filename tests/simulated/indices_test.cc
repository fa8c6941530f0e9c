// Indices and labels are checked on the devices, and a stray one costs nothing but its job.
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

constexpr std::int64_t kTableRows = 30;
constexpr std::int64_t kSegments = 5;

struct Case {
  const char* name;
  Operation operation;
  Shape indices;
  std::int64_t least, most;
};

void PrintTo(const Case& tried, std::ostream* out) { *out << tried.name; }

class Indices : public ::testing::TestWithParam<Case> {
 protected:
  /// Zeros, but for one.
  static Plain indices_with(std::int64_t index, std::size_t position) {
    Plain indices{{DType::kInt64, GetParam().indices},
                  std::vector<double>(element_count(GetParam().indices))};
    indices.numbers.at(position) = static_cast<double>(index);
    return indices;
  }

  /// Calls `check` with both operands whole or sharded, and with the index first or last.
  template <class Check>
  void with_index(std::int64_t index, Check check) {
    for (unsigned choice = 0; choice < 8; ++choice) {
      SCOPED_TRACE(absl::StrCat("index ", index, ", choice ", choice));
      const auto place = [&](unsigned bit) { return (choice & bit) != 0 ? kSharded : Placement{}; };
      const Plain indices =
          indices_with(index, (choice & 4U) != 0 ? element_count(GetParam().indices) - 1 : 0);
      Task task = task_of(GetParam().operation, {rig_.upload(table_.tensor(), place(1)),
                                                 rig_.upload(indices.tensor(), place(2))});
      task.outputs.push_back({2, kKept, true});
      check(task, indices);
      rig_.forget();
    }
  }

  CheckedRig rig_{{.devices = 3}};
  Plain table_ = pattern({kTableRows, 8});
};

TEST_P(Indices, AtEitherEndOfTheRangeAreTaken) {
  for (const std::int64_t index : {GetParam().least, GetParam().most}) {
    with_index(index, [&](const Task& task, const Plain& indices) {
      const Plain expected = expected_of(GetParam().operation, {table_, indices});
      const Answer& answer = rig_.run(task);
      EXPECT_EQ(expected.compare(answer.bytes()), "");
      EXPECT_EQ(expected.compare(rig_.download(answer.held(1))), "");
    });
  }
}

TEST_P(Indices, OutOfRangeFailTheJobWhichKeepsNothing) {
  // 2^32 would be 0 as an int32.
  for (const std::int64_t index : {GetParam().least - 1, GetParam().most + 1, std::int64_t{1} << 32,
                                   std::numeric_limits<std::int64_t>::min()}) {
    with_index(index, [&](const Task& task, const Plain& /*indices*/) {
      const std::uint64_t used = rig_.total(&DeviceStatus::memory_used_bytes);
      const std::uint64_t replicas = rig_.total(&DeviceStatus::replica_bytes);
      const Answer& answer = rig_.run(task);
      EXPECT_EQ(answer.reason(), "INDEX_OUT_OF_RANGE");
      EXPECT_EQ(answer.times, 1);
      EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes), used);
      EXPECT_EQ(rig_.total(&DeviceStatus::replica_bytes), replicas);
      EXPECT_EQ(rig_.total(&DeviceStatus::pinned_used_bytes), 0);
    });
  }
  EXPECT_EQ(rig_.simulation().allocated_bytes(), 0);
}

TEST_P(Indices, OutOfRangeAreFoundUnderAReductionThatIsOnlyKept) {
  with_index(GetParam().most + 1, [&](Task task, const Plain& /*indices*/) {
    task.nodes.push_back({Reduction{}, {2}});
    task.outputs = {{3, kKept}};
    EXPECT_EQ(rig_.run(task).reason(), "INDEX_OUT_OF_RANGE");
  });
  EXPECT_EQ(rig_.simulation().allocated_bytes(), 0);
}

TEST_P(Indices, OfADeadNodeAreNotChecked) {
  with_index(GetParam().most + 1, [&](Task task, const Plain& /*indices*/) {
    task.outputs = {{0}};
    EXPECT_EQ(table_.compare(rig_.run(task).bytes()), "");
  });
}

INSTANTIATE_TEST_SUITE_P(
    Checked, Indices,
    ::testing::Values(Case{"TakeRows", Take{0}, {9}, -kTableRows, kTableRows - 1},
                      Case{"TakeColumns", Take{1}, {4, 3}, -8, 7},
                      Case{"TakeAlongRows", TakeAlongAxis{0}, {6, 8}, -kTableRows, kTableRows - 1},
                      Case{"TakeAlongColumns", TakeAlongAxis{1}, {kTableRows, 2}, -8, 7},
                      Case{"SegmentSum", SegmentSum{kSegments}, {kTableRows}, 0, kSegments - 1}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace telemat::testing
