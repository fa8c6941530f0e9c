// Finds where a table's numbers are: below its titles, and beside its labels.
#pragma once

#include "client/formats/dialect.h"

namespace telemat::formats {

struct Layout {
  Records rows;           ///< At the first row of numbers.
  std::size_t width = 0;  ///< The cells in a row, apart from empty ones at its end.
  std::size_t first_line = 0;
  std::vector<std::size_t> columns{};  ///< Those to be read, from 0.
  /// How many columns at the start were taken for labels only because they held no numbers.
  std::size_t guessed_labels = 0;
  bool padded = false;  ///< Rows end in empty cells that belong to no column.
  NumberStyle style{};
  std::vector<std::string> notes{};  ///< For the user, if the table proves to be readable.
};

/// Refuses a text whose layout has two readings, with the flag that picks one.
Layout find_layout(const Bytes& text, const TextOptions& options);

/// Such as "line 3, column 2: ", for a column that is counted from 0.
std::string place_of(std::size_t line, std::size_t column);

}  // namespace telemat::formats
