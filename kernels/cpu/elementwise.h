// The bodies of the elementwise operations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/operations.h"

namespace telemat::cpu {

/// Dense arrays with the dtypes of an operation's Signature.
struct Arrays {
  DType dtype;  ///< That of the last operand.
  std::array<const std::byte*, 3> operands;
  std::byte* out;
  std::int64_t count;
};

void apply(ElementwiseOp op, const Arrays& arrays);

}  // namespace telemat::cpu
