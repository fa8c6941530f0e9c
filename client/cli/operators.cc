#include "client/cli/operators.h"

#include <algorithm>
#include <map>

#include "client/cli/folding.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

Tensor on_tensors(const std::string& sign, Operand a, Operand b) {
  static const std::map<std::string, Tensor (*)(Operand, Operand)> functions{
      {"+", add},         {"-", subtract}, {"*", multiply},       {"/", divide},
      {"**", power},      {"==", equal},   {"!=", not_equal},     {"<", less},
      {"<=", less_equal}, {">", greater},  {">=", greater_equal}, {"&", logical_and},
      {"|", logical_or}};
  return functions.at(sign)(std::move(a), std::move(b));
}

/// NumPy would work on the bits of integers.
void require_bool(const Syntax& node, const Value& value) {
  if (std::get_if<bool>(value.as<Number>())) return;
  if (value.is<Tensor>() && value.as<Tensor>()->dtype() == DType::kBool) return;
  throw ExpressionError(node.offset,
                        absl::StrCat(quote(node.text), " works only on bools, but an operand is ",
                                     kind_of(value), "; put each comparison in parentheses"));
}

bool is_tuple(const Value& value) {
  return value.is<Sequence>() && value.as<Sequence>()->kind == Sequence::Kind::kTuple;
}

/// Python would join, repeat or refuse a sequence that meets no tensor.
ExpressionError not_arithmetic(const Value& value) {
  const bool convertible =
      value.is<Sequence>() && value.as<Sequence>()->kind != Sequence::Kind::kTopK;
  return {value.offset, absl::StrCat("expected a tensor or a number, but this is ", kind_of(value),
                                     convertible ? "; write array(...) around it" : "")};
}

}  // namespace

Content apply_operator(const Syntax& node, const Value& a) {
  const Number* const number = a.as<Number>();
  if (!number && !a.is<Tensor>()) throw not_arithmetic(a);
  if (node.text == "~") {
    require_bool(node, a);
    if (number) return Number{!std::get<bool>(*number)};
    return logical_not(*a.as<Tensor>());
  }
  if (number) return fold(node, *number);
  return node.text == "-" ? negative(*a.as<Tensor>()) : *a.as<Tensor>();
}

Content apply_operator(const Client& client, const Syntax& node, Value a, Value b) {
  if (node.text == "+" && is_tuple(a) && is_tuple(b)) {
    std::ranges::move(std::get<Sequence>(b.content).items,
                      std::back_inserter(std::get<Sequence>(a.content).items));
    return std::move(a.content);
  }
  const bool bare = !a.is<Tensor>() && !b.is<Tensor>();
  for (Value* const value : {&a, &b}) {
    if (value->is<Number>()) continue;
    if (bare) throw not_arithmetic(*value);
    value->content = to_tensor(client, *value);
  }
  if (node.text == "@") return matmul(to_tensor(client, a), to_tensor(client, b));
  if (node.text == "&" || node.text == "|") {
    require_bool(node, a);
    require_bool(node, b);
    if (bare) return Number{node.text == "&" ? to_flag(a) && to_flag(b) : to_flag(a) || to_flag(b)};
  }
  if (bare) return fold(node, *a.as<Number>(), *b.as<Number>());
  return on_tensors(node.text, to_operand(client, a), to_operand(client, b));
}

}  // namespace telemat::cli
