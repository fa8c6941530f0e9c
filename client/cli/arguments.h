// Matches a call's arguments to a function's parameters, as Python does.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/expression.h"
#include "client/cli/values.h"

namespace telemat::cli {

struct Argument {
  Value value{};
  const Syntax* keyword = nullptr;  ///< Null if it is given by position.
};

/// The value of each parameter in one call.
class Call {
 public:
  /// `parameters` reads like "a, axis=None, *, keepdims=False", where a default is None, False, an
  /// integer or a word. Throws ExpressionError if the arguments do not fit them.
  Call(const Client& client, const Syntax& node, std::string_view parameters,
       std::vector<Argument> arguments);

  const Client& client() const { return client_; }
  const Value& operator[](const std::string& parameter) const { return values_.at(parameter); }
  bool has(const std::string& parameter) const { return !(*this)[parameter].is<None>(); }
  Tensor tensor(const std::string& parameter) const {
    return to_tensor(client_, (*this)[parameter]);
  }
  Operand operand(const std::string& parameter) const {
    return to_operand(client_, (*this)[parameter]);
  }
  Tensor indices(const std::string& parameter) const {
    return to_indices(client_, (*this)[parameter]);
  }

 private:
  const Client& client_;
  std::map<std::string, Value> values_;
};

}  // namespace telemat::cli
