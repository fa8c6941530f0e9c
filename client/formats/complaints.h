// Says what is wrong with a row or a cell of a table, and which flag settles it.
#pragma once

#include "client/formats/layout.h"

namespace telemat::formats {

[[noreturn]] void refuse_width(const Layout& layout, const Record& row);

/// For a cell that is a number in another style than the table's.
[[noreturn]] void refuse_style(const Layout& layout, const Record& row, std::size_t column);

/// For a cell that is no number.
[[noreturn]] void refuse_cell(const Layout& layout, const Record& row, std::size_t column);

}  // namespace telemat::formats
