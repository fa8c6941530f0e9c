#pragma once

#include <ostream>

#include "telemat/array.h"

namespace telemat::cli {

/// One row a line, with a blank line between the matrices of a stack. Each number has the fewest
/// digits that read back to it.
void print(const Array& array, std::ostream& out);

}  // namespace telemat::cli
