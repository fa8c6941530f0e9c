// Python's operators, on tensors and bare numbers.
#pragma once

#include "client/cli/expression.h"
#include "client/cli/values.h"

namespace telemat::cli {

Content apply_operator(const Syntax& node, const Value& a);
Content apply_operator(const Client& client, const Syntax& node, Value a, Value b);

}  // namespace telemat::cli
