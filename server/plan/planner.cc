#include "server/plan/planner.h"

#include "server/plan/builder.h"
#include "server/plan/lowering.h"

namespace telemat {

constexpr std::size_t kMostSteps = std::size_t{1} << 18;

StatusOr<Plan> make_plan(const Program& program, std::span<const ValueType> types,
                         const Rates& rates, const PlanBounds& bounds) {
  PlanBuilder plan(rates);
  std::vector<std::optional<Operand>> values(types.size());
  // An input joins the plan at its first use, so that it holds memory no longer than it must.
  const auto value = [&](std::size_t number) -> Operand& {
    std::optional<Operand>& known = values[number];
    if (known) return *known;
    const Input& input = program.inputs[number];
    if (const auto* scalar = std::get_if<Scalar>(&input)) return known.emplace(*scalar);
    const TensorType& type = types[number].tensor;
    return known.emplace(std::holds_alternative<TensorRef>(input) ? plan.resident(number, type)
                                                                  : plan.copy_in(number, type));
  };
  const auto check_length = [&] {
    if (plan.steps() > kMostSteps) {
      return error(reason::kLimitExceeded, "the job has over ", kMostSteps,
                   " steps; send it in parts");
    }
    if (plan.seconds() <= bounds.seconds) return OkStatus();
    return error(reason::kLimitExceeded, "the job would take over ", plan.seconds(),
                 " s by estimate, and the limit is ", bounds.seconds,
                 " s (--max-job-time); send it in parts");
  };

  std::size_t next = program.inputs.size();
  for (const Node& node : program.nodes) {
    // Before it is lowered, since the work of cutting it into slices grows with its size.
    if (const TensorType& type = types[next].tensor; type.size_bytes() > bounds.value_bytes) {
      return error(reason::kOutOfMemory, operation_name(node.operation), " gives ", to_string(type),
                   ", which needs ", format_bytes(type.size_bytes()), ", and the device has ",
                   format_bytes(bounds.value_bytes), "; work in smaller parts");
    }
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const std::size_t number : node.operands) operands.push_back(value(number));
    values[next] = lower(plan, node.operation, operands, types[next].tensor);
    ++next;
    RETURN_IF_ERROR(check_length());
  }
  for (const Output& output : program.outputs) {
    const View dense = materialize(plan, value(output.value), types[output.value].tensor.dtype);
    values[output.value] = dense;
    plan.output(dense.buffer, !std::holds_alternative<Reply>(output.destination));
    RETURN_IF_ERROR(check_length());
  }
  return std::move(plan).finish();
}

}  // namespace telemat
