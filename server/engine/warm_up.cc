#include "server/engine/warm_up.h"

#include "core/inference.h"
#include "server/plan/planner.h"

namespace telemat {
namespace {

/// No client can have this name, so warming takes turns with the real tenants.
constexpr const char* kWarmingTenant = "";

void prepare(Device& device, const Operation& operation, const TensorType& type) {
  const Program program{{TensorRef{NamedId{}}},
                        {{operation, std::vector<std::size_t>(operand_count(operation), 0)}},
                        {{1, NameWrite{}}}};
  const auto types = infer(program, {{type}});
  const auto plan =
      make_plan(program, *types, {{device.rates()}, {{{{0, {0, type.size_bytes()}}}}}});
  for (const Step& step : plan->steps)
    device.prepare(std::get<Launch>(step.action), {kWarmingTenant});
}

}  // namespace

void warm_up(Device& device) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const TensorType small{dtype, {32, 32}};
    prepare(device, ElementwiseOp::kAdd, small);
    prepare(device, MatMulOptions{}, small);
    prepare(device, MatMulOptions{.precision = Precision::kNative}, {dtype, {1024, 1024}});
    for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kMean, ReduceOp::kMax, ReduceOp::kArgMax}) {
      prepare(device, Reduction{op}, small);
    }
  }
  if (device.rates().limb_multiprocessors > 0) {
    prepare(device, MatMulOptions{}, {DType::kFloat32, {2048, 2048}});
  }
}

}  // namespace telemat
