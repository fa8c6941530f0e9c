#include "server/plan/graph.h"

#include <bit>
#include <map>

namespace telemat {
namespace {

using Numbers = std::vector<std::size_t>;

/// Whether it can run inside the kernel that uses its result.
bool is_fusable(const Operation& operation) {
  return is_view(operation) || std::holds_alternative<ElementwiseOp>(operation) ||
         std::holds_alternative<Cast>(operation) || std::holds_alternative<Full>(operation) ||
         std::holds_alternative<Arange>(operation);
}

/// The two zeros differ, and a NaN equals itself.
std::pair<std::size_t, std::uint64_t> key_of(const Scalar& scalar) {
  return {scalar.index(),
          std::visit(Overloaded{[](double x) { return std::bit_cast<std::uint64_t>(x); },
                                [](auto x) { return static_cast<std::uint64_t>(x); }},
                     scalar)};
}

/// For each value, the first that is certain to equal it. Given `stored`, which is that list,
/// it merges no fusable nodes that only the values of bare numbers make equal.
Numbers first_equals(const Program& program, const Numbers* stored) {
  Numbers first;
  first.reserve(program.inputs.size() + program.nodes.size());
  std::map<std::pair<std::size_t, std::uint64_t>, std::size_t> scalars;
  for (const Input& input : program.inputs) {
    const auto* scalar = stored == nullptr ? std::get_if<Scalar>(&input) : nullptr;
    first.push_back(scalar != nullptr
                        ? scalars.try_emplace(key_of(*scalar), first.size()).first->second
                        : first.size());
  }
  std::map<std::pair<Operation, Numbers>, std::size_t> nodes;
  for (const Node& node : program.nodes) {
    if (stored != nullptr && !is_fusable(node.operation)) {
      first.push_back((*stored)[first.size()]);
      continue;
    }
    Numbers operands = node.operands;
    for (std::size_t& operand : operands) operand = first[operand];
    first.push_back(
        nodes.try_emplace({node.operation, std::move(operands)}, first.size()).first->second);
  }
  return first;
}

}  // namespace

Graph analyse(const Program& program) {
  const Numbers equal = first_equals(program, nullptr);
  const Numbers fused = first_equals(program, &equal);
  const std::size_t inputs = program.inputs.size();
  Graph graph{std::vector<GraphValue>(equal.size()), {}};

  // The value whose kernel computes each, as far as the users seen so far say.
  Numbers roots(equal.size());
  const auto use = [&](std::size_t number, std::size_t root) {
    GraphValue& value = graph.values[number];
    value.shared = value.shared || (value.live && roots[number] != root);
    value.live = true;
    roots[number] = root;
  };
  graph.outputs.reserve(program.outputs.size());
  for (const Output& output : program.outputs) {
    const std::size_t number = graph.outputs.emplace_back(equal[output.value]);
    GraphValue& value = graph.values[number];
    value.sharded = output.shard && (value.sharded || !value.output);
    value.output = true;
    use(number, number);
  }

  std::map<std::pair<TopK, std::size_t>, std::size_t> rankings;
  for (std::size_t number = equal.size(); number-- > inputs;) {
    GraphValue& value = graph.values[number];
    if (!value.live) continue;
    const Node& node = program.nodes[number - inputs];
    value.operands = node.operands;
    for (std::size_t& operand : value.operands) operand = fused[operand];
    // A reshape may have to store its operand.
    const bool passes =
        is_fusable(node.operation) && !std::holds_alternative<Reshape>(node.operation);
    std::size_t root = passes && !value.shared ? roots[number] : number;
    if (const auto* top = std::get_if<TopK>(&node.operation)) {
      // Its values and its indices come from one kernel.
      value.operands[0] = equal[value.operands[0]];
      root = rankings.try_emplace({TopK{top->k, top->options}, value.operands[0]}, number)
                 .first->second;
    }
    for (const std::size_t operand : value.operands) use(operand, root);
  }
  return graph;
}

}  // namespace telemat
