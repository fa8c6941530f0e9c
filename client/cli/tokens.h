// Splits an expression into Python's tokens.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace telemat::cli {

struct Token {
  enum class Kind : std::uint8_t { kEnd, kInteger, kFloat, kString, kName, kSymbol };

  Kind kind = Kind::kEnd;
  std::size_t offset = 0;
  std::string_view text{};  ///< A string's has no quotes.
  std::int64_t integer = 0;
  double real = 0;
};

/// The tokens view `text`, and the last is kEnd. Throws ExpressionError, also for the tokens of
/// Python that have no meaning here.
std::vector<Token> tokenize(std::string_view text);

/// Whether `word` is a letter or underscore, followed by any of those and digits.
bool is_identifier(std::string_view word);

}  // namespace telemat::cli
