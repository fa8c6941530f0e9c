// A stacked program must give each job what it would get alone.
#include "server/plan/stacking.h"

#include "tests/simulated/fixture.h"
#include "tests/support/random_programs.h"

namespace telemat::testing::stacking_test {
namespace {

using enum ElementwiseOp;
using enum DType;

/// An inline operand that has no bytes yet.
Input carried(Shape shape, DType dtype = kFloat32) {
  return InlineTensor{{dtype, std::move(shape)}};
}

Input stored(Shape shape, DType dtype = kFloat32) { return resident({dtype, std::move(shape)}); }

/// Its last value goes in the reply.
Program replying(std::vector<Input> inputs, std::vector<Node> nodes) {
  const std::size_t last = inputs.size() + nodes.size() - 1;
  return {std::move(inputs), std::move(nodes), {{last}}};
}

std::vector<ValueType> types_in(const Program& program) {
  std::vector<ValueType> types;
  types.reserve(program.inputs.size());
  for (const Input& input : program.inputs) {
    types.push_back(std::visit(Overloaded{[](const InlineTensor& t) { return ValueType{t.type}; },
                                          [](const TensorRef& r) { return ValueType{*r.type}; },
                                          [](const Scalar& s) { return ValueType::of(s); }},
                               input));
  }
  return must(infer(program, types));
}

std::optional<Stacking> verdict_on(const Program& program) {
  return stacking_of(program, types_in(program));
}

std::vector<Launch> stacked_launches(const Program& program, std::size_t count) {
  // So that no launch is sliced.
  const Plan plan = plan_of(stack(program, types_in(program), count), {.slice_seconds = 1e9});
  std::vector<Launch> launches;
  for (const Step& step : plan.steps) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) launches.push_back(*launch);
  }
  return launches;
}

/// The elements of each input. Those of the first job stand for the resident ones.
using JobInputs = std::vector<Plain>;

/// Runs the jobs alone and stacked, and gives the first output that differs, if any.
std::string stacking_difference(const Program& program, const std::vector<JobInputs>& jobs,
                                const std::vector<JobInputs>& roughly = {}) {
  CheckedRig rig({.capacity_bytes = std::size_t{64} << 20}, {1 << 16, 1 << 22, 1 << 10});
  const Program stacked = stack(program, types_in(program), jobs.size());
  Task alone{{}, program.nodes, program.outputs};
  Task together{{}, stacked.nodes, stacked.outputs};
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    auto& input = together.inputs.emplace_back();
    if (const auto* scalar = std::get_if<Scalar>(&stacked.inputs[i])) {
      input = *scalar;
    } else if (const auto* tensor = std::get_if<InlineTensor>(&stacked.inputs[i])) {
      Plain all{tensor->type, {}};
      for (const JobInputs& job : jobs) {
        all.numbers.insert(all.numbers.end(), job[i].numbers.begin(), job[i].numbers.end());
      }
      input = all.tensor();
    } else {
      input = rig.upload(jobs[0][i].tensor());
    }
  }
  const Answer& merged = rig.run(together);
  if (merged.reason() != "OK") return merged.reason();

  alone.inputs = together.inputs;
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    for (std::size_t i = 0; i < alone.inputs.size(); ++i) {
      if (auto* tensor = std::get_if<InlineTensor>(&alone.inputs[i])) {
        *tensor = jobs[job][i].tensor();
      }
    }
    const Answer& answer = rig.run(alone);
    for (std::size_t i = 0; i < program.outputs.size(); ++i) {
      const std::string where = absl::StrCat("job ", job, ", output ", i, " ");
      const std::size_t size = answer.bytes(i).size();
      if (merged.types[i].dtype != answer.types[i].dtype ||
          merged.bytes(i).size() != size * jobs.size()) {
        return where + to_string(merged.types[i]);
      }
      const std::span part = merged.bytes(i).subspan(job * size, size);
      if (roughly.empty()) {
        if (!std::ranges::equal(part, answer.bytes(i))) return where + "has other bits";
      } else if (const std::string wrong = roughly[job][program.outputs[i].value].compare(part);
                 !wrong.empty()) {
        return where + wrong;
      }
    }
  }
  return "";
}

