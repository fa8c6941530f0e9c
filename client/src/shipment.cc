#include "client/src/shipment.h"

#include <unordered_map>

namespace telemat::detail {
namespace {

constexpr std::size_t kInlineOperandBudget = std::size_t{2} << 20;
constexpr std::size_t kInlineReplyBudget = std::size_t{1} << 20;

std::size_t size_of(const Vertex& vertex) { return vertex.type.tensor.size_bytes(); }

class Packer {
 public:
  Packer(std::shared_ptr<Lease> lease, DeviceChoice device) : lease_(std::move(lease)) {
    shipment_.program.device = device;
  }

  /// Whether the target needs no job, in which case it has been dealt with.
  bool take_directly(const Target& target) {
    const auto* remote = std::get_if<RemoteRef>(&target.vertex->source);
    if (std::holds_alternative<Keep>(target.want)) {
      if (remote != nullptr) shipment_.used.push_back(*remote);
      return remote != nullptr || std::holds_alternative<NamedId>(target.vertex->source);
    }
    const auto* out = std::get_if<std::span<std::byte>>(&target.want);
    if (remote == nullptr || out == nullptr || out->size() <= kLargestInlineOperand) return false;
    shipment_.used.push_back(*remote);
    shipment_.downloads.push_back({*remote, *out});
    return true;
  }

  void add_values(const std::vector<VertexRef>& order) {
    std::size_t input_bytes = 0;
    for (const VertexRef& vertex : order) {
      if (std::holds_alternative<Recorded>(vertex->source)) continue;
      numbers_.emplace(vertex.get(), numbers_.size());
      shipment_.program.inputs.push_back(input_for(vertex));
      input_bytes += size_of(*vertex);
    }
    for (const VertexRef& vertex : order) {
      const auto* recorded = std::get_if<Recorded>(&vertex->source);
      if (recorded == nullptr) continue;
      Node& node = shipment_.program.nodes.emplace_back(Node{recorded->operation, {}});
      for (const VertexRef& operand : recorded->operands) {
        node.operands.push_back(numbers_.at(operand.get()));
      }
      numbers_.emplace(vertex.get(), numbers_.size());
      // A transpose costs nothing to read through again, and a whole copy to keep.
      if (vertex->has_handle && size_of(*vertex) <= input_bytes &&
          !std::holds_alternative<Transpose>(recorded->operation)) {
        keep(vertex);
      }
    }
  }

  void add_target(const Target& target) {
    if (const auto* write = std::get_if<NameWrite>(&target.want)) {
      output(*target.vertex, *write);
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
    const auto* out = std::get_if<std::span<std::byte>>(&target.want);
    if (out == nullptr) {
      keep(target.vertex);
    } else if (reply_bytes_ + out->size() <= kInlineReplyBudget) {
      reply_bytes_ += out->size();
      output(*target.vertex, Reply{}, *out);
    } else {
      // An id also holds a name's value still, so that all the stripes read the same one.
      const auto known = remotes_.find(target.vertex.get());
      shipment_.downloads.push_back(
          {known != remotes_.end() ? known->second : output_to_new_id(*target.vertex), *out});
    }
  }

  Shipment finish() && { return std::move(shipment_); }

 private:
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
    remotes_.emplace(vertex.get(), remote);
    return TensorRef{remote->id, type};
  }

  void output(const Vertex& vertex, Destination destination, std::span<std::byte> reply = {}) {
    shipment_.program.outputs.push_back({numbers_.at(&vertex), std::move(destination)});
    shipment_.replies.push_back(reply);
  }

  RemoteRef output_to_new_id(const Vertex& vertex) {
    auto remote = std::make_shared<Remote>(lease_);
    output(vertex, remote->id);
    return remote;
  }

  void keep(const VertexRef& vertex) {
    if (remotes_.contains(vertex.get())) return;
    const RemoteRef remote = remotes_[vertex.get()] = output_to_new_id(*vertex);
    shipment_.kept.emplace_back(vertex, remote);
  }

  std::shared_ptr<Lease> lease_;
  Shipment shipment_;
  std::unordered_map<const Vertex*, std::size_t> numbers_;
  std::unordered_map<const Vertex*, RemoteRef> remotes_;
  std::size_t inline_bytes_ = 0;
  std::size_t reply_bytes_ = 0;
};

}  // namespace

Shipment pack(std::span<const Target> targets, DeviceChoice device,
              const std::shared_ptr<Lease>& lease) {
  Packer packer(lease, device);
  std::vector<const Target*> computed;
  std::vector<VertexRef> roots;
  for (const Target& target : targets) {
    if (packer.take_directly(target)) continue;
    computed.push_back(&target);
    roots.push_back(target.vertex);
  }
  packer.add_values(dependencies(roots));
  for (const Target* target : computed) packer.add_target(*target);
  return std::move(packer).finish();
}

}  // namespace telemat::detail
