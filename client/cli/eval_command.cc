#include "client/cli/eval_command.h"

#include <algorithm>
#include <iostream>

#include "client/cli/evaluate.h"
#include "client/cli/tokens.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

constexpr std::string_view kReserved[] = {"True", "False", "None", "np", "numpy"};

Bindings bind_names(const std::vector<std::string>& words, const SyntaxTree& tree) {
  Bindings bindings;
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    if (!is_identifier(name) || word.size() <= name.size() + 1) {
      throw UsageError(quote(word) + " is not NAME=OPERAND, such as a=a.npy; the expression " +
                       "comes first, as one word in quotes");
    }
    if (std::ranges::count(kReserved, name) != 0) {
      throw UsageError(quote(name) + " cannot name an operand");
    }
    if (bindings.emplace(name, word.substr(name.size() + 1)).second) continue;
    const std::string twice = "the operand " + quote(name) + " is bound twice";
    const auto use = std::ranges::find_if(tree, [&](const Syntax& node) {
      return node.kind == Syntax::Kind::kName && node.text == name;
    });
    if (use == tree.end()) throw UsageError(twice);
    throw ExpressionError(use->offset, twice);
  }
  return bindings;
}

/// The result; or its items, if it is topk's pair or a tuple with a tensor in it.
std::vector<Tensor> tensors_of(const Client& client, const Value& result) try {
  const Sequence* const sequence = result.as<Sequence>();
  if (!sequence || sequence->kind == Sequence::Kind::kList ||
      std::ranges::none_of(sequence->items, &Value::is<Tensor>)) {
    return {to_tensor(client, result)};
  }
  std::vector<Tensor> tensors;
  tensors.reserve(sequence->items.size());
  for (const Value& item : sequence->items) tensors.push_back(to_tensor(client, item));
  return tensors;
} catch (const Error& failure) {
  throw ExpressionError(result.offset, failure.what(), ExpressionError::Cause::kOperands);
}

void deliver(const Client& client, const Operands& operands, const Value& result, bool explain,
             const OutputOptions& options) {
  const std::optional<std::string>& output = options.word;
  if (result.is<DType>() && !explain && !output) {
    std::cout << name_of(*result.as<DType>()) << '\n';
    return;
  }
  const std::vector<Tensor> tensors = tensors_of(client, result);
  if (explain) {
    const bool keeps = output && output->starts_with('@') && tensors.size() == 1;
    std::cout << to_string(keeps ? client.explain_put(output->substr(1), tensors[0], options.put)
                                 : client.explain(tensors));
    return;
  }
  if (tensors.size() == 1) return operands.write(tensors[0], options);
  const bool top = result.as<Sequence>()->kind == Sequence::Kind::kTopK;
  if (output) {
    throw ExpressionError(result.offset, top ? "-o takes one tensor; pick .values or .indices"
                                             : "-o takes one tensor; pick one of these");
  }
  std::vector<std::string> labels(tensors.size());
  for (std::size_t i = 0; i < labels.size(); ++i) {
    labels[i] = top ? (i == 0 ? "values" : "indices") : absl::StrCat("[", i, "]");
  }
  operands.print(tensors, labels);
}

}  // namespace

void run_eval(const Client& client, Operands& operands, const EvalOptions& options,
              const OutputOptions& output) try {
  const SyntaxTree tree = parse_expression(options.expression);
  const Bindings bindings = bind_names(options.bindings, tree);
  deliver(client, operands, evaluate(tree, bindings, client, operands), options.explain, output);
} catch (const ExpressionError& fault) {
  const std::string message = describe(fault, options.expression);
  if (fault.cause() == ExpressionError::Cause::kText) throw UsageError(message);
  throw std::runtime_error(message);
}

}  // namespace telemat::cli