/// Floats that round at every step if the program is exact, and otherwise whole ones that cannot.
/// Integers are valid indices of an axis of length 2.
void expect_stacks(const Program& program, bool exact, std::size_t count = 3) {
  const std::optional<Stacking> stacking = verdict_on(program);
  ASSERT_TRUE(stacking.has_value());
  EXPECT_EQ(stacking->exact, exact);
  const std::vector<ValueType> types = types_in(program);
  std::mt19937_64 random(count);
  std::vector<JobInputs> jobs(count);
  for (JobInputs& job : jobs) {
    for (std::size_t i = 0; i < program.inputs.size(); ++i) {
      const TensorType& type = types[i].tensor;
      std::vector<double> numbers(type.elements());
      for (double& x : numbers) {
        x = exact && is_float(type.dtype) ? std::normal_distribution()(random)
                                          : static_cast<double>(random() % 4) - 2;
      }
      job.push_back(Plain::of(type, std::move(numbers)));
    }
  }
  std::string operands;
  for (const ValueType& type : types) operands += " " + to_string(type.tensor);
  EXPECT_EQ(stacking_difference(program, jobs), "") << "with values" << operands;
}

TEST(Stacking, AlignsRanksAndKeepsBareNumbersWeak) {
  // A length equal to the count would hide an axis that is broadcast wrongly.
  expect_stacks(one_node(kAdd, {carried({3}), stored({3, 3})}), true);
  expect_stacks(one_node(kAdd, {carried({}), carried({3, 1})}), true);
  expect_stacks(one_node(kWhere, {carried({3}, kBool), stored({3, 1}), carried({})}), true);
  expect_stacks(one_node(kMultiply, {carried({}, kFloat16), Scalar{0.3}}), true);
  expect_stacks(one_node(kMultiply, {stored({3}, kFloat16), carried({}, kFloat64)}), true);
  expect_stacks(one_node(Cast{kBFloat16}, {carried({2, 3})}), true);
  expect_stacks(one_node(Full{{kInt16, {3, 3}}}, {carried({})}), true);
}

TEST(Stacking, ReducesEachJobApart) {
  for (int number = 1; number <= static_cast<int>(ReduceOp::kAny); ++number) {
    const auto op = static_cast<ReduceOp>(number);
    for (const DType dtype : {kInt32, kFloat32}) {
      const bool exact = !is_float(result_dtype(op, dtype));
      for (const bool keepdims : {false, true}) {
        expect_stacks(one_node(Reduction{op, {{}, keepdims}}, {carried({}, dtype)}), exact);
        for (const Axes& axes : {Axes{}, Axes{1}, Axes{-1, 0}}) {
          expect_stacks(one_node(Reduction{op, {axes, keepdims}}, {carried({2, 4, 2}, dtype)}),
                        exact);
        }
      }
    }
  }
}

TEST(Stacking, RearrangesAndPicks) {
  for (const Operation& operation : std::vector<Operation>{
           Transpose{}, Transpose{{-2, 2, 0}}, Reshape{{-1, 2}}, Slice{{{1}, {{}, {}, -2}}},
           Broadcast{{3, 2, 3, 4}}, TopK{2, {0}}, TopK{2, {-1, true}, true}}) {
    expect_stacks(one_node(operation, {carried({2, 3, 4})}), true);
  }
  for (const auto& [first, second] :
       {std::pair{&carried, &stored}, {&stored, &carried}, {&carried, &carried}}) {
    for (const int axis : {0, 1, -1}) {
      const Input table = first({2, 3, 4}, kFloat32);
      expect_stacks(one_node(Concatenate{axis}, {table, second({2, 3, 4}, kInt8)}), true);
      expect_stacks(one_node(Take{axis}, {table, second({}, kInt64)}), true);
      expect_stacks(one_node(Take{axis}, {table, second({3, 5}, kInt8)}), true);
      expect_stacks(one_node(TakeAlongAxis{axis}, {table, second({2, 1, 4}, kInt32)}), true);
    }
  }
  expect_stacks(one_node(Take{1}, {carried({2, 3}), Scalar{std::int64_t{-1}}}), true);
}

