#include "client/cli/evaluate.h"

#include <utility>

#include "client/cli/file_words.h"
#include "client/cli/functions.h"
#include "client/cli/operators.h"
#include "client/cli/subscripts.h"

namespace telemat::cli {
namespace {

using Kind = Syntax::Kind;

Range range_of(const std::vector<Value>& parts) {
  const auto bound = [](const Value& part) {
    return part.is<None>() ? std::nullopt : std::optional{to_integer(part)};
  };
  const Range range{bound(parts[0]), bound(parts[1]), bound(parts[2]).value_or(1)};
  if (range.step == 0) throw ExpressionError(parts[2].offset, "a slice's step cannot be 0");
  return range;
}

struct Evaluator {
  const SyntaxTree& tree;
  const Bindings& bindings;
  const Client& client;
  Operands& operands;

  /// `parts` are the values of the node's children.
  Content apply(const Syntax& node, std::vector<Value> parts) const {
    switch (node.kind) {
      case Kind::kInteger:
        return Number{node.integer};
      case Kind::kFloat:
        return Number{node.real};
      case Kind::kString:
        return node.text;
      case Kind::kEllipsis:
        return Ellipsis{};
      case Kind::kName:
      case Kind::kConstant:
        return is_operand(node, bindings) ? operands.read(bindings.at(node.text)) : constant(node);
      case Kind::kUnary:
        return apply_operator(node, parts[0]);
      case Kind::kBinary:
        return apply_operator(client, node, std::move(parts[0]), std::move(parts[1]));
      case Kind::kTuple:
        return Sequence{Sequence::Kind::kTuple, std::move(parts)};
      case Kind::kList:
        return Sequence{Sequence::Kind::kList, std::move(parts)};
      case Kind::kSlice:
        return range_of(parts);
      case Kind::kSubscript:
        return subscript(client, parts[0], parts[1]);
      case Kind::kAttribute:
        return attribute(node, parts[0]);
      case Kind::kKeyword:
        return std::move(parts[0].content);
      case Kind::kCall:
      case Kind::kMethod:
        break;
    }
    std::vector<Argument> arguments(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Syntax& child = tree[node.children[i]];
      arguments[i] = {std::move(parts[i]), child.kind == Kind::kKeyword ? &child : nullptr};
    }
    return call_function(client, node, std::move(arguments));
  }
};

}  // namespace

Value evaluate(const SyntaxTree& tree, const Bindings& bindings, const Client& client,
               Operands& operands) {
  check_names(tree, bindings);
  const Evaluator evaluator{tree, bindings, client, operands};
  std::vector<Value> values;
  values.reserve(tree.size());
  for (const Syntax& node : tree) {
    // The server keeps what a live handle names, so each value is given up to its parent.
    std::vector<Value> parts;
    parts.reserve(node.children.size());
    for (const std::size_t child : node.children) parts.push_back(std::exchange(values[child], {}));
    const std::size_t offset = node.kind == Kind::kKeyword ? parts[0].offset : node.offset;
    try {
      values.push_back({evaluator.apply(node, std::move(parts)), offset});
    } catch (const ExpressionError&) {
      throw;
    } catch (const FileError&) {
      throw;  // It has a line and a column of its own.
    } catch (const std::runtime_error& failure) {
      throw ExpressionError(offset, failure.what(), ExpressionError::Cause::kOperands);
    }
  }
  return std::move(values.back());
}

}  // namespace telemat::cli
