#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace telemat::formats {

/// The columns, from 0, that --columns picks. A word is a number from 1, a range such as "2-5" or
/// "2-", or else one of `names`, which has one for each column or is empty.
std::vector<std::size_t> pick_columns(const std::vector<std::string>& words, std::size_t width,
                                      const std::vector<std::string>& names);

/// The shortest such words, joined by commas, for columns in ascending order.
std::string column_words(const std::vector<std::size_t>& columns);

}  // namespace telemat::formats
