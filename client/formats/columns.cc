#include "client/formats/columns.h"

#include <algorithm>

#include "client/formats/keys.h"
#include "client/formats/numbers.h"
#include "client/formats/words.h"

namespace telemat::formats {

std::vector<std::size_t> pick_columns(const std::vector<std::string>& words, std::size_t width,
                                      const std::vector<std::string>& names) {
  std::vector<std::size_t> columns;
  for (const std::string_view word : words) {
    const std::size_t dash = std::min(word.find('-'), word.size());
    const auto first = parse_all<std::size_t>(word.substr(0, dash));
    const auto last = dash == word.size()       ? first
                      : dash + 1 == word.size() ? width
                                                : parse_all<std::size_t>(word.substr(dash + 1));
    if (first && last && *first >= 1 && *first <= *last && *last <= width) {
      for (std::size_t column = *first; column <= *last; ++column) columns.push_back(column - 1);
      continue;
    }
    const auto copies = std::ranges::count(names, word);
    if (copies > 1) refuse("it has ", copies, " columns named ", excerpt(word), "; pick by number");
    if (copies == 0) {
      refuse("--columns asks for ", excerpt(word), ", but its columns are 1 to ", width,
             names.empty() ? ", with no header" : ", named " + listed(names));
    }
    columns.push_back(std::ranges::find(names, word) - names.begin());
  }
  return columns;
}

std::string column_words(const std::vector<std::size_t>& columns) {
  std::string words;
  for (std::size_t i = 0, end = 0; i < columns.size(); i = end) {
    while (end < columns.size() && columns[end] == columns[i] + (end - i)) ++end;
    words += sentence(i > 0 ? "," : "", columns[i] + 1);
    if (end - i > 1) words += sentence('-', columns[end - 1] + 1);
  }
  return words;
}

}  // namespace telemat::formats
