// The values that a client's handles name, and the operations recorded between them.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/src/lease.h"
#include "core/inference.h"
#include "telemat/operand.h"

namespace telemat::detail {

class Session;
struct Ticket;
struct Vertex;
using VertexRef = std::shared_ptr<Vertex>;

/// Something for each value of a job, with no allocation if the job is small.
template <class T>
using PerValue = absl::InlinedVector<T, 8>;

/// Ids that no later job will use, but unanswered ones do. Their lease must wait for the answers,
/// but a job that is behind those on the stream can release them now. Thread-safe.
class RetiredIds {
 public:
  void add(const LeasedId& id);
  std::vector<LeasedId> take();

 private:
  std::mutex mutex_;
  std::vector<LeasedId> ids_;
  std::atomic<bool> any_ = false;
};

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
  /// An InlineTensor with no owner is borrowed. Once a reply has brought the value, the source may
  /// become an InlineTensor, and what it was made from can go. Once the server holds it, the source
  /// becomes a RemoteRef and stays so. Whatever may yet send a job with that id holds the vertex.
  using Source = std::variant<InlineTensor, Scalar, NamedId, RemoteRef, Recorded>;

  Vertex(ValueType value_type, Source from)
      : type(std::move(value_type)),
        size_bytes(type.tensor.size_bytes()),
        source(std::move(from)) {}
  Vertex(const Vertex&) = delete;
  Vertex& operator=(const Vertex&) = delete;
  ~Vertex();

  /// Null unless it is still to be computed. Needs the session's lock.
  const Recorded* recorded() const { return std::get_if<Recorded>(&source); }

  const ValueType type;
  const std::size_t size_bytes;
  Placement placement;                  ///< For borrowed elements. Set before the vertex is shared.
  Source source;                        ///< Guarded by the session's lock.
  Backlog backlog;                      ///< Guarded likewise.
  bool was_spread = false;              ///< A job that left nothing on its server has had it.
  std::size_t position = 0;             ///< In the latest Subgraph that has it. Guarded likewise.
  std::shared_ptr<RetiredIds> retired;  ///< Set with a RemoteRef.
  std::shared_ptr<Ticket> writer;       ///< Set with it too, if the job was sent without waiting.
  std::weak_ptr<Remote> claim;  ///< Where a future's job is to keep it. Guarded like `source`.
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
/// A topk brings its other result along. Needs the session's lock, and only the latest is valid.
class Subgraph {
 public:
  explicit Subgraph(std::span<const VertexRef> roots);

  std::size_t size() const { return order_.size(); }
  const VertexRef& operator[](std::size_t position) const { return order_[position]; }
  auto begin() const { return order_.begin(); }
  auto end() const { return order_.end(); }
  std::size_t position(const VertexRef& vertex) const { return vertex->position; }

 private:
  bool contains(const VertexRef& vertex) const;
  void append(VertexRef vertex);

  PerValue<VertexRef> order_;
};

}  // namespace telemat::detail
