// A random number depends on its seed and its position, and on nothing else.
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

class RandomNumbers : public ::testing::TestWithParam<std::tuple<Distribution, DType>> {
 protected:
  /// The bits must be the oracle's.
  static void expect_same(std::span<const std::byte> bytes, Plain expected) {
    expected.exact = true;
    EXPECT_EQ(expected.compare(bytes), "");
  }

  CheckedRig rig_{{.devices = 3}};
  Random random_{std::get<0>(GetParam()), {std::get<1>(GetParam()), {37, 30}}, ~std::uint64_t{6}};
  Plain whole_ = expected_of(random_, {});
};

TEST_P(RandomNumbers, AreTheSameOnEveryDevice) {
  for (std::uint32_t device = 0; device < 3; ++device) {
    expect_same(rig_.run(on(device, task_of(random_, {}))).bytes(), whole_);
  }
}

TEST_P(RandomNumbers, AreTheSameSharded) {
  const Held held = rig_.run({{}, {{random_, {}}}, {{0, kKept, true}}}).held();
  EXPECT_EQ(devices_of(held).size(), 3);
  expect_same(rig_.download(held), whole_);
}

TEST_P(RandomNumbers, AreTheSameThroughAView) {
  for (const Operation& view : std::vector<Operation>{
           Slice{{{5, 20}}}, Slice{{{{}, {}, -2}, {3, -1, 4}}}, Transpose{}, Reshape{{-1, 111}}}) {
    const Plain expected = expected_of(view, {whole_});
    const Answer& answer = rig_.run({{}, {{random_, {}}, {view, {0}}}, {{1}}});
    expect_same(answer.bytes(), expected);
    const Held held = rig_.run({{}, {{random_, {}}, {view, {0}}}, {{1, kKept, true}}}).held();
    expect_same(rig_.download(held), expected);
  }
}

TEST_P(RandomNumbers, AreTheSameBesideAShardedOperand) {
  const Held zeros = rig_.upload(
      Plain{random_.type, std::vector<double>(whole_.numbers.size())}.tensor(), kSharded);
  expect_same(rig_.run({{zeros}, {{random_, {}}, {ElementwiseOp::kAdd, {0, 1}}}}).bytes(), whole_);
}

INSTANTIATE_TEST_SUITE_P(Each, RandomNumbers,
                         ::testing::Combine(::testing::Values(Distribution::kUniform,
                                                              Distribution::kNormal),
                                            ::testing::Values(DType::kFloat16, DType::kBFloat16,
                                                              DType::kFloat32, DType::kFloat64)),
                         [](const auto& tried) {
                           const Random random{std::get<0>(tried.param)};
                           return operation_name(random) + "_" +
                                  std::string(name_of(std::get<1>(tried.param)));
                         });

}  // namespace
}  // namespace telemat::testing
