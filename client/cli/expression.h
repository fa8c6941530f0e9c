// The syntax of `telemat eval`: Python's expressions, as far as NumPy formulas use them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/expression_error.h"

namespace telemat::cli {

/// The deepest that brackets, calls, signs and powers may nest. It is also Python's limit.
inline constexpr int kMaxNesting = 200;

struct Syntax {
  enum class Kind : std::uint8_t {
    kInteger,
    kFloat,
    kString,
    kEllipsis,
    kName,       ///< An operand, or else a constant.
    kConstant,   ///< A name after "np.", or the None that stands for a missing part of a slice.
    kUnary,      ///< `text` is the operator.
    kBinary,     ///< Likewise.
    kTuple,      ///< Its items.
    kList,       ///< Likewise.
    kSlice,      ///< Start, stop and step.
    kSubscript,  ///< The subject and one index, which may be a tuple.
    kAttribute,  ///< The subject.
    kCall,       ///< The arguments: those by position, then those by keyword.
    kMethod,     ///< The subject, then the arguments.
    kKeyword,    ///< The value.
  };

  Kind kind = Kind::kInteger;
  std::size_t offset = 0;  ///< Of the token that an error about this node points at.
  std::string text{};      ///< The name, operator or string.
  std::vector<std::size_t> children{};
  std::int64_t integer = 0;
  double real = 0;
};

/// Every node follows its children and has one parent, but for the last, which is the root. So a
/// loop evaluates the tree, however long its branches are.
using SyntaxTree = std::vector<Syntax>;

/// Takes time and memory in proportion to the text, and a bounded stack. Throws ExpressionError.
SyntaxTree parse_expression(std::string_view text);

}  // namespace telemat::cli
