#include "client/src/shipment.h"

#include <algorithm>

#include "client/src/keeping.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kInlineReplyBudget = std::size_t{1} << 20;

/// Whether the target needs no job, in which case it has been dealt with.
bool take_directly(const Target& target, Shipment& shipment) {
  const Vertex& vertex = *target.vertex;
  const auto* remote = std::get_if<RemoteRef>(&vertex.source);
  if (std::holds_alternative<Keep>(target.want)) {
    if (remote != nullptr) shipment.used.push_back(target.vertex);
    return remote != nullptr || std::holds_alternative<NamedId>(vertex.source);
  }
  const auto* fetch = std::get_if<Fetch>(&target.want);
  if (fetch == nullptr) return false;
  if (vertex.size_bytes <= kLargestInlineOperand) {
    const auto* held = std::get_if<InlineTensor>(&vertex.source);
    if (held != nullptr && !fetch->out.empty()) std::ranges::copy(held->bytes, fetch->out.begin());
    return held != nullptr;
  }
  if (remote == nullptr) return false;
  shipment.used.push_back(target.vertex);
  shipment.downloads.push_back({*remote, fetch->out});
  return true;
}

/// Whether one request can bring all that the job reads, and its reply all that is wanted.
bool is_self_contained(const Subgraph& graph, std::span<const Target> targets) {
  std::size_t operand_bytes = 0;
  for (const VertexRef& vertex : graph) {
    // What is used again is worth keeping, and only the first server keeps anything.
    const bool costly = vertex->recorded() != nullptr || vertex->size_bytes > kLargestInlineOperand;
    if (vertex->was_spread && costly) return false;
    if (vertex->recorded() != nullptr || std::holds_alternative<Scalar>(vertex->source)) continue;
    const auto* tensor = std::get_if<InlineTensor>(&vertex->source);
    // What is still borrowed must be on a server once the job has succeeded.
    if (tensor == nullptr || tensor->owner == nullptr) return false;
    operand_bytes += tensor->bytes.size();
  }
  std::size_t reply_bytes = 0;
  for (const Target& target : targets) {
    if (!std::holds_alternative<Fetch>(target.want)) return false;
    reply_bytes += target.vertex->size_bytes;
  }
  return operand_bytes <= kInlineOperandBudget && reply_bytes <= kInlineReplyBudget;
}

LeasedId id_or_blank(const RemoteRef& remote) {
  return remote != nullptr ? remote->id : LeasedId{};
}

/// Writes a subgraph into a shipment's program.
class Packer {
 public:
  Packer(const Subgraph& graph, Shipment& shipment)
      : graph_(graph), shipment_(shipment), slots_(graph.size()) {
    Program& program = shipment.program;
    program.inputs.reserve(std::ranges::count_if(
        graph, [](const VertexRef& vertex) { return vertex->recorded() == nullptr; }));
    for (const VertexRef& vertex : graph) {
      if (vertex->recorded() != nullptr) continue;
      slot(vertex).number = program.inputs.size();
      program.inputs.push_back(input_for(vertex));
    }
    program.nodes.reserve(graph.size() - program.inputs.size());
    for (const VertexRef& vertex : graph) {
      const Recorded* recorded = vertex->recorded();
      if (recorded == nullptr) continue;
      slot(vertex).number = program.inputs.size() + program.nodes.size();
      Node& node = program.nodes.emplace_back(Node{recorded->operation, {}});
      node.operands.reserve(recorded->operands.size());
      for (const VertexRef& operand : recorded->operands) {
        node.operands.push_back(slot(operand).number);
      }
    }
  }

  /// Whether it was not on its way to the server already.
  bool keep(const VertexRef& vertex) {
    RemoteRef& remote = slot(vertex).remote;
    if (remote != nullptr) return false;
    remote = output_to_new_id(vertex);
    shipment_.kept.push_back({vertex, remote, vertex->recorded() != nullptr});
    return true;
  }

  /// Whether the reply has room for the value, in which case it will bring it.
  bool add_reply(const VertexRef& vertex, std::span<std::byte> out) {
    if (reply_bytes_ + vertex->size_bytes > kInlineReplyBudget) return false;
    reply_bytes_ += vertex->size_bytes;
    slot(vertex).reply = shipment_.program.outputs.size();
    output(vertex, Reply{}, out);
    return true;
  }

  /// Whether the client will hold a recorded value itself. It does if the value is small and comes
  /// in the reply, as the other result of a topk is made to. The server can merge only such jobs.
  bool keep_here(const VertexRef& vertex) {
    const Slot& own = slot(vertex);
    if (own.remote != nullptr || vertex->size_bytes > kLargestInlineOperand) return false;
    if (!own.reply) {
      const VertexRef twin = vertex->recorded()->twin.lock();
      if (twin == nullptr || twin->recorded() == nullptr || !slot(twin).reply) return false;
      if (!add_reply(vertex, {})) return false;
    }
    shipment_.kept_here.emplace_back(vertex, *own.reply);
    return true;
  }

