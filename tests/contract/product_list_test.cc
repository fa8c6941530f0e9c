// The tiled kernel's list of problems, which no single job fills.
#include <random>

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/source.h"
#include "tests/support/backends.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

TEST(ProductList, GivesEachProblemTheBitsThatItHasAlone) {
  StatusOr<Devices> devices = open_backend("cuda", 1 << 26);
  if (!devices.ok()) return skip_without_gpu(devices.status());
  constexpr std::size_t kMatrixBytes = sizeof(float) * 64 * 64;
  const std::vector<Shape> sizes{{5, 7, 3}, {64, 64, 64}, {32, 50, 17}};

  // Pinned memory is mapped, so the kernel can use it and the test can read it.
  const Buffer memory = must(devices->front()->allocate_pinned(8 * kMatrixBytes));
  const auto matrix = [&](std::size_t i) {
    return std::span{memory.get() + i * kMatrixBytes, kMatrixBytes};
  };
  std::mt19937 random(1);
  std::ranges::generate(
      std::span{reinterpret_cast<float*>(memory.get()), 2 * kMatrixBytes / sizeof(float)},
      [&] { return std::normal_distribution<float>()(random); });
  std::ranges::fill(std::span{matrix(2).data(), 6 * kMatrixBytes}, std::byte{0});
  const std::vector<const std::byte*> inputs{matrix(0).data(), matrix(1).data()};

  std::vector<Launch> launches;
  std::vector<LaunchBuffers> alone, together;
  for (const Shape& mkn : sizes) {
    const Plan plan =
        plan_of(one_node(MatMulOptions{}, {resident({DType::kFloat32, {mkn[0], mkn[1]}}),
                                           resident({DType::kFloat32, {mkn[1], mkn[2]}})}));
    alone.push_back({inputs, matrix(2 + launches.size()).data()});
    together.push_back({inputs, matrix(5 + launches.size()).data()});
    launches.push_back(std::get<Launch>(plan.steps.at(0).action));
  }
  const std::string capability = devices->front()->describe().compute_capability;
  const auto architecture = static_cast<int>(std::lround(std::stod(capability) * 10));
  const auto module =
      must(cuda::Module::load(must(cuda::compile(cuda::module_source(launches[0]), architecture))));
  const cuda::Target target{*module, cudaStreamPerThread, 132};
  std::vector<cuda::ProductTask> tasks;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const cuda::ProductTask single{launches[i], alone[i]};
    must(cuda::launch_products(target, {&single, 1}));
    tasks.push_back({launches[i], together[i]});
  }
  must(cuda::launch_products(target, tasks));
  must(cuda::check(cudaStreamSynchronize(target.stream), "testing"));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    EXPECT_NE(values_of<float>(matrix(2 + i))[0], 0);
    EXPECT_TRUE(std::ranges::equal(matrix(2 + i), matrix(5 + i))) << i;
  }
}

}  // namespace
}  // namespace telemat::testing
