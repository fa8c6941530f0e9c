// Decides whether stacking a program is possible, and what it would change.
#include "server/plan/stacking.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/stacker.h"

namespace telemat {
namespace {

constexpr std::size_t kMostStackedJobs = 1024;
constexpr std::size_t kMostStackedNodes = 64;
/// For all the inline operands together, and for all the replies.
constexpr std::size_t kMostStackedInlineBytes = std::size_t{4} << 20;
constexpr std::size_t kMostStackedValueBytes = std::size_t{1} << 30;
constexpr std::size_t kSmallJobValueBytes = std::size_t{64} << 10;

/// Whether the bits of a node's floats cannot depend on the stacking. A product must be small too.
bool keeps_float_bits(const Node& node, std::span<const Lineage> lineage) {
  const auto operand = [&](std::size_t i) { return lineage[node.operands[i]]; };
  // A large concatenation stays in pieces, and those may cut the sums.
  if (std::holds_alternative<MatMulOptions>(node.operation)) {
    return !operand(0).joined && !operand(1).joined;
  }
  // As a product's floor it has its operands swapped, which picks the other of two zeros.
  if (node.operation == Operation(ElementwiseOp::kMaximum)) {
    return operand(0).stacked || !operand(1).multiplied;
  }
  // Even min and max pick between zeros, and between NaNs, by the order in which they fold.
  return !std::holds_alternative<Reduction>(node.operation) &&
         !std::holds_alternative<SegmentSum>(node.operation);
}

/// How many jobs the limits on sizes allow.
std::size_t most_jobs(const Program& program, std::span<const ValueType> types,
                      std::span<const Lineage> lineage) {
  std::size_t operands = 0;
  std::size_t replies = 0;
  std::size_t largest = 1;
  // Sums stop growing beyond the limit, so that they cannot overflow.
  const auto add = [&](std::size_t& sum, std::size_t value) {
    sum = std::min(sum + types[value].tensor.size_bytes(), kMostStackedInlineBytes);
  };
  for (std::size_t value = 0; value < types.size(); ++value) {
    if (!lineage[value].stacked) continue;
    if (value < program.inputs.size()) add(operands, value);
    if (lineage[value].live) largest = std::max(largest, types[value].tensor.size_bytes());
  }
  for (const Output& output : program.outputs) add(replies, output.value);
  return std::min({kMostStackedJobs, kMostStackedValueBytes / largest,
                   kMostStackedInlineBytes / std::max({operands, replies, std::size_t{1}})});
}

/// Whether no value of the stacked program has too many axes.
bool has_room_for_jobs_axis(const Program& stacked, std::span<const ValueType> types) {
  std::vector<ValueType> inputs(types.begin(), types.begin() + std::ssize(stacked.inputs));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const auto* tensor = std::get_if<InlineTensor>(&stacked.inputs[i])) {
      if (!check_type(tensor->type).ok()) return false;
      inputs[i].tensor = tensor->type;
    }
  }
  return infer(stacked, std::move(inputs)).ok();
}

}  // namespace

std::optional<Stacking> stacking_of(const Program& program, std::span<const ValueType> types) {
  const auto replies = [](const Output& x) { return std::holds_alternative<Reply>(x.destination); };
  if (program.nodes.size() > kMostStackedNodes || !std::ranges::all_of(program.outputs, replies) ||
      std::ranges::none_of(program.inputs, is_inline_operand)) {
    return std::nullopt;
  }
  const std::vector<Lineage> lineage = lineage_of(program);
  Stacking stacking{true, true, most_jobs(program, types, lineage), true};
  if (stacking.most < 2) return std::nullopt;

  const std::size_t inputs = program.inputs.size();
  for (std::size_t value = 0; value < types.size(); ++value) {
    const TensorType& type = types[value].tensor;
    const bool carried = value < inputs && lineage[value].stacked;
    if (!carried && !lineage[value].live) continue;
    if (type.elements() == 0) return std::nullopt;
    if (value < inputs && !carried) continue;
    if (type.size_bytes() > kSmallJobValueBytes) stacking.small = false;
    if (carried) continue;

    const Node& node = program.nodes[value - inputs];
    if (lineage[value].stacked && std::holds_alternative<SegmentSum>(node.operation)) {
      return std::nullopt;
    }
    if (is_float(type.dtype) && !keeps_float_bits(node, lineage)) stacking.exact = false;
    if (const auto* how = std::get_if<MatMulOptions>(&node.operation)) {
      if (is_float(type.dtype)) stacking.exact_across_devices = false;
      if (!multiplies_small_matrices(*how, types[node.operands[0]].tensor.shape,
                                     types[node.operands[1]].tensor.shape)) {
        stacking.exact = stacking.small = false;
      }
    }
  }
  stacking.exact_across_devices = stacking.exact_across_devices && stacking.exact;
  if (!has_room_for_jobs_axis(stack(program, types, 2), types)) {
    return std::nullopt;
  }
  return stacking;
}

}  // namespace telemat
