// Finds a table's delimiter and decimal mark, and refuses a table that has two readings.
#pragma once

#include "client/formats/cells.h"
#include "client/formats/contents.h"
#include "client/formats/numbers.h"
#include "client/formats/records.h"

namespace telemat::formats {

struct SampledRecord : Record {
  std::vector<CellKind> kinds;

  std::size_t count(CellKind kind) const;
  /// The cells before the first that is a number or near one.
  std::size_t leading_names() const;
  /// Its cells up to the last that is not empty.
  std::size_t filled_width() const;
};

using Sample = std::vector<SampledRecord>;

/// The first records: enough to tell the table's layout from.
Sample take_sample(Records records);

/// `text` starts below the lines that the user has called a header.
char find_delimiter(std::string_view text, const TextOptions& options);

/// Such as "commas".
std::string delimiter_name(char delimiter);

/// `records` is at the first row of numbers, and `columns` are those that are to be read.
char find_decimal_mark(const Bytes& file, Records records, const std::vector<std::size_t>& columns);

}  // namespace telemat::formats
