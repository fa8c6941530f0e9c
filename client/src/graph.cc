#include "client/src/graph.h"

#include <algorithm>
#include <ranges>

#include "client/src/raise.h"

namespace telemat::detail {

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
  constexpr std::size_t kUsualSize = 8;
  std::vector<std::pair<const VertexRef*, bool>> stack;
  stack.reserve(roots.size() + kUsualSize);
  order_.reserve(kUsualSize);
  const auto push = [&](std::span<const VertexRef> vertices) {
    for (const VertexRef& vertex : std::views::reverse(vertices))
      stack.emplace_back(&vertex, false);
  };
  push(roots);
  while (!stack.empty()) {
    const auto [vertex, expanded] = stack.back();
    stack.pop_back();
    if (positions_.contains(vertex->get())) continue;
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

void Subgraph::append(VertexRef vertex) {
  positions_.emplace(vertex.get(), order_.size());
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
