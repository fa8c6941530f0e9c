// Records operations. Each function consumes its operands, so that a temporary does not count as a
// live handle and get kept, and throws Error if the operation cannot work.
#pragma once

#include <array>
#include <concepts>
#include <span>

#include "client/src/graph.h"
#include "telemat/reductions.h"

namespace telemat::detail {

Tensor record_on(std::shared_ptr<Session> session, Operation operation,
                 std::span<Operand> operands);

/// On the session of the operands, of which at least one must be a tensor.
Tensor record_all(Operation operation, std::span<Operand> operands);

template <class... Operands>
Tensor record(Operation operation, Operands... operands) {
  std::array<Operand, sizeof...(Operands)> all{std::move(operands)...};
  return record_all(std::move(operation), all);
}

/// Records both results, as each other's twins.
TopKResult record_topk(TopK operation, Tensor operand);

}  // namespace telemat::detail
