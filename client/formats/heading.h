// Tells the titles and the header of a table from its first row of numbers.
#pragma once

#include "client/formats/dialect.h"

namespace telemat::formats {

/// How many records of the sample come before the rows. What is in doubt is either refused, or is
/// left among the rows with a note.
std::size_t count_heading(const Sample& sample, const TextOptions& options,
                          std::vector<std::string>& notes);

}  // namespace telemat::formats
