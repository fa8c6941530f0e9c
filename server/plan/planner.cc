#include "server/plan/planner.h"

#include "server/plan/nodes.h"
#include "server/plan/outputs.h"

namespace telemat {

StatusOr<Plan> make_plan(const Program& program, std::span<const ValueType> types,
                         const PlanSetting& setting) {
  PlanBuilder plan(setting);
  if (!plan.affords(program.inputs.size() + program.nodes.size() + program.outputs.size())) {
    return plan.status();
  }
  const Graph graph = analyse(program);
  Values values(plan, program, types, graph);
  NodePlanner nodes(plan, values);
  std::size_t number = program.inputs.size();
  for (const Node& node : program.nodes) {
    if (const GraphValue& value = graph.values[number]; value.live) {
      values.define(number, nodes.run(node.operation, value, types[number].tensor));
      if (!plan.status().ok()) return in_context(operation_name(node.operation), plan.status());
    }
    ++number;
  }
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    const Output& output = program.outputs[i];
    Spread tensor = values.tensor(graph.outputs[i], output.shard);
    RETURN_IF_ERROR(plan.status());
    tensor = plan_output(plan, std::move(tensor), output);
    // Another output of the value may want it whole.
    if (!output.shard) values.define(graph.outputs[i], Formula::of(std::move(tensor)));
    RETURN_IF_ERROR(plan.status());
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
