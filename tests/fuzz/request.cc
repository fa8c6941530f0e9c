// An ExecuteRequest, from its bytes to its plans on one device and on four.
#include "server/engine/admission.h"
#include "server/plan/explain.h"
#include "server/plan/planner.h"
#include "server/plan/stacking.h"
#include "server/plan/tiler.h"
#include "server/rpc/job_messages.h"
#include "tests/fuzz/plan_rules.h"
#include "tests/fuzz/require.h"
#include "wire/programs.h"

namespace telemat::fuzz {
namespace {

// These keep a run short.
constexpr double kMostSlices = 256;
constexpr std::size_t kMostWork = 5000;

constexpr Rates kGpuRates{.memory_bytes_per_second = 3e12,
                          .float32_flops = 5e13,
                          .float64_flops = 5e13,
                          .half_flops = 7e14,
                          .integer_ops = 1e13,
                          .slice_seconds = 4e-3,
                          .in_place_bytes = std::size_t{1} << 20};

constexpr Rates kHopperRates = [] {
  Rates rates = kGpuRates;
  rates.limb_multiprocessors = 132;
  rates.limb_flops = 9e14;
  return rates;
}();

struct Machine {
  std::size_t devices;
  std::size_t device_bytes;
  Rates rates;
  bool spread = false;
};

constexpr Machine kMachines[] = {{1, std::size_t{64} << 30, kGpuRates},
                                 {4, std::size_t{64} << 30, kHopperRates},
                                 {4, std::size_t{4} << 20, Rates{}, true}};

/// A leased id says where its tensor is: the low two bits give the device, and the next three
/// whether it is sharded, still arriving, and replicated.
InputSite site_of(const TensorRef& ref, std::size_t devices) {
  const auto* leased = std::get_if<LeasedId>(&ref.id);
  const std::uint64_t bits = leased != nullptr ? leased->id : 0;
  const TensorType& type = *ref.type;
  InputSite site{{{bits % devices, {0, type.size_bytes()}}}, {}, (bits & 8U) != 0};
  if (devices == 1) return site;
  if ((bits & 4U) != 0 && type.size_bytes() > 0 && row_count(type) > 1) {
    site.extents = even_extents(type, devices);
  } else if ((bits & 16U) != 0 && !site.arriving) {
    site.replicas = {(bits + 1) % devices};
  }
  return site;
}

void plan_on(const Machine& machine, const Program& program, std::span<const ValueType> types) {
  if (program.device.value_or(0) >= machine.devices) return;
  const bool alone = program.device.has_value();
  PlanSetting setting{.rates = std::vector(machine.devices, machine.rates),
                      .home = program.device.value_or(program.nodes.size() % machine.devices),
                      .device_bytes = machine.device_bytes,
                      .value_bytes = machine.device_bytes * (alone ? 1 : machine.devices),
                      .max_seconds = kMostSlices * machine.rates.slice_seconds,
                      .most_work = kMostWork};
  if (machine.spread && !alone) setting.spread_over = {0, 1, 2, 3};
  for (const Input& input : program.inputs) {
    const auto* ref = std::get_if<TensorRef>(&input);
    setting.inputs.push_back(ref != nullptr ? site_of(*ref, machine.devices) : InputSite{});
  }
  const StatusOr<Plan> plan = make_plan(program, types, setting);
  if (is_unfinished(plan.status())) return;
  if (machine.spread) {
    // Giving up at any point must be safe, and a bound that is not reached must change nothing.
    PlanSetting brief = setting;
    brief.most_work = program.nodes.size() << (static_cast<unsigned>(program.priority) % 12);
    const StatusOr<Plan> again = make_plan(program, types, brief);
    require(is_unfinished(again.status()) ||
                (again.status() == plan.status() &&
                 (!plan.ok() || again->steps.size() == plan->steps.size())),
            "a bound on the work changes no plan");
  }
  if (!passes(plan.status())) return;
  require_sound(*plan, program, types, setting);
  if (!program.explain) return;
  Explainer explainer;
  while (explainer.steps() < plan->steps.size()) explainer.add(*plan, "method");
  require(explainer.result(*plan).device == setting.home, "an explanation names the home");
}

/// Empty if a reference has no type, since there is no store to ask.
std::optional<std::vector<ValueType>> input_types(const Program& program) {
  std::vector<ValueType> types;
  for (const Input& input : program.inputs) {
    if (const auto* scalar = std::get_if<Scalar>(&input)) {
      types.push_back(ValueType::of(*scalar));
    } else if (const auto* tensor = std::get_if<InlineTensor>(&input)) {
      types.push_back({tensor->type});
    } else if (const std::optional<TensorType>& type = std::get<TensorRef>(input).type) {
      types.push_back({*type});
    } else {
      return std::nullopt;
    }
  }
  return types;
}

void plan_merged(const Program& program, std::span<const ValueType> types) {
  const std::optional<Stacking> stacking = stacking_of(program, types);
  if (!stacking) return;
  const std::size_t count = std::min<std::size_t>(stacking->most, 3);
  const Program merged = stack(program, types, count);
  const StatusOr<std::vector<ValueType>> all = infer(merged, input_types(merged).value());
  require(all.ok(), "a merged program is valid: " + all.status().ToString());
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    require((*all)[merged.outputs.at(i).value].tensor.size_bytes() ==
                count * types[program.outputs[i].value].tensor.size_bytes(),
            "a merged result holds each job's");
  }
  plan_on(kMachines[0], merged, *all);
}

void take_request(const std::shared_ptr<const v1::ExecuteRequest>& request) {
  const Limits limits;
  JobOrder order;
  rpc::decode_job(request, wire::check_known(*request), limits, order);
  const Program& program = order.program;
  if (!passes(order.refusal) || !passes(check_size(program, limits))) return;
  std::optional<std::vector<ValueType>> inputs = input_types(program);
  if (!inputs) return;
  const StatusOr<std::vector<ValueType>> types = infer(program, *std::move(inputs));
  if (!passes(types.status()) || !passes(check_reply(program, *types, 4).status())) return;
  for (const Machine& machine : kMachines) plan_on(machine, program, *types);
  plan_merged(program, *types);
}

}  // namespace
}  // namespace telemat::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto request = std::make_shared<telemat::v1::ExecuteRequest>();
  if (request->ParseFromArray(data, static_cast<int>(size))) telemat::fuzz::take_request(request);
  return 0;
}
