#include "server/engine/admission.h"

#include <algorithm>
#include <unordered_set>

namespace telemat {
namespace {

constexpr std::size_t kPartOverheadBytes = 128;
constexpr std::size_t kLongestVarintBytes = 10;
constexpr std::size_t kShardBytes = 24;

std::size_t inline_bytes(const Program& program) {
  std::size_t bytes = 0;
  for (const Input& input : program.inputs) {
    if (const auto* tensor = std::get_if<InlineTensor>(&input)) bytes += tensor->bytes.size();
  }
  return bytes;
}

std::size_t reply_bytes(const TensorType& type, const Reply& reply) {
  if (!reply.as_numbers) return type.size_bytes();
  const std::size_t varint = std::min(size_of(type.dtype) * 8 / 7 + 1, kLongestVarintBytes);
  return type.elements() * (is_float(type.dtype) ? sizeof(double) : varint);
}

}  // namespace

std::size_t queued_size(const Program& program) {
  return inline_bytes(program) +
         kPartOverheadBytes *
             (program.inputs.size() + program.nodes.size() + program.outputs.size());
}

Status check_counts(std::size_t inputs, std::size_t nodes, std::size_t operands,
                    std::size_t outputs, const Limits& limits) {
  if (nodes <= limits.max_nodes && operands > 4 * limits.max_nodes) {
    return error(reason::kLimitExceeded, "the program's nodes have ", operands,
                 " operands together, and the limit is ", 4 * limits.max_nodes,
                 " (four times --max-nodes); send it in parts");
  }
  if (std::max(nodes, outputs) <= limits.max_nodes && inputs <= 2 * limits.max_nodes)
    return OkStatus();
  return error(reason::kLimitExceeded, "the program has ", nodes, " nodes, ", outputs,
               " outputs and ", inputs, " inputs; the limit is ", limits.max_nodes,
               " (--max-nodes), and twice that for inputs; send it in parts");
}

Status check_release_count(std::size_t ids) {
  if (ids <= kMostReleases) return OkStatus();
  return error(reason::kLimitExceeded, "a list may release ", kMostReleases, " ids, and this has ",
               ids, "; send them in parts");
}

Status check_priority(int priority) {
  if (priority >= -kHighestPriority && priority <= kHighestPriority) return OkStatus();
  return error(reason::kBadRequest, "a priority is from ", -kHighestPriority, " to ",
               kHighestPriority, ", not ", priority);
}

Status check_size(const Program& program, const Limits& limits) {
  std::size_t operands = 0;
  for (const Node& node : program.nodes) operands += node.operands.size();
  RETURN_IF_ERROR(check_counts(program.inputs.size(), program.nodes.size(), operands,
                               program.outputs.size(), limits));
  if (inline_bytes(program) > limits.max_message) {
    return error(reason::kLimitExceeded, "the inline operands take ",
                 format_bytes(inline_bytes(program)), ", and the limit is ",
                 format_bytes(limits.max_message), " (--max-message); upload them instead");
  }
  if (queued_size(program) > limits.max_queued_bytes) {
    return error(reason::kLimitExceeded, "the job takes ", format_bytes(queued_size(program)),
                 ", and the whole queue holds ", format_bytes(limits.max_queued_bytes),
                 " (--max-queued-bytes); upload its operands instead");
  }
  return OkStatus();
}

StatusOr<std::size_t> check_reply(const Program& program, std::span<const ValueType> types,
                                  std::size_t devices) {
  std::size_t bytes = 0;
  for (const Output& output : program.outputs) {
    const TensorType& type = types[output.value].tensor;
    bytes += kPartOverheadBytes;
    if (const auto* reply = std::get_if<Reply>(&output.destination)) {
      if (output.shard) {
        return error(reason::kBadRequest, "only a result that is kept can be sharded");
      }
      bytes += reply_bytes(type, *reply);
    } else {
      bytes += devices * kShardBytes;
    }
    if (bytes > kMaxReplyBytes && !std::holds_alternative<Reply>(output.destination)) {
      return error(reason::kResultTooLarge,
                   "the reply could not describe so many results in 4 MiB; ",
                   "send the job in parts");
    }
    if (bytes > kMaxReplyBytes) {
      return error(reason::kResultTooLarge, "with ", to_string(type), " the reply would take ",
                   format_bytes(bytes), ", and it must stay under 4 MiB; keep the result under a ",
                   "lease or a name, and download it");
    }
  }
  return bytes;
}

Status check_no_cycle(std::span<const SlotRef> inputs, std::span<const SlotRef> outputs) {
  // Nothing can lead back to a slot that only its lease and this job refer to.
  if (std::ranges::all_of(outputs, [](const SlotRef& slot) { return slot.use_count() <= 2; })) {
    return OkStatus();
  }
  std::unordered_set<const Slot*> own;
  for (const SlotRef& output : outputs) own.insert(output.get());
  std::unordered_set<const Slot*> seen;
  std::vector<SlotRef> open(inputs.begin(), inputs.end());
  while (!open.empty()) {
    const SlotRef slot = std::move(open.back());
    open.pop_back();
    if (slot == nullptr || !seen.insert(slot.get()).second) continue;
    if (own.contains(slot.get())) {
      return error(reason::kBadRequest, "the job would wait for one of its own outputs");
    }
    open.insert(open.end(), slot->needs.begin(), slot->needs.end());
  }
  return OkStatus();
}

}  // namespace telemat
