#include "client/formats/cells.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "client/formats/numbers.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

bool is_decimal_digit(char each) { return each >= '0' && each <= '9'; }

bool is_missing_word(std::string_view text) {
  constexpr std::array kWords{"",    "na",  "n/a", "n.a.", "<na>", "null", "none",   "nil",
                              "nat", "\\n", "-",   "--",   ".",    "?",    "missing"};
  return std::ranges::any_of(kWords, [&](const char* word) { return matches(text, word); }) ||
         is_spreadsheet_error(text) ||
         (text.size() > 2 && text.find_first_not_of('#') == std::string_view::npos);
}

/// Digits that a slash, a colon or a hyphen joins, or a day, month and year that points do.
bool is_date_or_time(std::string_view text) {
  if (!is_decimal_digit(text[0])) return false;
  const std::size_t joint = text.find_first_not_of("0123456789");
  if (joint == std::string_view::npos || joint + 1 == text.size()) return false;
  if (text[joint] != '.')
    return std::string_view("-/:").find(text[joint]) != std::string_view::npos;
  const std::string_view day = text.substr(0, text.find(' '));
  return std::ranges::count(day, '.') == 2 && day.size() >= 8 && day.size() <= 10 &&
         (joint == 4 || day.size() - day.rfind('.') == 5 || day.size() == 8);
}

/// Whether it is a number but for signs and marks, or a unit after it.
bool is_near_number(std::string_view text) {
  if (std::ranges::none_of(text, is_decimal_digit) || is_date_or_time(text)) return false;
  const auto is_letter = [](char each) {
    return absl::ascii_isalpha(static_cast<unsigned char>(each));
  };
  const auto* const letter = std::ranges::find_if(text, is_letter);
  const auto* const digit = std::ranges::find_if(text, is_decimal_digit);
  // Longer runs of other scripts' letters are names; a currency sign has up to three bytes.
  if (letter < digit || digit - text.begin() > 5) return false;
  if (letter == text.end()) return true;
  const std::string_view unit(letter, text.end());
  return unit.size() <= 3 && std::ranges::none_of(unit, is_decimal_digit);
}

}  // namespace

bool is_bracketed_number(std::string_view text) {
  constexpr std::string_view kMarks = "[]{}();, ";
  const std::size_t first = text.find_first_not_of(kMarks);
  if (first == std::string_view::npos) return false;
  return plain_number(text.substr(first, text.find_last_not_of(kMarks) + 1 - first), {})
      .has_value();
}

bool is_spreadsheet_error(std::string_view text) {
  if (!text.starts_with('#') || text.size() < 3 || text.size() > 12) return false;
  if (matches(text, "#n/a") || text == "#NV" || text == "#N/D" || text == "#NA") return true;
  const auto is_small = [](char each) {
    return each == ' ' || absl::ascii_islower(static_cast<unsigned char>(each));
  };
  return (text.ends_with('!') || text.ends_with('?')) && std::ranges::none_of(text, is_small);
}

CellKind kind_of(std::string_view text) {
  if (plain_number(text, {'.', true}) || plain_number(text, {',', true})) return CellKind::kNumber;
  if (is_missing_word(text)) return CellKind::kMissing;
  return is_near_number(text) || is_bracketed_number(text) ? CellKind::kNearNumber
                                                           : CellKind::kText;
}

}  // namespace telemat::formats
