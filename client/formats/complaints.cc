#include "client/formats/complaints.h"

#include <algorithm>

#include "client/formats/columns.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

/// The columns being read that have a number, even in brackets, in some of the first rows.
std::vector<std::size_t> columns_with_numbers(const Layout& layout) {
  const Sample sample = take_sample(layout.rows);
  std::vector<std::size_t> columns = layout.columns;
  std::ranges::sort(columns);
  std::erase_if(columns, [&](std::size_t column) {
    return std::ranges::none_of(sample, [&](const SampledRecord& row) {
      return column < row.kinds.size() && (row.kinds[column] == CellKind::kNumber ||
                                           is_bracketed_number(row.cells[column].text));
    });
  });
  return columns;
}

}  // namespace

void refuse_width(const Layout& layout, const Record& row) {
  const auto is_number = [](const Cell& cell) { return kind_of(cell.text) == CellKind::kNumber; };
  if (std::ranges::none_of(row.cells, is_number)) {
    refuse("line ", row.line, ": ", excerpt(row.text), " is not a row of numbers; --missing skip ",
           "leaves such lines out");
  }
  std::string advice;
  Record next;
  Records second = layout.rows;
  if (second.next(next) && second.next(next) && next.line == row.line) {
    advice = sentence("; if line ", layout.first_line, " is a header, give --header ",
                      layout.first_line);
  }
  if (layout.padded && row.cells.size() > layout.width) {
    advice = sentence("; to read the column that starts empty, give --columns ",
                      layout.columns[0] + 1, '-', layout.width + 1, " and --missing");
  }
  refuse("line ", row.line, " has ", counted(row.cells.size(), "cell"), ", and line ",
         layout.first_line, " has ", layout.width, "; they were divided at ",
         delimiter_name(layout.rows.delimiter()), ", which --delimiter changes", advice);
}

void refuse_style(const Layout& layout, const Record& row, std::size_t column) {
  const std::string_view text = row.cells[column].text;
  const std::string start = place_of(row.line, column) + excerpt(text);
  const char mark = layout.style.decimal;
  const char other = mark == '.' ? ',' : '.';
  if (layout.style.grouped) refuse(start, " is not a number with --decimal ", mark);
  if (plain_number(text, {mark, true})) {
    refuse(start, " seems to have its thousands set apart; to read it so, give --decimal ", mark);
  }
  if (!plain_number(text, {other})) {
    refuse(start, " seems to have its thousands set apart; to read it so, give --decimal ", other);
  }
  refuse(start, " has the decimal mark \"", other, "\", and earlier cells have \"", mark,
         "\"; a table must keep to one, which --decimal names");
}

void refuse_cell(const Layout& layout, const Record& row, std::size_t column) {
  const std::string_view text = row.cells[column].text;
  std::string message = place_of(row.line, column) +
                        (text.empty() ? "the cell is empty" : excerpt(text) + " is not a number");
  const std::vector<std::size_t> numeric = columns_with_numbers(layout);
  if (text.find_first_of("[]{}") != std::string_view::npos) {
    message += "; a table has no brackets, so save the array as .npy or CSV";
  } else if (!numeric.empty() && !std::ranges::binary_search(numeric, column)) {
    message += "; --columns " + column_words(numeric) + " reads only the columns with numbers";
  } else if (text.find_first_of(",;\t |") != std::string_view::npos && !row.cells[column].quoted) {
    message += "; cells were divided at " + delimiter_name(layout.rows.delimiter()) +
               ", which --delimiter changes";
  } else if (row.line == layout.first_line) {
    message += sentence("; if the line is a header, give --header ", row.line);
  }
  if (column == 0 && layout.width > 1 && kind_of(text) == CellKind::kText && text[0] != '[') {
    message += "; if the column holds labels, give --columns 2-";
  }
  refuse(message, "; --missing nan, or another number, fills such cells, and --missing skip ",
         "leaves their rows out");
}

}  // namespace telemat::formats
