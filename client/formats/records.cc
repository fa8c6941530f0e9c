#include "client/formats/records.h"

#include <algorithm>

#include "client/formats/cells.h"
#include "client/formats/lines.h"
#include "client/formats/numbers.h"
#include "client/formats/words.h"

namespace telemat::formats {

bool Record::is_hollow() const {
  return std::ranges::all_of(cells, [](const Cell& cell) { return cell.text.empty(); });
}

Records::Records(std::string_view text, char delimiter, std::optional<std::string> comment,
                 std::size_t first_line)
    : rest_(text), delimiter_(delimiter), comment_(std::move(comment)), line_(first_line) {
  for (const char each : {delimiter, '\n', '\r', '#', delimiter == ' ' ? '\t' : delimiter}) {
    ends_cell_[static_cast<unsigned char>(each)] = true;
  }
}

bool Records::is_padding(char each) const {
  return each == ' ' || each == '\f' || (each == '\t' && delimiter_ != '\t');
}

void Records::skip_padding() {
  while (!rest_.empty() && is_padding(rest_[0])) rest_.remove_prefix(1);
}

bool Records::at_line_end() const { return rest_.empty() || is_line_end(rest_[0]); }

/// A spreadsheet's errors also start with #, and a row that starts with one is not to be lost.
bool Records::at_comment() const {
  if (comment_) return !comment_->empty() && rest_.starts_with(*comment_);
  if (rest_.starts_with('%') || rest_.starts_with("//")) return true;
  if (!rest_.starts_with('#')) return false;
  const std::array ends{delimiter_, '\n', '\r', '\t'};
  const std::size_t size = rest_.find_first_of({ends.data(), ends.size()});
  if (is_spreadsheet_error(trimmed(rest_.substr(0, size)))) return false;
  // A column that was too narrow.
  return size < 3 || size == std::string_view::npos || delimiter_ == ' ' ||
         rest_[size] != delimiter_ || rest_.find_first_not_of('#') != size;
}

void Records::check_comment() const {
  if (doubted_width_ == 0) return;
  std::string_view rest = rest_;
  Record row;
  Records(take_line(rest), delimiter_, "").next(row);
  while (row.cells.size() > doubted_width_ && row.cells.back().text.empty()) row.cells.pop_back();
  const auto is_number = [](const Cell& cell) { return kind_of(cell.text) == CellKind::kNumber; };
  if (row.cells.size() != doubted_width_ || std::ranges::none_of(row.cells, is_number)) return;
  // Words of a remark are not cells, though spaces divide them too.
  if (delimiter_ == ' ' && !std::all_of(row.cells.begin() + 1, row.cells.end(), is_number)) return;
  refuse("line ", line_, ": ", excerpt(row.text), " is either a comment (--comment '",
         rest_.starts_with("//") ? "//" : rest_.substr(0, 1), "') or a row (--comment none)");
}

bool Records::skip_to_record(Record& record) {
  Skipped blank = blank_lines_;
  for (;; ++line_) {
    const std::size_t before = rest_.size();
    skip_padding();
    record.indent = before - rest_.size();
    if (rest_.empty()) return false;
    if (at_comment()) {
      check_comment();
      comments_.add(line_);
    } else if (at_line_end()) {
      blank.add(line_);
    } else {
      blank_lines_ = blank;
      return true;
    }
    take_line(rest_);
  }
}

/// It stops before a # only if a number comes before that, and a space is beside it.
Cell Records::take_bare() {
  std::size_t size = 0;
  for (bool first_hash = true;; ++size, first_hash = false) {
    while (size < rest_.size() && !ends_cell_[static_cast<unsigned char>(rest_[size])]) ++size;
    if (size == rest_.size() || rest_[size] != '#') break;
    if (first_hash && size > 0 &&
        (is_padding(rest_[size - 1]) || rest_.substr(size).starts_with("# ")) &&
        kind_of(trimmed(rest_.substr(0, size))) == CellKind::kNumber) {
      break;
    }
  }
  const Cell cell{trimmed(rest_.substr(0, size))};
  rest_.remove_prefix(size);
  return cell;
}

bool Records::take_quoted(Cell& cell) {
  std::size_t close = rest_.find('"', 1);
  while (close != std::string_view::npos && rest_.substr(close).starts_with("\"\"")) {
    close = rest_.find('"', close + 2);
  }
  if (close == std::string_view::npos) return false;
  const std::string_view start = rest_;
  rest_.remove_prefix(close + 1);
  const bool spaced = delimiter_ == ' ' && !rest_.empty() && is_padding(rest_[0]);
  skip_padding();
  if (!spaced && !at_line_end() && rest_[0] != delimiter_) {
    rest_ = start;
    return false;
  }
  cell = {trimmed(start.substr(1, close - 1)), true};
  for (std::string_view inside = start.substr(1, close); take_line(inside), !inside.empty();) {
    ++line_;
  }
  return true;
}

bool Records::next(Record& record) {
  if (!skip_to_record(record)) return false;
  const std::string_view start = rest_;
  record.line = line_;
  record.cells.clear();
  record.broken_quote = false;
  while (true) {
    Cell& cell = record.cells.emplace_back();
    if (!rest_.starts_with('"')) {
      cell = take_bare();
    } else if (!take_quoted(cell)) {
      record.broken_quote = true;
      std::string_view copy = rest_;
      cell.text = take_line(copy);
      rest_.remove_prefix(cell.text.size());
    }
    skip_padding();
    if (at_line_end()) break;
    const bool delimited = rest_[0] == delimiter_;
    if (delimited) rest_.remove_prefix(1);
    skip_padding();
    if (!rest_.starts_with('#')) continue;
    const bool remark = rest_.starts_with("# ") || (delimiter_ == ' ' ? at_comment() : !delimited);
    if (remark && kind_of(cell.text) == CellKind::kNumber) {
      comments_.add(line_);
      break;
    }
  }
  record.text = start.substr(0, start.size() - rest_.size());
  take_line(rest_);
  ++line_;
  return true;
}

}  // namespace telemat::formats
