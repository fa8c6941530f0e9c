// Tables of numbers as text: CSV and its kin.
#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

/// Gives a matrix, of `options.dtype` or else the first of bool, int64 and float64 that fits the
/// way its cells are written.
Contents read_delimited(const Bytes& text, const ReadOptions& options);

/// A row on each line. A vector becomes a column; there may be no more than two axes.
void write_delimited(const ArrayView& array, char delimiter, char decimal, const Sink& out);

}  // namespace telemat::formats
