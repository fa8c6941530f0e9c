// The operations that a program can hold, and the table of their properties.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "telemat/types.h"

namespace telemat {

/// Numbered as in the protocol.
enum class ElementwiseOp : std::uint8_t { kAdd = 1 };

struct ElementwiseInfo {
  ElementwiseOp op;
  const char* name;  ///< Also the name of its body in the CUDA kernels.
  std::size_t operands;
};

const ElementwiseInfo& info_of(ElementwiseOp op);

struct Reduction {
  ReduceOp op = ReduceOp::kSum;
  ReduceOptions options{};
};

struct Transpose {
  Axes axes{};  ///< For each axis of the result, the operand's axis. Empty reverses them.
};

using Operation = std::variant<ElementwiseOp, MatMulOptions, Reduction, Transpose>;

std::string operation_name(const Operation& operation);
std::size_t operand_count(const Operation& operation);
std::vector<std::string> supported_operations();

DType result_dtype(ReduceOp op, DType input);

/// Whether the reduction has no value over an empty axis.
bool needs_elements(ReduceOp op);

/// Builds one visitor from several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace telemat
