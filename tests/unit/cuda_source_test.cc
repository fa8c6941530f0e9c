// NVRTC needs no GPU, so these run wherever the CUDA backend is built.
#include <gtest/gtest.h>

#include <atomic>
#include <set>
#include <thread>

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/source.h"
#include "server/device/cuda/cubins.h"
#include "tests/support/programs.h"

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

TensorRef matrix(int dtype) { return resident({static_cast<DType>(dtype % kDTypes + 1), {8, 8}}); }

TEST(CudaSource, EveryAddAndProductCompiles) {
  std::vector<Program> programs;
  for (int dtype = 0; dtype < kDTypes; ++dtype) {
    programs.push_back(one_node(ElementwiseOp::kAdd, {matrix(dtype), matrix(dtype + 3)}));
    programs.push_back(one_node(ElementwiseOp::kAdd, {matrix(dtype), Scalar(true)}));
    programs.push_back(one_node(MatMulOptions{}, {matrix(dtype), matrix(dtype)}));
  }
  programs.push_back(one_node(ElementwiseOp::kAdd, {Scalar(1.0), Scalar(true)}));
  expect_compiles(sources_of(programs), 90);
}

/// Each reduction meets an integer and a floating-point type, and each type some reduction.
TEST(CudaSource, EveryReductionCompiles) {
  std::vector<Program> programs;
  for (int op = 0; op < kReductions; ++op) {
    for (const int dtype : {op % 6, 6 + op % 4}) {
      programs.push_back(one_node(Reduction{static_cast<ReduceOp>(op + 1)}, {matrix(dtype)}));
    }
  }
  expect_compiles(sources_of(programs), 90);
}

TEST(CudaSource, EveryCombinationOfPartsCompiles) {
  std::set<std::string> sources;
  for (int number = 0; number < kReductions; ++number) {
    const auto op = static_cast<ReduceOp>(number + 1);
    for (const int dtype : {number % 6, 6 + number % 4}) {
      const auto element = static_cast<DType>(dtype + 1);
      sources.insert(
          cuda::module_source({CombineKernel{op, element}, {}, {}, {result_dtype(op, element)}}));
    }
  }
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

}  // namespace
}  // namespace telemat::testing
