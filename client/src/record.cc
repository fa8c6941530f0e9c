#include "client/src/record.h"

#include "client/src/raise.h"
#include "client/src/session.h"

namespace telemat::detail {
namespace {

VertexRef consume(Operand& operand, const Session& session) {
  std::variant<Tensor, Number>& value = Access::value(operand);
  if (const auto* number = std::get_if<Number>(&value)) {
    return std::make_shared<Vertex>(ValueType::of(*number), *number);
  }
  return Access::vertex(std::exchange(std::get<Tensor>(value), {}), session);
}

VertexRef checked_vertex(Operation operation, std::vector<VertexRef> operands) {
  absl::InlinedVector<ValueType, 3> types;
  types.reserve(operands.size());
  for (const VertexRef& operand : operands) types.push_back(operand->type);
  ValueType type{value_or_raise(infer(operation, {types.data(), types.size()}))};
  return std::make_shared<Vertex>(std::move(type),
                                  Recorded(std::move(operation), std::move(operands)));
}

void send_if_due(const Tensor& recorded) {
  const Handle& handle = Access::handle(recorded);
  raise_if_error(handle.session->send_if_due(handle.vertex));
}

}  // namespace

Tensor record_on(std::shared_ptr<Session> session, Operation operation,
                 std::span<Operand> operands) {
  std::vector<VertexRef> vertices;
  vertices.reserve(operands.size());
  for (Operand& operand : operands) vertices.push_back(consume(operand, *session));
  Tensor result =
      Access::wrap(std::move(session), checked_vertex(std::move(operation), std::move(vertices)));
  send_if_due(result);
  return result;
}

Tensor record_all(Operation operation, std::span<Operand> operands) {
  std::shared_ptr<Session> session;
  for (Operand& operand : operands) {
    const auto* tensor = std::get_if<Tensor>(&Access::value(operand));
    if (tensor != nullptr && session == nullptr) session = Access::handle(*tensor).session;
  }
  if (session == nullptr) {
    raise_if_error(error(reason::kBadRequest, operation_name(operation),
                         ": at least one operand must be a tensor"));
  }
  return record_on(std::move(session), std::move(operation), operands);
}

TopKResult record_topk(TopK operation, Tensor operand) {
  const std::shared_ptr<Session> session = Access::handle(operand).session;
  const VertexRef from = Access::vertex(std::exchange(operand, {}), *session);
  operation.indices = false;
  const VertexRef values = checked_vertex(operation, {from});
  operation.indices = true;
  const VertexRef indices = checked_vertex(operation, {from});
  std::get<Recorded>(values->source).twin = indices;
  std::get<Recorded>(indices->source).twin = values;
  TopKResult result{Access::wrap(session, values), Access::wrap(session, indices)};
  send_if_due(result.values);
  send_if_due(result.indices);
  return result;
}

}  // namespace telemat::detail
