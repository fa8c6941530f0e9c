// Tells a table's columns of row labels from those of numbers.
#pragma once

#include <span>

#include "client/formats/dialect.h"

namespace telemat::formats {

/// The start of a table, which must outlive this. It has at least one row.
struct TableTop {
  const Record* header;  ///< The last line above the rows, or null.
  const Record* above;   ///< The line above that, if it has as many cells; or null.
  std::span<const SampledRecord> rows;
  std::size_t width;
  char delimiter;
};

struct Labels {
  std::size_t columns = 0;
  bool guessed = false;  ///< Nothing shows them to be labels, but that they hold no numbers.
};

/// Refuses a first column that may as well be row numbers as data.
Labels find_labels(const TableTop& top);

/// One for each column; or none, unless the header surely names them.
std::vector<std::string> column_names(const TableTop& top);

}  // namespace telemat::formats
