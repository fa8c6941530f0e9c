#include "client/cli/arguments.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

struct Parameters {
  std::vector<std::string> names;
  std::vector<std::string> defaults;  ///< Empty for one that is required.
  std::size_t positional = 0;
};

Parameters parse_parameters(std::string_view text) {
  Parameters parameters;
  bool keyword_only = false;
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), ", ");
  for (const std::string& part : parts) {
    if (part == "*") {
      keyword_only = true;
      continue;
    }
    auto [name, fallback] = std::pair<std::string, std::string>(absl::StrSplit(part, '='));
    parameters.names.push_back(std::move(name));
    parameters.defaults.push_back(std::move(fallback));
    if (!keyword_only) ++parameters.positional;
  }
  return parameters;
}

Content default_of(const std::string& text) {
  if (text == "None") return None{};
  if (text == "False") return Number{false};
  if (std::int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Number{integer};
  return text;
}

}  // namespace

Call::Call(const Client& client, const Syntax& node, std::string_view parameters,
           std::vector<Argument> arguments)
    : client_(client) {
  const auto wrong = [&](std::size_t offset, const std::string& what,
                         const std::string& hint = "") {
    const std::string usage = absl::StrCat(node.text, "(", std::string(parameters), ") ");
    return ExpressionError(offset, usage + what + hint);
  };
  const auto [names, defaults, positional] = parse_parameters(parameters);
  for (Argument& argument : arguments) {
    const Syntax* const keyword = argument.keyword;
    const std::size_t offset = keyword ? keyword->offset : argument.value.offset;
    if (!keyword && values_.size() >= positional) {
      throw wrong(offset, absl::StrCat("takes at most ", positional, " by position"));
    }
    const std::string& name = keyword ? keyword->text : names[values_.size()];
    if (std::ranges::find(names, name) == names.end()) {
      throw wrong(offset, "has no parameter " + quote(name), suggestion(name, names));
    }
    if (!values_.emplace(name, std::move(argument.value)).second) {
      throw wrong(offset, "is given " + quote(name) + " twice");
    }
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (values_.contains(names[i])) continue;
    if (defaults[i].empty()) throw wrong(node.offset, "needs " + quote(names[i]));
    values_.emplace(names[i], Value{default_of(defaults[i]), node.offset});
  }
}

}  // namespace telemat::cli
