#include "client/src/graph.h"

#include <algorithm>
#include <unordered_set>

#include "client/src/raise.h"

namespace telemat::detail {

// The stack is explicit here and below, because a chain may be thousands of operations long.
Vertex::~Vertex() {
  auto* recorded = std::get_if<Recorded>(&source);
  if (recorded == nullptr) return;
  thread_local std::vector<VertexRef>* outermost = nullptr;
  if (outermost != nullptr) {
    std::ranges::move(recorded->operands, std::back_inserter(*outermost));
    return;
  }
  std::vector<VertexRef> doomed = std::move(recorded->operands);
  outermost = &doomed;
  while (!doomed.empty()) {
    const VertexRef last = std::move(doomed.back());
    doomed.pop_back();
  }
  outermost = nullptr;
}

std::vector<VertexRef> dependencies(const std::vector<VertexRef>& roots) {
  std::vector<VertexRef> order;
  std::unordered_set<const Vertex*> seen;
  std::vector<std::pair<const VertexRef*, bool>> stack;
  for (auto root = roots.rbegin(); root != roots.rend(); ++root) stack.emplace_back(&*root, false);
  while (!stack.empty()) {
    const auto [vertex, expanded] = stack.back();
    stack.pop_back();
    if (expanded) {
      order.push_back(*vertex);
    } else if (seen.insert(vertex->get()).second) {
      stack.emplace_back(vertex, true);
      if (const auto* recorded = std::get_if<Recorded>(&(*vertex)->source)) {
        for (auto operand = recorded->operands.rbegin(); operand != recorded->operands.rend();
             ++operand) {
          stack.emplace_back(&*operand, false);
        }
      }
    }
  }
  return order;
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
