// The values that a client's handles name, and the operations recorded between them.
#pragma once

#include <atomic>
#include <memory>
#include <variant>
#include <vector>

#include "client/src/lease.h"
#include "core/inference.h"
#include "telemat/tensor.h"

namespace telemat::detail {

class Session;
struct Vertex;
using VertexRef = std::shared_ptr<Vertex>;

struct Recorded {
  Operation operation;
  std::vector<VertexRef> operands;
};

struct Vertex {
  /// An InlineTensor with no owner is borrowed. Once the server holds the value, the source
  /// becomes a RemoteRef, and what it was made from can go.
  using Source = std::variant<InlineTensor, Scalar, NamedId, RemoteRef, Recorded>;

  Vertex(ValueType value_type, Source from)
      : type(std::move(value_type)), source(std::move(from)) {}
  Vertex(const Vertex&) = delete;
  Vertex& operator=(const Vertex&) = delete;
  ~Vertex();

  const ValueType type;
  Placement placement;     ///< For borrowed elements. Set before the vertex is shared.
  Source source;           ///< Guarded by the session's lock.
  std::size_t unsent = 0;  ///< At least the recorded operations that it needs. Guarded likewise.
  std::atomic<bool> has_handle = false;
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
};

/// `roots` and all that they are recorded from, each once, with operands before their users.
std::vector<VertexRef> dependencies(const std::vector<VertexRef>& roots);

}  // namespace telemat::detail
