#include "client/src/shipment.h"

#include "client/src/keeping.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kInlineOperandBudget = std::size_t{2} << 20;
constexpr std::size_t kInlineReplyBudget = std::size_t{1} << 20;

/// Whether the target needs no job, in which case it has been dealt with.
bool take_directly(const Target& target, Shipment& shipment) {
  const auto* remote = std::get_if<RemoteRef>(&target.vertex->source);
  if (std::holds_alternative<Keep>(target.want)) {
    if (remote != nullptr) shipment.used.push_back(*remote);
    return remote != nullptr || std::holds_alternative<NamedId>(target.vertex->source);
  }
  const auto* fetch = std::get_if<Fetch>(&target.want);
  if (remote == nullptr || fetch == nullptr || target.vertex->size_bytes <= kLargestInlineOperand) {
    return false;
  }
  shipment.used.push_back(*remote);
  shipment.downloads.push_back({*remote, fetch->out});
  return true;
}

/// Writes a subgraph into a shipment's program.
class Packer {
 public:
  Packer(const Subgraph& graph, const std::shared_ptr<Lease>& lease, Shipment& shipment)
      : graph_(graph), lease_(lease), shipment_(shipment), slots_(graph.size()) {
    Program& program = shipment.program;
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
    shipment_.kept.emplace_back(vertex, remote);
    return true;
  }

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
    if (reply_bytes_ + target.vertex->size_bytes <= kInlineReplyBudget) {
      reply_bytes_ += target.vertex->size_bytes;
      output(target.vertex, Reply{}, fetch->out);
    } else {
      // An id also holds a name's value still, so that all the stripes read the same one.
      const RemoteRef& known = slot(target.vertex).remote;
      shipment_.downloads.push_back(
          {known != nullptr ? known : output_to_new_id(target.vertex), fetch->out});
    }
  }

 private:
  struct Slot {
    std::size_t number = 0;  ///< In the program.
    RemoteRef remote;        ///< Set if the server has the value, or will have.
  };

  Slot& slot(const VertexRef& vertex) { return slots_[graph_.position(vertex)]; }

  Input input_for(const VertexRef& vertex) {
    const TensorType& type = vertex->type.tensor;
    if (const auto* scalar = std::get_if<Scalar>(&vertex->source)) return *scalar;
    if (const auto* name = std::get_if<NamedId>(&vertex->source)) return TensorRef{*name, type};
    RemoteRef remote;
    if (const auto* tensor = std::get_if<InlineTensor>(&vertex->source)) {
      const std::size_t size = tensor->bytes.size();
      if (size <= kLargestInlineOperand && inline_bytes_ + size <= kInlineOperandBudget) {
        inline_bytes_ += size;
        return *tensor;
      }
      remote = std::make_shared<Remote>(lease_);
      shipment_.uploads.push_back(
          {remote, *tensor,
           vertex->placement.chosen() ? vertex->placement : Placement{shipment_.program.device},
           vertex.get()});
      shipment_.kept.emplace_back(vertex, remote);
    } else {
      remote = shipment_.used.emplace_back(std::get<RemoteRef>(vertex->source));
    }
    slot(vertex).remote = remote;
    return TensorRef{remote->id, type};
  }

  void output(const VertexRef& vertex, Destination destination, std::span<std::byte> reply = {}) {
    shipment_.program.outputs.push_back({slot(vertex).number, std::move(destination)});
    shipment_.replies.push_back(reply);
  }

  RemoteRef output_to_new_id(const VertexRef& vertex) {
    auto remote = std::make_shared<Remote>(lease_);
    output(vertex, remote->id);
    return remote;
  }

  const Subgraph& graph_;
  const std::shared_ptr<Lease>& lease_;
  Shipment& shipment_;
  std::vector<Slot> slots_;
  std::size_t inline_bytes_ = 0;
  std::size_t reply_bytes_ = 0;
};

}  // namespace

Shipment pack(std::span<const Target> targets, DeviceChoice device, Keeping keeping,
              const std::shared_ptr<Lease>& lease) {
  Shipment shipment;
  shipment.program.device = device;
  std::vector<const Target*> computed;
  std::vector<VertexRef> roots;
  std::vector<VertexRef> asked;
  for (const Target& target : targets) {
    if (take_directly(target, shipment)) continue;
    computed.push_back(&target);
    roots.push_back(target.vertex);
    if (std::holds_alternative<Keep>(target.want)) asked.push_back(target.vertex);
  }
  const Subgraph graph(roots);
  Packer packer(graph, lease, shipment);
  for (const VertexRef& vertex : asked) packer.keep(vertex);
  if (keeping == Keeping::kUseful) {
    const std::vector<Fate> fates = decide_fates(graph, asked);
    for (std::size_t at = 0; at < graph.size(); ++at) {
      if (fates[at].kept) shipment.keeps_unasked |= packer.keep(graph[at]);
    }
  }
  for (const Target* target : computed) packer.add_target(*target);
  return shipment;
}

}  // namespace telemat::detail