TEST(Stacking, RepeatsOutputsThatAllJobsShare) {
  Program program = replying(
      {carried({3}), stored({2}), Scalar{0.5}},
      {{Random{Distribution::kNormal, {kFloat32, {3}}, 7}, {}}, {kAdd, {0, 3}}, {kExp, {1}}});
  program.outputs = {{5}, {4}, {3}, {2}, {1}, {0}, {4}};
  expect_stacks(program, true);
}

TEST(Stacking, MultipliesInEverySpelling) {
  for (const std::int64_t k : {37, 65}) {
    const std::vector<Shape> matrices{{k}, {1, k}, {5, k}, {3, 1, k}, {3, 2, k}, {2, 1, 3, k}};
    const auto laid = [](Shape shape, bool swapped) {
      if (swapped && shape.size() > 1) std::swap(shape.end()[-1], shape.end()[-2]);
      return shape;
    };
    for (const auto& [first, second] :
         {std::pair{&carried, &stored}, {&stored, &carried}, {&carried, &carried}}) {
      for (std::size_t i = 0; i < 4 * matrices.size() * matrices.size(); ++i) {
        const MatMulOptions options{i % 2 == 1, i % 4 >= 2};
        const Shape a = laid(matrices[i / 4 % matrices.size()], options.transpose_a);
        const Shape b = laid(matrices[i / 4 / matrices.size()], !options.transpose_b);
        expect_stacks(one_node(options, {first(a, kFloat32), second(b, kFloat32)}), k <= 64);
      }
    }
  }
  expect_stacks(
      one_node(MatMulOptions{.out_dtype = kInt32}, {stored({70, 9}, kInt8), carried({9}, kInt8)}),
      false);
}

TEST(Stacking, KeepsManySmallProductsOnTheSmallKernel) {
  const Program layer = replying({carried({64}), stored({64, 64}), stored({64}), Scalar{0.0}},
                                 {{MatMulOptions{}, {0, 1}}, {kAdd, {4, 2}}, {kMaximum, {5, 3}}});
  expect_stacks(layer, true, 100);
  const std::vector<Launch> launches = stacked_launches(layer, 100);
  ASSERT_EQ(launches.size(), 1);
  EXPECT_EQ(launches[0].shape, (Shape{100, 1, 64, 64}));
}

TEST(Stacking, GivesSmallJobsOneLaunch) {
  const std::vector inputs{carried({32, 32}), carried({32, 32})};
  const std::vector<Launch> product = stacked_launches(one_node(MatMulOptions{}, inputs), 200);
  ASSERT_EQ(product.size(), 1);
  EXPECT_TRUE(std::holds_alternative<ProductKernel>(product[0].kernel));
  EXPECT_EQ(product[0].shape, (Shape{200, 32, 32, 32}));
  const std::vector<Launch> sum = stacked_launches(one_node(kAdd, inputs), 200);
  ASSERT_EQ(sum.size(), 1);
  EXPECT_TRUE(std::holds_alternative<MapKernel>(sum[0].kernel));
  EXPECT_EQ(sum[0].shape, Shape{200 * 32 * 32});
}

