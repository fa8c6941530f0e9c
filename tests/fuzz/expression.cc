// The text of `telemat eval`, to a tree or to the message that points at its fault.
#include "client/cli/expression.h"

#include <algorithm>

#include "tests/fuzz/require.h"

namespace telemat::fuzz {
namespace {

/// What the evaluator takes for granted.
bool has_its_children(const cli::Syntax& node) {
  using enum cli::Syntax::Kind;
  const std::size_t count = node.children.size();
  switch (node.kind) {
    case kUnary:
    case kAttribute:
    case kKeyword:
      return count == 1;
    case kBinary:
    case kSubscript:
      return count == 2;
    case kSlice:
      return count == 3;
    case kMethod:
      return count >= 1;
    case kTuple:
    case kList:
    case kCall:
      return true;
    default:
      return count == 0;
  }
}

void require_tree(const cli::SyntaxTree& tree, std::string_view text) {
  require(!tree.empty() && tree.size() <= 4 * text.size(), "a tree is in proportion to its text");
  std::vector<int> parents(tree.size());
  for (std::size_t at = 0; at < tree.size(); ++at) {
    require(tree[at].offset <= text.size(), "a node points into the text");
    require(has_its_children(tree[at]), "a node has the children of its kind");
    for (const std::size_t child : tree[at].children) {
      require(child < at, "a node follows its children");
      ++parents[child];
    }
  }
  require(std::ranges::count(parents, 1) == std::ssize(tree) - 1, "all but the root have a parent");
}

void require_message(const cli::ExpressionError& error, std::string_view text) {
  require(error.offset() <= text.size(), "an error points into the text");
  const std::string message = describe(error, text);
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  require(std::ranges::count(message, '\n') == 2 && std::ranges::count_if(message, is_control) == 2,
          "an error is three printable lines: " + message);
}

}  // namespace
}  // namespace telemat::fuzz

/// Exceptions leave ASan's spare stack full, after which each run takes twenty times as long.
extern "C" const char* __asan_default_options() { return "detect_stack_use_after_return=0"; }

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  try {
    telemat::fuzz::require_tree(telemat::cli::parse_expression(text), text);
  } catch (const telemat::cli::ExpressionError& error) {
    telemat::fuzz::require_message(error, text);
  }
  return 0;
}
