#include "client/cli/names.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <numeric>

#include "client/cli/functions.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

using Kind = Syntax::Kind;
using Names = std::vector<std::string>;

constexpr std::array kAttributes{"T", "mT", "shape", "size", "ndim", "dtype", "values", "indices"};

const std::map<std::string, Content>& constants() {
  static const auto all = [] {
    std::map<std::string, Content> table{{"True", Number{true}},
                                         {"False", Number{false}},
                                         {"None", None{}},
                                         {"newaxis", None{}},
                                         {"inf", Number{std::numeric_limits<double>::infinity()}},
                                         {"nan", Number{std::numeric_limits<double>::quiet_NaN()}},
                                         {"pi", Number{std::numbers::pi}},
                                         {"e", Number{std::numbers::e}}};
    for (const std::string& name : dtype_names()) table.emplace(name, *dtype_named(name));
    return table;
  }();
  return all;
}

template <class Table>
void append_names(Names& names, const Table& table) {
  for (const auto& entry : table) names.push_back(entry.first);
}

bool is_attribute(const std::string& name) { return std::ranges::count(kAttributes, name) != 0; }

bool is_method(const std::string& name) {
  const auto found = functions().find(name);
  return found != functions().end() && found->second.method != Function::Method::kNo;
}

std::string unknown_value(const Syntax& node, const Bindings& bindings) {
  const std::string name = quote(node.text);
  if (functions().contains(node.text)) return name + " is a function, and needs its arguments";
  Names known;
  if (node.kind == Kind::kName) append_names(known, bindings);
  append_names(known, constants());
  const std::string hint = suggestion(node.text, known);
  if (node.kind == Kind::kConstant) return "there is no constant " + name + hint;
  if (parse_precision(node.text)) return name + " is not bound; a precision is written in quotes";
  return name + " is not bound" +
         (hint.empty() ? "; add NAME=FILE or NAME=@tensor after the expression" : hint);
}

std::string unknown_function(const Syntax& node) {
  Names known;
  append_names(known, functions());
  return "there is no function " + quote(node.text) + suggestion(node.text, known);
}

std::string unknown_member(const Syntax& node) {
  const std::string name = quote(node.text);
  if (is_attribute(node.text)) return name + " is an attribute, and takes no parentheses";
  if (is_method(node.text)) return name + " is a method, and needs parentheses";
  if (functions().contains(node.text)) return name + " is a function, and not a method";
  Names known;
  append_names(known, functions());
  std::erase_if(known, [](const std::string& each) { return !is_method(each); });
  known.insert(known.end(), kAttributes.begin(), kAttributes.end());
  return absl::StrCat("there is no ", node.kind == Kind::kMethod ? "method " : "attribute ", name,
                      suggestion(node.text, known));
}

bool is_known(const Syntax& node, const Bindings& bindings) {
  if (node.kind == Kind::kCall) return functions().contains(node.text);
  if (node.kind == Kind::kMethod) return is_method(node.text);
  if (node.kind == Kind::kAttribute) return is_attribute(node.text);
  if (node.kind != Kind::kName && node.kind != Kind::kConstant) return true;
  return is_operand(node, bindings) || constants().contains(node.text);
}

Tensor matrix_transpose(const Syntax& node, const Tensor& tensor) {
  Axes axes(tensor.shape().size());
  if (axes.size() < 2) {
    throw ExpressionError(node.offset,
                          ".mT needs two axes or more, not " + to_string(tensor.type()),
                          ExpressionError::Cause::kOperands);
  }
  std::iota(axes.begin(), axes.end(), 0);
  std::reverse(axes.end() - 2, axes.end());
  return transpose(tensor, axes);
}

}  // namespace

void check_names(const SyntaxTree& tree, const Bindings& bindings) {
  const Syntax* first = nullptr;
  for (const Syntax& node : tree) {
    if (!is_known(node, bindings) && (!first || node.offset < first->offset)) first = &node;
  }
  if (!first) return;
  const bool member = first->kind == Kind::kMethod || first->kind == Kind::kAttribute;
  throw ExpressionError(first->offset, first->kind == Kind::kCall ? unknown_function(*first)
                                       : member ? unknown_member(*first)
                                                : unknown_value(*first, bindings));
}

bool is_operand(const Syntax& node, const Bindings& bindings) {
  return node.kind == Kind::kName && bindings.contains(node.text);
}

Content constant(const Syntax& node) { return constants().at(node.text); }

Content attribute(const Syntax& node, const Value& subject) {
  const std::string& name = node.text;
  const Sequence* const pair = subject.as<Sequence>();
  const bool of_topk = name == "values" || name == "indices";
  if (of_topk ? !pair || pair->kind != Sequence::Kind::kTopK : !subject.is<Tensor>()) {
    throw ExpressionError(node.offset, kind_of(subject) + " has no attribute " + quote(name));
  }
  if (of_topk) return pair->items[name == "values" ? 0 : 1].content;
  const Tensor& tensor = *subject.as<Tensor>();
  if (name == "T") return transpose(tensor);
  if (name == "mT") return matrix_transpose(node, tensor);
  if (name == "dtype") return tensor.dtype();
  if (name == "size") return Number{tensor.type().elements()};
  if (name == "ndim") return Number{std::int64_t{std::ssize(tensor.shape())}};
  Sequence shape;
  shape.items.reserve(tensor.shape().size());
  for (const std::int64_t length : tensor.shape())
    shape.items.push_back({Number{length}, node.offset});
  return shape;
}

}  // namespace telemat::cli
