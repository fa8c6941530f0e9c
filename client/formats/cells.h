// What a cell of a table looks like, before the table's decimal mark is known.
#pragma once

#include <cstdint>
#include <string_view>

namespace telemat::formats {

enum class CellKind : std::uint8_t {
  kNumber,      ///< By either decimal mark, with or without thousands set apart.
  kMissing,     ///< Empty, or a word such as NA.
  kNearNumber,  ///< Such as "$5", "12%" or "1.2.3", which must not pass for a name.
  kText,        ///< Dates and times too.
};

CellKind kind_of(std::string_view text);

/// Such as "[1.5" or "3;", from an array that a program has printed.
bool is_bracketed_number(std::string_view text);

/// Such as #N/A or #DIV/0!.
bool is_spreadsheet_error(std::string_view text);

}  // namespace telemat::formats
