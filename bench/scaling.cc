// Prints how the planner's cost model expects sharded work to scale. It measures nothing.
#include <array>
#include <cstdio>
#include <iostream>

#include "server/plan/estimate.h"
#include "server/plan/planner.h"
#include "server/plan/tiler.h"

namespace telemat {
namespace {

/// The figures that the server works out from an H100 SXM's specification.
constexpr Rates kH100{
    .memory_bytes_per_second = 3.02e12, .float32_flops = 52.3e12, .slice_seconds = 4e-3};

struct Case {
  const char* name;
  Operation operation;
  std::vector<Shape> operands;  ///< All float32, and sharded by rows.
};

StatusOr<double> model_seconds(const Case& work, std::size_t devices,
                               double link_bytes_per_second) {
  PlanSetting setting{std::vector(devices, kH100)};
  for (Rates& rates : setting.rates) rates.peer_bytes_per_second = link_bytes_per_second;
  Program program{{}, {{work.operation, {}}}, {{work.operands.size(), NameWrite{}}}};
  std::vector<ValueType> types;
  for (const Shape& shape : work.operands) {
    program.nodes[0].operands.push_back(types.size());
    program.inputs.emplace_back(TensorRef{});
    types.push_back({{DType::kFloat32, shape}});
    setting.inputs.push_back({even_extents(types.back().tensor, devices)});
  }
  ASSIGN_OR_RETURN(types, infer(program, types));
  ASSIGN_OR_RETURN(const Plan plan, make_plan(program, types, setting));
  return elapsed_seconds(plan);
}

Status print_table() {
  const Shape tall{1 << 22, 1024};
  const std::vector<Case> cases{
      {"add, 32768^2", ElementwiseOp::kAdd, {{32768, 32768}, {32768, 32768}}},
      {"column sums, 2^22 x 1024", Reduction{ReduceOp::kSum, {{0}}}, {tall}},
      {"Gram matrix, 2^22 x 1024", MatMulOptions{.transpose_a = true}, {tall, tall}},
      {"product, 8192^3", MatMulOptions{}, {{8192, 8192}, {8192, 8192}}},
      {"product, 32768^3", MatMulOptions{}, {{32768, 32768}, {32768, 32768}}},
  };
  std::printf("A model, not a measurement: speed-up over one H100\n%-26s %9s %9s %7s %7s %7s\n",
              "float32", "link GB/s", "1 GPU ms", "2 GPUs", "4 GPUs", "8 GPUs");
  for (const Case& work : cases) {
    for (const double link : {25e9, 300e9}) {
      ASSIGN_OR_RETURN(const double alone, model_seconds(work, 1, link));
      std::printf("%-26s %9.0f %9.1f", work.name, link / 1e9, alone * 1e3);
      for (const std::size_t devices : {2, 4, 8}) {
        ASSIGN_OR_RETURN(const double shared, model_seconds(work, devices, link));
        std::printf(" %7.1f", alone / shared);
      }
      std::printf("\n");
    }
  }
  return OkStatus();
}

}  // namespace
}  // namespace telemat

int main() try {
  const telemat::Status status = telemat::print_table();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
