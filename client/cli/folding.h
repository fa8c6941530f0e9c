// Python's arithmetic on bare numbers, with integers held to int64.
#pragma once

#include "client/cli/expression.h"
#include "client/cli/values.h"

namespace telemat::cli {

/// Applies the arithmetic operator or comparison of `node`. Throws ExpressionError where Python
/// raises, or gives a complex number or an integer beyond int64.
Number fold(const Syntax& node, const Number& a, const Number& b);

/// The same for a sign.
Number fold(const Syntax& node, const Number& a);

}  // namespace telemat::cli
