#include "client/cli/tokens.h"

#include "absl/strings/ascii.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string>

#include "client/cli/expression_error.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

/// Longer ones first.
constexpr std::string_view kSymbols[] = {
    "...", "**", "//", "<<", ">>", "&&", "||", "<=", ">=", "==", "!=", "+", "-", "*", "/", "@",
    "%",   "^",  "&",  "|",  "~",  "!",  "<",  ">",  "=",  "(",  ")",  "[", "]", ",", ":", "."};

constexpr std::pair<std::string_view, const char*> kRefusals[] = {
    {"and", "write & with each comparison in parentheses: (a < b) & (b < c)"},
    {"&&", "write & with each comparison in parentheses: (a < b) & (b < c)"},
    {"or", "write | with each comparison in parentheses: (a < b) | (b < c)"},
    {"||", "write | with each comparison in parentheses: (a < b) | (b < c)"},
    {"not", "write ~ with the comparison in parentheses: ~(a < b)"},
    {"!", "write ~ with the comparison in parentheses: ~(a < b)"},
    {"if", "write where(condition, a, b)"},
    {"^", "write ** for a power, or != for the exclusive or of bools"},
    {"//", "telemat has no floor division"},
    {"%", "telemat has no remainder"},
    {"<<", "telemat has no shifts"},
    {">>", "telemat has no shifts"},
};

bool is_word_character(char c) { return absl::ascii_isalnum(c) || c == '_'; }

int base_of(std::string_view number) {
  if (number.size() < 2 || number[0] != '0') return 10;
  const char mark = absl::ascii_tolower(number[1]);
  return mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
}

/// Takes every letter that follows too, so that "2x" is one wrong number.
std::size_t number_length(std::string_view rest) {
  const bool decimal = base_of(rest) == 10;
  std::size_t end = 1;
  for (; end < rest.size(); ++end) {
    const char c = rest[end];
    const bool sign = (c == '+' || c == '-') && absl::ascii_tolower(rest[end - 1]) == 'e';
    if (!is_word_character(c) && c != '.' && !(sign && decimal)) break;
  }
  return end;
}

Token number(std::string_view word, std::size_t offset) {
  const auto malformed = [&] { return ExpressionError(offset, quote(word) + " is not a number"); };
  const int base = base_of(word);
  const auto is_digit = base == 16 ? absl::ascii_isxdigit : absl::ascii_isdigit;
  std::string digits;
  for (std::size_t i = base == 10 ? 0 : 2; i < word.size(); ++i) {
    if (word[i] != '_') {
      digits += word[i];
    } else if (i + 1 == word.size() || !is_digit(word[i + 1]) ||
               (base == 10 && !is_digit(word[i - 1]))) {
      throw malformed();
    }
  }
  const char* const end = digits.data() + digits.size();
  Token token{Token::Kind::kInteger, offset, word};
  if (base == 10 && digits.find_first_of(".eE") != std::string::npos) {
    if (std::from_chars(digits.data(), end, token.real).ptr != end) throw malformed();
    // Unlike from_chars, this gives infinity or zero beyond the range, as Python does.
    token.real = std::strtod(digits.c_str(), nullptr);
    token.kind = Token::Kind::kFloat;
    return token;
  }
  const auto [stop, fault] = std::from_chars(digits.data(), end, token.integer, base);
  if (stop != end || fault == std::errc::invalid_argument) throw malformed();
  if (fault != std::errc{}) throw ExpressionError(offset, quote(word) + " does not fit in int64");
  if (base == 10 && digits[0] == '0' && token.integer != 0) {
    throw ExpressionError(offset, "an integer cannot start with 0");
  }
  return token;
}

ExpressionError stray(std::string_view text, std::size_t offset) {
  const char c = text[offset];
  if (!absl::ascii_isascii(c)) return {offset, "an expression must be ASCII"};
  return {offset, "unexpected character " + quote(text.substr(offset, 1))};
}

Token string(std::string_view text, std::size_t offset) {
  for (std::size_t end = offset + 1; end < text.size(); ++end) {
    if (text[end] == text[offset]) {
      return {Token::Kind::kString, offset, text.substr(offset + 1, end - offset - 1)};
    }
    if (!absl::ascii_isprint(text[end])) throw stray(text, end);
  }
  throw ExpressionError(offset, "this string is never closed");
}

Token token_at(std::string_view text, std::size_t offset) {
  const std::string_view rest = text.substr(offset);
  const std::size_t first_digit = rest[0] == '.' && rest.size() > 1 ? 1 : 0;
  if (absl::ascii_isdigit(rest[first_digit])) {
    return number(rest.substr(0, number_length(rest)), offset);
  }
  if (is_word_character(rest[0])) {
    const auto end = std::ranges::find_if_not(rest, is_word_character);
    return {Token::Kind::kName, offset, {rest.begin(), end}};
  }
  if (rest[0] == '\'' || rest[0] == '"') return string(text, offset);
  for (const std::string_view symbol : kSymbols) {
    if (rest.starts_with(symbol)) return {Token::Kind::kSymbol, offset, symbol};
  }
  throw stray(text, offset);
}

}  // namespace

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  for (std::size_t offset = 0; offset < text.size();) {
    if (absl::ascii_isspace(text[offset])) {
      ++offset;
      continue;
    }
    const Token& token = tokens.emplace_back(token_at(text, offset));
    const bool quoted = token.kind == Token::Kind::kString;
    for (const auto& [word, advice] : kRefusals) {
      if (!quoted && token.text == word) {
        throw ExpressionError(offset, quote(word) + " is not supported; " + advice);
      }
    }
    offset += token.text.size() + (quoted ? 2 : 0);
  }
  tokens.push_back({Token::Kind::kEnd, text.size()});
  return tokens;
}

bool is_identifier(std::string_view word) {
  return !word.empty() && !absl::ascii_isdigit(word[0]) &&
         std::ranges::all_of(word, is_word_character);
}

}  // namespace telemat::cli
