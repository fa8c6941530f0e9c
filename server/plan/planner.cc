#include "server/plan/planner.h"

#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/outputs.h"

namespace telemat {
namespace {

Spread gathered_at_home(PlanBuilder& plan, const Spread& tensor) {
  if (!tensor.split.is_cut() && tensor.split.parts[0].device == plan.setting().home) return tensor;
  const Box all = whole(tensor.type.shape);
  return Spread::of_rows(plan, tensor.type,
                         {fetch(plan, tensor, all, plan.setting().home, Strides::kRepeatable)});
}

Operand plan_input(PlanBuilder& plan, const Program& program, std::size_t number,
                   const TensorType& type) {
  const Input& input = program.inputs[number];
  if (const auto* scalar = std::get_if<Scalar>(&input)) return *scalar;
  if (std::holds_alternative<InlineTensor>(input)) {
    return Spread::of_rows(plan, type, {plan.inlined(number, type)});
  }
  return Spread::of_rows(plan, type, plan.resident(number, type));
}

Spread as_tensor(PlanBuilder& plan, const Operand& operand) {
  if (const auto* tensor = std::get_if<Spread>(&operand)) return *tensor;
  const auto& scalar = std::get<Scalar>(operand);
  return plan_fill(plan, scalar, {default_dtype(scalar), {}});
}

Spread plan_node(PlanBuilder& plan, const Operation& operation, std::span<const Operand> operands,
                 const TensorType& type) {
  if (type.elements() == 0) {
    return Spread::of_rows(plan, type, {plan.allocate(plan.setting().home, type)});
  }
  const auto tensor = [&](std::size_t i) { return as_tensor(plan, operands[i]); };
  return std::visit(
      Overloaded{[&](ElementwiseOp op) { return plan_elementwise(plan, op, operands, type); },
                 [&](const Reduction& how) { return plan_reduction(plan, how, tensor(0), type); },
                 [&](const MatMulOptions& how) {
                   return plan_product(plan, how, tensor(0), tensor(1), type);
                 },
                 [&](const Transpose& how) {
                   Spread input = tensor(0);
                   const Axes order = *permutation(how, input.type);
                   return rearranged(std::move(input), {order.begin(), order.end()});
                 }},
      operation);
}

}  // namespace

StatusOr<Plan> make_plan(const Program& program, std::span<const ValueType> types,
                         const PlanSetting& setting) {
  PlanBuilder plan(setting);
  std::vector<std::optional<Operand>> values(types.size());
  // An input joins the plan at its first use, so that it holds memory no longer than it must.
  const auto value = [&](std::size_t number, bool may_stay = false) -> const Operand& {
    std::optional<Operand>& known = values[number];
    if (!known) known = plan_input(plan, program, number, types[number].tensor);
    if (auto* tensor = std::get_if<Spread>(&*known);
        tensor != nullptr && program.device && !may_stay) {
      *tensor = gathered_at_home(plan, *tensor);
    }
    return *known;
  };

  std::size_t next = program.inputs.size();
  for (const Node& node : program.nodes) {
    // Before it is planned, since the work of cutting it into slices grows with its size.
    const TensorType& type = types[next].tensor;
    if (type.size_bytes() > setting.value_bytes) {
      return error(reason::kOutOfMemory, operation_name(node.operation), " gives ", to_string(type),
                   ", which needs ", format_bytes(type.size_bytes()), ", and the job can have ",
                   format_bytes(setting.value_bytes), " at most; work in smaller parts");
    }
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const std::size_t number : node.operands) operands.push_back(value(number));
    values[next++] = plan_node(plan, node.operation, operands, type);
    RETURN_IF_ERROR(plan.check_length());
  }
  for (const Output& output : program.outputs) {
    Spread dense = plan_output(plan, as_tensor(plan, value(output.value, output.shard)), output);
    // Another output of the value may want it whole.
    if (!output.shard) values[output.value] = std::move(dense);
    RETURN_IF_ERROR(plan.check_length());
  }
  return std::move(plan).finish();
}

Plan make_copy_plan(const PlanSetting& setting) {
  PlanBuilder plan(setting);
  const auto size = static_cast<std::int64_t>(setting.inputs[0].extents.back().bytes.end());
  const TensorType bytes{DType::kUInt8, {size}};
  plan.keep(gathered_at_home(plan, Spread::of_rows(plan, bytes, plan.resident(0, bytes))).views);
  return std::move(plan).finish();
}

}  // namespace telemat