  /// For a target that is not in the reply.
  void add_target(const Target& target) {
    if (const auto* write = std::get_if<NameWrite>(&target.want)) {
      output(target.vertex, *write);
      shipment_.program.outputs.back().shard = target.shard;
      // The rows go straight to their devices, and not through one of them.
      for (Shipment::Upload& upload : shipment_.uploads) {
        if (target.shard && !target.vertex->placement.chosen() &&
            upload.vertex == target.vertex.get()) {
          upload.placement = {.shard = true};
        }
      }
      return;
    }
    const auto* fetch = std::get_if<Fetch>(&target.want);
    if (fetch == nullptr) return;
    // An id also holds a name's value still, so that all the stripes read the same one.
    const RemoteRef& known = slot(target.vertex).remote;
    shipment_.downloads.push_back(
        {known != nullptr ? known : output_to_new_id(target.vertex), fetch->out});
  }

 private:
  struct Slot {
    std::size_t number = 0;            ///< In the program.
    RemoteRef remote;                  ///< Set if the server has the value, or will have.
    std::optional<std::size_t> reply;  ///< An output that brings it.
  };

  Slot& slot(const VertexRef& vertex) { return slots_[graph_.position(vertex)]; }

  Input input_for(const VertexRef& vertex) {
    const TensorType& type = vertex->type.tensor;
    if (const auto* scalar = std::get_if<Scalar>(&vertex->source)) return *scalar;
    if (const auto* name = std::get_if<NamedId>(&vertex->source)) return TensorRef{*name, type};
    RemoteRef remote;
    if (const auto* tensor = std::get_if<InlineTensor>(&vertex->source)) {
      const std::size_t size = tensor->bytes.size();
      if ((size <= kLargestInlineOperand || shipment_.spread) &&
          inline_bytes_ + size <= kInlineOperandBudget) {
        inline_bytes_ += size;
        return *tensor;
      }
      remote = new_id(*vertex);
      shipment_.uploads.push_back(
          {remote, *tensor,
           vertex->placement.chosen() ? vertex->placement : Placement{shipment_.program.device},
           vertex.get()});
      shipment_.kept.push_back({vertex, remote});
    } else {
      remote = std::get<RemoteRef>(vertex->source);
      shipment_.used.push_back(vertex);
    }
    slot(vertex).remote = remote;
    return TensorRef{id_or_blank(remote), type};
  }

  void output(const VertexRef& vertex, Destination destination, std::span<std::byte> reply = {}) {
    shipment_.program.outputs.push_back({slot(vertex).number, std::move(destination)});
    shipment_.replies.push_back(reply);
  }

  RemoteRef new_id(const Vertex& vertex) {
    shipment_.lacks_lease = shipment_.lease == nullptr;
    if (shipment_.lacks_lease) return nullptr;
    return std::make_shared<Remote>(shipment_.lease, vertex.size_bytes);
  }

  RemoteRef output_to_new_id(const VertexRef& vertex) {
    RemoteRef remote = new_id(*vertex);
    output(vertex, id_or_blank(remote));
    return remote;
  }

  const Subgraph& graph_;
  Shipment& shipment_;
  PerValue<Slot> slots_;
  std::size_t inline_bytes_ = 0;
  std::size_t reply_bytes_ = 0;
};

}  // namespace

Shipment pack(std::span<const Target> targets, const JobOptions& options, Keeping keeping,
              const std::shared_ptr<Lease>& lease) {
  Shipment shipment;
  shipment.program.device = options.device;
  shipment.program.batchable = options.batchable;
  shipment.program.priority = options.priority;
  shipment.lease = lease;
  PerValue<const Target*> computed;
  PerValue<VertexRef> roots;
  PerValue<VertexRef> asked;
  for (const Target& target : targets) {
    if (take_directly(target, shipment)) continue;
    computed.push_back(&target);
    roots.push_back(target.vertex);
    if (std::holds_alternative<Keep>(target.want)) asked.push_back(target.vertex);
  }
  const Subgraph graph(roots);
  shipment.spread = options.may_spread && !options.device && shipment.used.empty() &&
                    is_self_contained(graph, targets);
  for (const VertexRef& vertex : graph) vertex->was_spread |= shipment.spread;
  Packer packer(graph, shipment);
  for (const VertexRef& vertex : asked) packer.keep(vertex);
  PerValue<const Target*> others;
  for (const Target* target : computed) {
    const auto* fetch = std::get_if<Fetch>(&target->want);
    if (fetch == nullptr || !packer.add_reply(target->vertex, fetch->out)) others.push_back(target);
  }
  const PerValue<Fate> fates = decide_fates(graph, asked);
  const bool keeps_useful =
      keeping != Keeping::kOnlyAsked && !options.batchable && !shipment.spread;
  for (std::size_t at = 0; at < graph.size(); ++at) {
    const VertexRef& vertex = graph[at];
    if (!fates[at].kept || vertex->recorded() == nullptr || packer.keep_here(vertex)) continue;
    const bool claims = keeping == Keeping::kUnclaimed;
    if (!keeps_useful || (claims && !vertex->claim.expired()) || !packer.keep(vertex)) continue;
    shipment.keeps_unasked = true;
    if (claims) vertex->claim = shipment.kept.back().remote;
  }
  for (const Target* target : others) packer.add_target(*target);
  return shipment;
}

}  // namespace telemat::detail
