// The names in an expression: constants, attributes, and the check that each one is known.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "client/cli/expression.h"
#include "client/cli/values.h"

namespace telemat::cli {

/// The word that each name of an operand stands for: a file, "-" or "@name".
using Bindings = std::map<std::string, std::string, std::less<>>;

/// Throws ExpressionError at the first name of an operand, constant, function, method or attribute
/// that does not exist. The functions below take only nodes that have passed.
void check_names(const SyntaxTree& tree, const Bindings& bindings);

/// An operand hides a constant of its name, unless that is written after "np.".
bool is_operand(const Syntax& node, const Bindings& bindings);

Content constant(const Syntax& node);
Content attribute(const Syntax& node, const Value& subject);

}  // namespace telemat::cli