TEST(Stacking, SearchesATableInOnePass) {
  constexpr std::int64_t kRows = 1'000'000;
  constexpr std::int64_t kWidth = 768;
  struct Spelling {
    Shape query;
    Node product;  ///< Value 0 is the query, 1 the table, and 2 its transpose.
    int axis;
    std::int64_t vectors = 1;
  };
  const MatMulOptions plain;
  for (const Spelling& spelling :
       std::vector<Spelling>{{{kWidth}, {plain, {0, 2}}, 0},
                             {{1, kWidth}, {plain, {0, 2}}, 1},
                             {{kWidth}, {MatMulOptions{false, true}, {0, 1}}, -1},
                             {{1, kWidth}, {MatMulOptions{false, true}, {0, 1}}, -1},
                             {{kWidth, 1}, {MatMulOptions{true, true}, {0, 1}}, -1},
                             {{kWidth}, {plain, {1, 0}}, 0},
                             {{kWidth, 1}, {plain, {1, 0}}, 0},
                             {{kWidth}, {MatMulOptions{true}, {2, 0}}, 0},
                             {{1, kWidth}, {MatMulOptions{false, true}, {1, 0}}, 0},
                             {{4, kWidth}, {plain, {0, 2}}, 1, 4},
                             {{4, kWidth}, {MatMulOptions{false, true}, {1, 0}}, 0, 4}}) {
    Program program =
        replying({carried(spelling.query, kFloat16), stored({kRows, kWidth}, kFloat16)},
                 {{Transpose{}, {1}},
                  spelling.product,
                  {TopK{10, {spelling.axis}}, {3}},
                  {TopK{10, {spelling.axis}, true}, {3}}});
    program.outputs = {{4}, {5}};
    const Stacking stacking = verdict_on(program).value();
    EXPECT_FALSE(stacking.exact || stacking.small);
    EXPECT_EQ(stacking.most, 536 / spelling.vectors);

    const std::vector<Launch> launches = stacked_launches(program, 64);
    // The last two only pack the values and the indices.
    ASSERT_EQ(launches.size(), 4);
    const std::int64_t height = 64 * spelling.vectors;
    EXPECT_EQ(launches[0].shape, (Shape{height, kRows, kWidth}));
    EXPECT_EQ(launches[0].inputs[1].strides, (Shape{0, kWidth, 1}));
    EXPECT_TRUE(std::holds_alternative<TopKernel>(launches[1].kernel));
    EXPECT_EQ(launches[1].shape, (Shape{height, kRows}));
    EXPECT_EQ(launches[1].inputs[0].strides, (Shape{kRows, 1}));
    EXPECT_EQ(element_count(launches[2].shape), height * 10);
    EXPECT_EQ(element_count(launches[3].shape), height * 10);
  }
}

TEST(Stacking, KeepsTheDeviceAndTheOptionsOfAProduct) {
  Program program =
      one_node(MatMulOptions{.precision = Precision::kTf32}, {stored({100, 100}), carried({100})});
  EXPECT_EQ(std::get<ProductKernel>(stacked_launches(program, 2).at(0).kernel).precision,
            Precision::kTf32);
  program.device = 3;
  program.explain = true;
  const Program stacked = stack(program, types_in(program), 2);
  EXPECT_EQ(stacked.device, 3);
  EXPECT_FALSE(stacked.explain);
}

TEST(Stacking, KnowsWhatThePlannerMayDoToAProduct) {
  const std::vector<Input> inputs{carried({4, 4}), stored({4, 4}), Scalar{0.0}};
  const Node product{MatMulOptions{}, {0, 1}};
  const Stacking plain = verdict_on(replying(inputs, {product})).value();
  EXPECT_TRUE(plain.exact && plain.small);
  EXPECT_FALSE(plain.exact_across_devices);
  EXPECT_TRUE(verdict_on(replying(inputs, {{kAdd, {0, 1}}}))->exact_across_devices);
  EXPECT_FALSE(verdict_on(replying(inputs, {product, {kMaximum, {2, 3}}}))->exact);
  EXPECT_FALSE(
      verdict_on(replying(inputs, {{Concatenate{}, {0, 1}}, {MatMulOptions{true}, {3, 3}}}))
          ->exact);
}

TEST(Stacking, BoundsTheJobsByTheirSizes) {
  const auto most = [](const Program& program) {
    return verdict_on(program).value_or(Stacking{.most = 0}).most;
  };
  EXPECT_EQ(most(one_node(kAdd, {carried({4}), carried({4})})), 1024);
  EXPECT_EQ(most(one_node(kAdd, {carried({32, 32}), carried({32, 32})})), 512);
  EXPECT_EQ(most(one_node(kAdd, {carried({}), stored({1 << 19})})), 2);
  EXPECT_EQ(most(one_node(kAdd, {carried({}), stored({(1 << 19) + 1})})), 0);
  EXPECT_EQ(most(one_node(Reduction{}, {carried({(1 << 19) + 1})})), 0);
  EXPECT_EQ(most(replying({carried({}), stored({1 << 18})}, {{kExp, {1}}})), 4);
  EXPECT_EQ(most(replying({carried({}), stored({1 << 26})}, {{kAdd, {0, 1}}, {Reduction{}, {2}}})),
            4);

  EXPECT_TRUE(verdict_on(one_node(kExp, {carried({1 << 14})}))->small);
  EXPECT_FALSE(verdict_on(one_node(kExp, {carried({(1 << 14) + 1})}))->small);
  EXPECT_TRUE(verdict_on(one_node(Take{}, {stored({1 << 20, 8}), carried({4}, kInt64)}))->small);
  EXPECT_FALSE(verdict_on(one_node(MatMulOptions{}, {carried({65}), carried({65})}))->small);
}

