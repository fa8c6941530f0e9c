// The values that a client's handles name, and the operations recorded between them.
#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <variant>
#include <vector>

#include "client/src/lease.h"
#include "core/inference.h"
#include "telemat/operand.h"

namespace telemat::detail {

class Session;
struct Vertex;
using VertexRef = std::shared_ptr<Vertex>;

/// An operation whose result the server does not hold. It counts among its operands' `users`.
struct Recorded {
  Recorded(Operation what, std::vector<VertexRef> from);
  Recorded(Recorded&&) noexcept = default;
  Recorded& operator=(Recorded&&) = delete;
  ~Recorded();

  Operation operation;
  std::vector<VertexRef> operands;
  std::weak_ptr<Vertex> twin;  ///< The other result of a topk. Set before the vertex is shared.
};

/// Running estimates of what a recording has put off, so that few operations need to walk it.
struct Backlog {
  std::size_t operations = 0;    ///< At least the recorded operations that it needs.
  std::size_t review_at = 0;     ///< It is worth another walk once `operations` is this many.
  std::size_t pinned_bytes = 0;  ///< What it may be holding on the server.
};

struct Vertex {
  /// An InlineTensor with no owner is borrowed. Once the server holds the value, the source
  /// becomes a RemoteRef, and what it was made from can go.
  using Source = std::variant<InlineTensor, Scalar, NamedId, RemoteRef, Recorded>;

  Vertex(ValueType value_type, Source from)
      : type(std::move(value_type)),
        size_bytes(type.tensor.size_bytes()),
        source(std::move(from)) {}

  /// Null unless it is still to be computed. Needs the session's lock.
  const Recorded* recorded() const { return std::get_if<Recorded>(&source); }

  const ValueType type;
  const std::size_t size_bytes;
  Placement placement;  ///< For borrowed elements. Set before the vertex is shared.
  Source source;        ///< Guarded by the session's lock.
  Backlog backlog;      ///< Guarded likewise.
  std::atomic<bool> has_handle = false;
  std::atomic<std::size_t> users = 0;  ///< How often it is an operand of something recorded.
};

/// What all copies of one Tensor share.
struct Handle {
  Handle(std::shared_ptr<Session> owner, VertexRef value)
      : session(std::move(owner)), vertex(std::move(value)) {
    vertex->has_handle = true;
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { vertex->has_handle = false; }

  const std::shared_ptr<Session> session;
  const VertexRef vertex;
};

struct Access {
  static Tensor wrap(std::shared_ptr<Session> session, VertexRef vertex);
  /// Throws if the tensor is empty.
  static const Handle& handle(const Tensor& tensor);
  /// Also throws if it belongs to another session.
  static const VertexRef& vertex(const Tensor& tensor, const Session& session);
  static std::variant<Tensor, Number>& value(Operand& operand) { return operand.value_; }
};

/// Some values and all that they are recorded from, each once, with operands before their users.
/// A topk brings its other result along. Needs the session's lock.
class Subgraph {
 public:
  explicit Subgraph(std::span<const VertexRef> roots);

  std::size_t size() const { return order_.size(); }
  const VertexRef& operator[](std::size_t position) const { return order_[position]; }
  auto begin() const { return order_.begin(); }
  auto end() const { return order_.end(); }
  std::size_t position(const VertexRef& vertex) const { return positions_.at(vertex.get()); }

 private:
  void append(VertexRef vertex);

  std::vector<VertexRef> order_;
  std::unordered_map<const Vertex*, std::size_t> positions_;
};

}  // namespace telemat::detail
