// NVRTC needs no GPU, so these run wherever the CUDA backend is built.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "core/signature.h"
#include "kernels/cuda/compiler.h"
#include "kernels/cuda/source.h"
#include "server/device/cuda/cubins.h"
#include "tests/support/programs.h"
#include "tests/support/random_programs.h"

namespace telemat::testing {
namespace {

constexpr int kDTypes = 10;
constexpr int kReductions = 13;

std::set<std::string> sources_of(const std::vector<Program>& programs) {
  std::set<std::string> sources;
  for (const Program& program : programs) {
    for (const Step& step : plan_of(program).steps) {
      if (const auto* launch = std::get_if<Launch>(&step.action)) {
        sources.insert(cuda::module_source(*launch));
      }
    }
  }
  return sources;
}

void expect_compiles(const std::set<std::string>& distinct, int architecture) {
  const std::vector<std::string> sources(distinct.begin(), distinct.end());
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> threads(std::max(1U, std::thread::hardware_concurrency()));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t i = next++; i < sources.size(); i = next++) {
        const Status status = cuda::compile(sources[i], architecture).status();
        EXPECT_TRUE(status.ok()) << status.message() << sources[i];
      }
    });
  }
}

DType dtype_at(int index) { return static_cast<DType>(index % kDTypes + 1); }

TensorRef matrix(int dtype) { return resident({dtype_at(dtype), {8, 8}}); }

Group load_of(DType dtype) { return {{{Group::Kind::kLoad, dtype, {0}}}, {}}; }

/// A map with every kind of node that can take or give `dtype`, and an input of each role.
Launch everything_for(DType dtype) {
  using Kind = Group::Kind;
  constexpr std::size_t kElement = 0;
  constexpr std::size_t kPosition = 1;
  constexpr std::size_t kCondition = 2;
  Group group{{{Kind::kLoad, dtype, {0}},
               {Kind::kLoad, DType::kInt64, {1}},
               {Kind::kScalar, DType::kBool, {0}},
               {Kind::kLookup, dtype, {2, kPosition, 1}}},
              {}};
  std::size_t last = group.nodes.size() - 1;
  // Each node feeds the next, so that the compiler cannot drop it.
  const auto chain = [&](const Group::Node& node) {
    const std::size_t added = group.nodes.size();
    group.nodes.push_back(node);
    if (node.dtype != dtype) group.nodes.push_back({Kind::kCast, dtype, {added}});
    last = group.nodes.size() - 1;
  };
  for (const ElementwiseInfo& info : elementwise_operations()) {
    const auto signature = signature_of(info.op, std::vector(info.operands, ValueType{{dtype}}));
    if (!signature.ok() || signature->operands.back() != dtype) continue;
    std::vector<std::size_t> operands(info.operands, kElement);
    operands.back() = last;
    if (info.op == ElementwiseOp::kWhere) operands[0] = kCondition;
    chain({Kind::kApply, signature->result, operands, info.op});
  }
  for (int other = 0; other < kDTypes; ++other) chain({Kind::kCast, dtype_at(other), {last}});
  if (is_float(dtype)) {
    for (const Kind kind : {Kind::kUniform, Kind::kNormal}) {
      group.nodes.push_back({kind, dtype, {kPosition, kPosition}});
      chain({Kind::kApply, dtype, {last, group.nodes.size() - 1}, ElementwiseOp::kAdd});
    }
  }
  return {MapKernel{group},
          {},
          {{dtype},
           {.dtype = DType::kInt64, .role = Role::kPositions},
           {.dtype = dtype, .role = Role::kTable}},
          {dtype}};
}

TEST(CudaSource, EveryOperationAndCastCompilesForEveryDType) {
  std::set<std::string> sources;
  for (int dtype = 0; dtype < kDTypes; ++dtype) {
    sources.insert(cuda::module_source(everything_for(dtype_at(dtype))));
  }
  expect_compiles(sources, 90);
}

TEST(CudaSource, GroupsWithNoInputsCompile) {
  const Group group{{{Group::Kind::kScalar, DType::kFloat32, {0}}}, {0}};
  std::set<std::string> sources;
  for (const Kernel& kernel :
       std::vector<Kernel>{MapKernel{group}, ReduceKernel{group}, TopKernel{group, {}}}) {
    sources.insert(cuda::module_source({kernel, {}, {}, {}}));
  }
  expect_compiles(sources, 90);
}

/// One dtype for each way that the kernel sums.
TEST(CudaSource, ProductsCompile) {
  std::vector<Program> programs;
  for (const int dtype : {0, 2, 5, 6, 9}) {
    programs.push_back(one_node(MatMulOptions{}, {matrix(dtype), matrix(dtype)}));
  }
  expect_compiles(sources_of(programs), 90);
}

TEST(CudaSource, ProductsOfLimbsCompile) {
  std::set<std::string> sources;
  for (const DType dtype : {DType::kFloat32, DType::kInt32, DType::kInt64}) {
    for (const Precision precision : {Precision::kFull, Precision::kFast}) {
      const ProductKernel kernel{.precision = precision, .limb_span = 1};
      sources.insert(cuda::module_source({kernel, {}, {{dtype}, {dtype}}, {dtype}}));
    }
  }
  EXPECT_EQ(sources.size(), 4);
  expect_compiles(sources, 90);
}

