// Turns a syntax tree into operations recorded on a client.
#pragma once

#include "client/cli/names.h"
#include "client/cli/operands.h"

namespace telemat::cli {

/// Checks every name before it reads any operand. A failure is thrown as an ExpressionError.
Value evaluate(const SyntaxTree& tree, const Bindings& bindings, const Client& client,
               Operands& operands);

}  // namespace telemat::cli
