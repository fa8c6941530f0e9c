// The functions that an expression can call, with NumPy's names and parameters.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "client/cli/arguments.h"

namespace telemat::cli {

struct Function {
  enum class Method : std::uint8_t {
    kNo,
    kYes,     ///< `x.f(...)` is `f(x, ...)`.
    kSpread,  ///< And `x.f(2, 3)` is `f(x, (2, 3))`.
  };

  std::string parameters;  ///< As Call takes them.
  std::function<Content(const Call&)> body;
  Method method = Method::kNo;
};

using Functions = std::map<std::string, Function, std::less<>>;

const Functions& functions();

/// Evaluates a call or a method whose name is among `functions`. A method's subject is the first
/// argument.
Content call_function(const Client& client, const Syntax& node, std::vector<Argument> arguments);

}  // namespace telemat::cli
