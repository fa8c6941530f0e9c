// Faults in an expression of `telemat eval`, and how they are shown.
#pragma once

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace telemat::cli {

/// The command was written wrongly, whatever its operands hold. It exits with 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault at a byte of the expression. The offset may be the expression's length.
class ExpressionError : public std::runtime_error {
 public:
  enum class Cause : bool { kText, kOperands };

  ExpressionError(std::size_t offset, const std::string& message, Cause cause = Cause::kText)
      : std::runtime_error(message), offset_(offset), cause_(cause) {}

  std::size_t offset() const { return offset_; }
  Cause cause() const { return cause_; }

 private:
  std::size_t offset_;
  Cause cause_;
};

/// Three lines: the column and the message, the nearby text, and a caret under the place.
std::string describe(const ExpressionError& error, std::string_view text);

/// "; did you mean 'sum'?" if a candidate is within a slip or two of `word`, and otherwise "".
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace telemat::cli