TEST(Stacking, RefusesWhatItCannotDo) {
  EXPECT_FALSE(verdict_on(one_node(kAdd, {stored({4}), Scalar{1.0}})));
  EXPECT_FALSE(verdict_on(one_node(kExp, {carried({4})}, kKept)));
  EXPECT_FALSE(verdict_on(one_node(Reduction{}, {carried({4, 0})})));
  EXPECT_FALSE(verdict_on(one_node(Slice{{{2, 2}}}, {carried({4})})));
  EXPECT_FALSE(verdict_on(one_node(SegmentSum{2}, {carried({4}), stored({4}, kInt32)})));
  expect_stacks(one_node(Transpose{}, {carried(Shape(7, 2))}), true);
  EXPECT_FALSE(verdict_on(one_node(Reduction{}, {carried(Shape(8, 1))})));
  EXPECT_FALSE(verdict_on(one_node(kAdd, {carried({2}), stored(Shape(8, 2))})));
  EXPECT_FALSE(verdict_on(one_node(MatMulOptions{}, {carried({2}), stored(Shape(8, 2))})));
  std::vector<Node> chain;
  chain.reserve(65);
  for (std::size_t i = 0; i < 64; ++i) chain.push_back({kTanh, {i}});
  expect_stacks(replying({carried({4})}, chain), true);
  chain.push_back({kTanh, {64}});
  EXPECT_FALSE(verdict_on(replying({carried({4})}, chain)));
}

/// All the values of a job whose inline operands are those of `made` in another order. They are
/// just those of `made` if the oracle cannot vouch for that job.
JobInputs reordered_job(const RandomProgram& made, const Program& program,
                        std::mt19937_64& random) {
  JobInputs values(made.values.begin(), made.values.begin() + std::ssize(program.inputs));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::holds_alternative<InlineTensor>(program.inputs[i])) {
      std::ranges::shuffle(values[i].numbers, random);
    }
  }
  for (const Node& node : program.nodes) {
    std::vector<Plain> operands;
    for (const std::size_t operand : node.operands) {
      if (!operands.emplace_back(values[operand]).exact) return made.values;
    }
    std::optional<Plain> value =
        evaluate(node.operation, operands, made.values[values.size()].type);
    if (!value) return made.values;
    values.push_back(*std::move(value));
  }
  return values;
}

TEST(Stacking, GivesRandomProgramsTheirOwnAnswers) {
  constexpr std::uint64_t kPrograms = 600;
  std::array<std::size_t, 2> by_exactness{};
  for (std::uint64_t seed = first_seed(); seed < first_seed() + kPrograms; ++seed) {
    ProgramMaker maker(seed, seed % 4 == 0 ? 80 : 6);
    Program program;
    std::vector<Plain> tensors(1 + maker.below(3));
    for (Plain& tensor : tensors) {
      tensor = maker.tensor();
      const bool shared = !program.inputs.empty() && maker.one_in(2);
      program.inputs.push_back((shared ? stored : carried)(tensor.type.shape, tensor.type.dtype));
    }
    const RandomProgram made = maker.program(tensors, kNumbers);
    program.inputs.insert(program.inputs.end(), made.numbers.begin(), made.numbers.end());
    program.inputs.emplace_back(made.scalar);
    program.nodes = made.nodes;
    for (const std::size_t value : made.outputs) program.outputs.push_back({value});
    const std::optional<Stacking> stacking = verdict_on(program);
    if (!stacking) continue;
    ++by_exactness.at(stacking->exact ? 1 : 0);

    std::mt19937_64 random(seed);
    std::vector<JobInputs> jobs(2 + maker.below(3));
    for (JobInputs& job : jobs) job = reordered_job(made, program, random);
    ASSERT_EQ(stacking_difference(program, jobs, stacking->exact ? decltype(jobs){} : jobs), "")
        << "TELEMAT_TEST_SEED=" << seed;
  }
  EXPECT_GT(by_exactness[0], kPrograms / 20);
  EXPECT_GT(by_exactness[1], kPrograms / 4);
}

}  // namespace
}  // namespace telemat::testing::stacking_test
