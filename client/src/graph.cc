#include "client/src/graph.h"

#include <algorithm>
#include <ranges>

#include "client/src/raise.h"

namespace telemat::detail {

void RetiredIds::add(const LeasedId& id) {
  // This keeps a job small. The rest are released when their jobs have been answered.
  constexpr std::size_t kMostIds = 4096;
  const std::scoped_lock lock(mutex_);
  if (ids_.size() < kMostIds) ids_.push_back(id);
  any_ = true;
}

std::vector<LeasedId> RetiredIds::take() {
  if (!any_) return {};
  const std::scoped_lock lock(mutex_);
  any_ = false;
  return std::exchange(ids_, {});
}

Vertex::~Vertex() {
  const auto* remote = std::get_if<RemoteRef>(&source);
  if (remote != nullptr && remote->use_count() > 1) retired->add((*remote)->id);
}

Recorded::Recorded(Operation what, std::vector<VertexRef> from)
    : operation(std::move(what)), operands(std::move(from)) {
  for (const VertexRef& operand : operands) ++operand->users;
}

// The stack is explicit here and below, because a chain may be thousands of operations long.
Recorded::~Recorded() {
  for (const VertexRef& operand : operands) --operand->users;
  thread_local std::vector<VertexRef>* outermost = nullptr;
  if (outermost != nullptr) {
    std::ranges::move(operands, std::back_inserter(*outermost));
    return;
  }
  outermost = &operands;
  while (!operands.empty()) {
    const VertexRef last = std::move(operands.back());
    operands.pop_back();
  }
  outermost = nullptr;
}

Subgraph::Subgraph(std::span<const VertexRef> roots) {
  PerValue<std::pair<const VertexRef*, bool>> stack;
  const auto push = [&](std::span<const VertexRef> vertices) {
    for (const VertexRef& vertex : std::views::reverse(vertices))
      stack.emplace_back(&vertex, false);
  };
  push(roots);
  while (!stack.empty()) {
    const auto [vertex, expanded] = stack.back();
    stack.pop_back();
    if (contains(*vertex)) continue;
    const Recorded* recorded = (*vertex)->recorded();
    if (recorded != nullptr && !expanded) {
      stack.emplace_back(vertex, true);
      push(recorded->operands);
      continue;
    }
    append(*vertex);
    VertexRef twin = recorded != nullptr ? recorded->twin.lock() : nullptr;
    if (twin != nullptr && twin->recorded() != nullptr) append(std::move(twin));
  }
}

bool Subgraph::contains(const VertexRef& vertex) const {
  return vertex->position < order_.size() && order_[vertex->position] == vertex;
}

void Subgraph::append(VertexRef vertex) {
  vertex->position = order_.size();
  order_.push_back(std::move(vertex));
}

Tensor Access::wrap(std::shared_ptr<Session> session, VertexRef vertex) {
  Tensor tensor;
  tensor.handle_ = std::make_shared<Handle>(std::move(session), std::move(vertex));
  return tensor;
}

const Handle& Access::handle(const Tensor& tensor) {
  if (tensor.handle_ == nullptr) {
    raise_if_error(error(reason::kBadRequest, "the tensor is empty: it has been moved from, or ",
                         "was never assigned"));
  }
  return *tensor.handle_;
}

const VertexRef& Access::vertex(const Tensor& tensor, const Session& session) {
  const Handle& held = handle(tensor);
  if (held.session.get() != &session) {
    raise_if_error(error(reason::kBadRequest, "the tensor belongs to another Client; pass it ",
                         "over by name, with put and named"));
  }
  return held.vertex;
}

}  // namespace telemat::detail
