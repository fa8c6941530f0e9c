// Matrix Market files, read as SciPy reads them but always dense.
#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

bool is_matrix_market(std::string_view text);

Contents read_matrix_market(const Bytes& text, const ReadOptions& options);

/// As a general array. A vector becomes a column; there may be no more than two axes.
void write_matrix_market(const ArrayView& array, const Sink& out);

}  // namespace telemat::formats
