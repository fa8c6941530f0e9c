#include "client/formats/labels.h"

#include <algorithm>

#include "client/formats/words.h"

namespace telemat::formats {
namespace {

/// R and pandas may name no column of labels, so that the header is one cell short.
bool has_short_header(const TableTop& top) {
  if (top.header == nullptr) return false;
  const std::vector<Cell>& cells = top.header->cells;
  return cells.size() + 1 == top.width && !cells[0].text.empty();
}

/// Whether the first column counts the rows, from 0 or 1.
bool counts_rows(const TableTop& top) {
  const auto first = parse_all<std::size_t>(top.rows[0].cells[0].text);
  if (!first || *first > 1 || top.rows.size() < 2) return false;
  for (std::size_t i = 0; i < top.rows.size(); ++i) {
    if (parse_all<std::size_t>(top.rows[i].cells[0].text) != *first + i) return false;
  }
  return true;
}

/// Whether a header that spaces divide has a blank above the first column.
bool has_blank_corner(const TableTop& top) {
  const Record& row = top.rows[0];
  return top.delimiter == ' ' && top.header->indent >= row.indent + row.cells[0].text.size();
}

bool is_name(const Cell& cell) { return !cell.text.empty() && cell.text != "Unnamed: 0"; }

/// The empty cells at the start of a header that has no others.
std::size_t corner_of(const Record& header, std::size_t width) {
  const auto names = std::span(header.cells).first(width);
  const auto first = std::ranges::find_if(names, is_name);
  return first != names.end() && std::all_of(first, names.end(), is_name) ? first - names.begin()
                                                                          : 0;
}

std::size_t unnamed_columns(const TableTop& top) {
  if (const std::size_t upper = top.above != nullptr ? corner_of(*top.above, top.width) : 0) {
    return upper;
  }
  const std::size_t corner = corner_of(*top.header, top.width);
  const auto starts_with_fraction = [](const SampledRecord& row) {
    return row.kinds[0] == CellKind::kNumber && !parse_all<std::int64_t>(row.cells[0].text);
  };
  // A line of units, or a title off to the right, has such a corner too.
  const bool named_above = top.above != nullptr && is_name(top.above->cells[0]) &&
                           is_name(top.above->cells[top.width - 1]);
  if (corner == 0 || (corner == 1 && !named_above)) return corner;
  if (std::ranges::any_of(top.rows, starts_with_fraction)) return 0;
  if (!named_above || top.rows[0].kinds[0] != CellKind::kNumber) return corner;
  refuse("line ", top.above->line, " names column 1 and line ", top.header->line,
         " does not, so it is ", "either row labels (--columns ", corner + 1,
         "-) or data (--columns 1-)");
}

/// The columns that the header, or R's quotes, show to be labels whatever they hold.
std::size_t shown_labels(const TableTop& top) {
  if (top.width < 2) return 0;
  if (top.header != nullptr && top.header->cells.size() >= top.width) {
    // pandas prints a name with spaces in it as it is.
    const bool indexed = top.rows[0].cells[0].text == "0" && counts_rows(top);
    return indexed && has_blank_corner(top) ? 1 : unnamed_columns(top);
  }
  const auto all = [&](auto test) { return std::ranges::all_of(top.rows, test); };
  const auto is_quoted_alone = [](const SampledRecord& row) {
    return row.cells[0].quoted && parse_all<std::uint64_t>(row.cells[0].text) &&
           std::ranges::count(row.cells, true, &Cell::quoted) == 1;
  };
  if (all(is_quoted_alone) && (top.rows.size() > 1 || has_short_header(top))) return 1;
  if (!has_short_header(top)) return 0;
  const auto is_no_number = [](const SampledRecord& row) {
    return row.kinds[0] != CellKind::kNumber;
  };
  return all(is_no_number) || (counts_rows(top) && has_blank_corner(top)) ? 1 : 0;
}

bool may_be_row_numbers(const TableTop& top) {
  const auto is_whole = [](const Record& row) {
    return parse_all<std::uint64_t>(row.cells[0].text).has_value();
  };
  if (!has_short_header(top) || !std::ranges::all_of(top.rows, is_whole)) return false;
  // A title has any number of words, but is seldom divided as a table is.
  return counts_rows(top) || has_blank_corner(top) || (top.delimiter != ' ' && top.width > 2);
}

bool looks_like_labels(const TableTop& top, std::size_t column) {
  const auto count = [&](CellKind kind) {
    return std::ranges::count_if(top.rows, [&](const SampledRecord& row) {
      return column < row.kinds.size() && row.kinds[column] == kind;
    });
  };
  if (count(CellKind::kNumber) > 0) return false;
  if (count(CellKind::kText) > 0) return count(CellKind::kText) > count(CellKind::kNearNumber);
  // A margin, unless it has a name.
  const auto is_empty = [column](const Record& row) {
    return column >= row.cells.size() || row.cells[column].text.empty();
  };
  return top.rows.size() > 1 && std::ranges::all_of(top.rows, is_empty) &&
         (top.header == nullptr || is_empty(*top.header));
}

}  // namespace

Labels find_labels(const TableTop& top) {
  const std::size_t shown = shown_labels(top);
  if (shown == 0 && may_be_row_numbers(top)) {
    refuse("line ", top.header->line, " has ", counted(top.width - 1, "name"), " for ", top.width,
           " columns, so column 1 is either row numbers (--columns 2-) or data (--columns 1-)");
  }
  Labels labels{shown, shown == 0};
  while (labels.columns + 1 < top.width && looks_like_labels(top, labels.columns)) ++labels.columns;
  return labels;
}

std::vector<std::string> column_names(const TableTop& top) {
  std::vector<std::string> names;
  if (top.header == nullptr) return names;
  if (has_short_header(top) && (shown_labels(top) > 0 || counts_rows(top))) names.emplace_back();
  // Names come before units.
  const auto named = [](const Record* line) { return std::ranges::count_if(line->cells, is_name); };
  const bool upper =
      top.above != nullptr && top.delimiter != ' ' && named(top.above) >= named(top.header);
  for (const Cell& cell : (upper ? top.above : top.header)->cells) names.emplace_back(cell.text);
  while (names.size() > top.width && names.back().empty()) names.pop_back();
  if (names.size() != top.width) names.clear();
  return names;
}

}  // namespace telemat::formats