/// Each reduction meets an integer or a floating-point type, and each type meets some reduction.
TEST(CudaSource, EveryReductionCompiles) {
  std::vector<Program> programs;
  programs.reserve(kReductions);
  for (int op = 0; op < kReductions; ++op) {
    const int dtype = op % 2 == 0 ? 6 + op / 2 % 4 : op / 2;
    programs.push_back(one_node(Reduction{static_cast<ReduceOp>(op + 1)}, {matrix(dtype)}));
  }
  expect_compiles(sources_of(programs), 90);
}

TEST(CudaSource, EveryCombinationOfPartsCompiles) {
  std::set<std::string> sources;
  for (int number = 0; number < kReductions; ++number) {
    const auto op = static_cast<ReduceOp>(number + 1);
    for (const DType element : {dtype_at(number % 6), dtype_at(6 + number % 4)}) {
      sources.insert(
          cuda::module_source({CombineKernel{op, element}, {}, {}, {result_dtype(op, element)}}));
    }
  }
  expect_compiles(sources, 90);
}

TEST(CudaSource, RankingsAndSegmentSumsCompile) {
  std::set<std::string> sources;
  for (const DType dtype : {DType::kBool, DType::kInt64, DType::kBFloat16, DType::kFloat64}) {
    const Layout states{DType::kInt64};
    const Layout labels{is_float(dtype) ? DType::kInt64 : DType::kUInt8};
    const Layout sums{result_dtype(ReduceOp::kSum, dtype)};
    sources.insert(cuda::module_source({TopKernel{load_of(dtype), {}}, {}, {{dtype}}, states}));
    sources.insert(cuda::module_source({MergeTopKernel{dtype, {}}, {}, {states}, states}));
    sources.insert(cuda::module_source({SegmentKernel{}, {}, {{dtype}, labels}, sums}));
  }
  expect_compiles(sources, 90);
}

/// Only the longest source of each, which has the largest group: all of them would take minutes.
TEST(CudaSource, TheKernelsOfRandomProgramsCompile) {
  std::set<std::string> sources;
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    ProgramMaker maker(seed, 24);
    const std::vector<Plain> tensors{maker.tensor(), maker.tensor()};
    const RandomProgram random = maker.program(tensors, kNumbers);
    Program program{{}, random.nodes, {}};
    for (const Plain& tensor : tensors) program.inputs.emplace_back(resident(tensor.type));
    program.inputs.insert(program.inputs.end(), random.numbers.begin(), random.numbers.end());
    program.inputs.emplace_back(random.scalar);
    program.outputs.push_back({random.outputs[0], kKept});
    sources.merge(sources_of({program}));
  }
  EXPECT_GT(sources.size(), 24);
  expect_compiles(sources, 90);
}

TEST(CudaSource, CompilesForTheOldestAndTheNewestGpus) {
  const TensorRef x = resident({DType::kBFloat16, {8, 8}});
  for (const int architecture : {75, 120}) {
    expect_compiles(
        sources_of({one_node(ElementwiseOp::kAdd, {x, x}), one_node(MatMulOptions{}, {x, x}),
                    one_node(Reduction{ReduceOp::kMax}, {x})}),
        architecture);
  }
}

TEST(Cubins, ThreadsThatAskTogetherAllGetTheModuleOrItsError) {
  const std::string source =
      *sources_of({one_node(ElementwiseOp::kAdd, {matrix(0), matrix(0)})}).begin();
  const std::string expected = must(cuda::compile(source, 90));
  Cubins cubins({});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_EQ(cubins.get(source, 90).value_or(""), expected);
      EXPECT_FALSE(cubins.get("not a kernel", 90).ok());
    });
  }
}

TEST(CudaSource, SizesAxesAndScalarsAreNotInTheSource) {
  std::vector<Program> programs;
  for (const std::int64_t size : {1, 30, 512, 4099}) {
    const TensorRef x = resident({DType::kFloat32, {size, 7}});
    programs.push_back(one_node(ElementwiseOp::kAdd, {x, Scalar(size)}));
    programs.push_back(one_node(Reduction{ReduceOp::kSum, {{static_cast<int>(size % 2)}}}, {x}));
  }
  EXPECT_EQ(sources_of(programs).size(), 2);
}

TEST(CudaSource, NorAreKSegmentsSeedsOrFloors) {
  const auto sources_for = [](std::int64_t size) {
    const TensorRef x = resident({DType::kFloat32, {size, size}});
    const auto seed = static_cast<std::uint64_t>(size);
    std::set<std::string> sources = sources_of({
        one_node(TopK{size / 2}, {x}),
        one_node(SegmentSum{size}, {x, resident({DType::kInt32, {size}})}),
        one_node(Random{Distribution::kNormal, *x.type, seed}, {}),
        one_node(ElementwiseOp::kPower, {x, Scalar(size / 2)}),
    });
    sources.insert(cuda::module_source({ProductKernel{.floor = seed}, {}, {{}, {}}, {}}));
    return sources;
  };
  EXPECT_EQ(sources_for(6), sources_for(200));
}

}  // namespace
}  // namespace telemat::testing
