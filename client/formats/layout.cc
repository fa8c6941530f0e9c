#include "client/formats/layout.h"

#include <algorithm>

#include "client/formats/columns.h"
#include "client/formats/heading.h"
#include "client/formats/labels.h"
#include "client/formats/lines.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kMostHeadingNotes = 3;
constexpr const char* kOrThousands =
    " or one number with its thousands set apart (--delimiter tab --decimal .)";

using Rows = std::span<const SampledRecord>;

/// Excel's way to name the delimiter.
std::optional<char> declared_delimiter(std::string_view line) {
  if (line.size() > 2 && line.starts_with('"') && line.ends_with('"')) {
    line = line.substr(1, line.size() - 2);
  }
  if (line.size() != 5 || !matches(line.substr(0, 4), "sep=")) return std::nullopt;
  if (line[4] == '"' || line[4] == '#') return std::nullopt;
  return line[4];
}

class LayoutFinder {
 public:
  LayoutFinder(const Bytes& text, const TextOptions& options)
      : text_(text), options_(options), layout_{{text.text(), ','}} {
    open(text.text());
  }

  Layout find() && {
    const Sample sample = take_sample(layout_.rows);
    const auto has_number = [](const SampledRecord& record) {
      return record.count(CellKind::kNumber) > 0;
    };
    if (sample.empty()) {
      refuse("it has no numbers", options_.header_lines > 0U ? " below its header" : "");
    }
    const bool guesses = !options_.header_lines && std::ranges::any_of(sample, has_number);
    const std::size_t heading = guesses ? count_heading(sample, options_, layout_.notes) : 0;
    skip_heading(Rows(sample).first(heading));
    Sample kept(sample.begin() + static_cast<std::ptrdiff_t>(heading), sample.end());
    std::erase_if(kept, std::mem_fn(&Record::is_hollow));
    const Rows rows = kept.empty() ? Rows(sample).subspan(heading) : Rows(kept);
    const auto is_all_missing = [](const SampledRecord& row) {
      return row.count(CellKind::kMissing) == row.cells.size();
    };
    const bool fillable = options_.missing && std::ranges::any_of(rows, is_all_missing);
    if (rows.empty() || (!fillable && std::ranges::none_of(rows, has_number))) {
      refuse("it has no numbers up to line ", sample.back().line, ", which is ",
             excerpt(sample.back().text),
             "; --delimiter says what divides its cells, and --header ", "where they start");
    }
    find_width(rows);
    check_lone_comma(rows);
    check_thousands(rows);
    pick(rows);
    const bool labelled = rows[0].kinds[0] == CellKind::kText;
    if (labelled && !options_.comment) layout_.rows.doubt_comments_of(layout_.width);
    layout_.style = options_.decimal
                        ? NumberStyle{*options_.decimal, true}
                        : NumberStyle{find_decimal_mark(text_, layout_.rows, layout_.columns)};
    return std::move(layout_);
  }

 private:
  template <class... Parts>
  void note(const Parts&... parts) {
    layout_.notes.push_back(sentence(parts...));
  }

  void take_header(const Record& line) {
    above_ = header_ && header_->cells.size() == line.cells.size() ? header_ : std::nullopt;
    header_ = line;
  }

  void open(std::string_view text) {
    std::string_view rest = text;
    std::optional<char> delimiter = declared_delimiter(take_line(rest));
    const std::size_t own_lines = delimiter ? 1 : 0;
    const std::size_t lines = std::max(own_lines, options_.header_lines.value_or(0));
    rest = text;
    for (std::size_t i = 0; i < lines && !rest.empty(); ++i) take_line(rest);
    if (options_.delimiter) delimiter = options_.delimiter;
    delimiter_given_ = delimiter.has_value();
    if (!delimiter) delimiter = find_delimiter(rest, options_);
    layout_.rows = {rest, *delimiter, options_.comment, lines + 1};
    if (lines == own_lines) return;
    note("skipped ", counted(lines, "line"), " of header");
    Records above(text.substr(0, text.size() - rest.size()), *delimiter);
    for (Record record; above.next(record);) {
      if (!record.is_hollow()) take_header(record);
    }
  }

  void skip_heading(Rows heading) {
    std::size_t noted = 0;
    Record passed;
    for (const SampledRecord& record : heading) {
      layout_.rows.next(passed);
      if (!record.is_hollow()) take_header(passed);
      if (++noted <= kMostHeadingNotes || &record == &heading.back()) {
        note("skipped line ", record.line, ", ", excerpt(record.text),
             record.is_hollow() ? ", which has only empty cells" : ", as a title or header");
      } else if (noted == kMostHeadingNotes + 1) {
        note("skipped ", counted(heading.size() - noted, "more line"), " with no row of numbers");
      }
    }
  }

  void find_width(Rows rows) {
    layout_.first_line = rows[0].line;
    layout_.width = rows[0].cells.size();
    std::size_t filled = 1;
    for (const SampledRecord& row : rows) filled = std::max(filled, row.filled_width());
    for (std::size_t i = filled; header_ && i < header_->cells.size(); ++i) {
      if (!header_->cells[i].text.empty()) filled = i + 1;
    }
    if (filled >= layout_.width) return;
    // The user may want a column that starts with a long gap.
    for (const std::string& word : options_.columns) {
      const auto last = parse_all<std::size_t>(std::string_view(word).substr(word.find('-') + 1));
      if (last > filled && last <= layout_.width) return;
    }
    note("skipped ", counted(layout_.width - filled, "empty cell"), " at the end of each row");
    layout_.width = filled;
    layout_.padded = true;
  }

  /// "1,5" on every line is two columns, or one with decimal commas or with thousands set apart.
  void check_lone_comma(Rows rows) {
    if (layout_.rows.delimiter() != ',' || delimiter_given_) return;
    const SampledRecord* odd = nullptr;
    for (const SampledRecord& row : rows) {
      const auto is_digits = [](const Cell& cell) {
        return !cell.quoted && cell.text.find('.') == std::string_view::npos;
      };
      if (row.cells.size() > 2 || !std::ranges::all_of(row.cells, is_digits) ||
          !plain_number(trimmed(row.text), {','})) {
        return;
      }
      const std::string_view last = row.cells.back().text;
      const bool unlike_a_pair = row.cells.size() == 1 || (last.size() > 1 && last[0] == '0');
      if (unlike_a_pair && odd == nullptr) odd = &row;
    }
    const auto pair = std::ranges::find(rows, 2U, [](const auto& row) { return row.cells.size(); });
    if (pair == rows.end()) return;
    if (odd == nullptr && (!header_ || header_->cells.size() > 1)) {
      if (!header_) note("read 2 columns; if its commas are decimal marks, give --decimal ,");
      return;
    }
    if (odd != nullptr && odd->cells.size() == 1) {
      refuse("line ", odd->line, " has 1 cell, and line ", pair->line, " has 2; if it is one ",
             "column with decimal commas, give --decimal ,");
    }
    const SampledRecord& shown = odd != nullptr ? *odd : *pair;
    refuse("line ", shown.line, ": ", excerpt(shown.text), " is either two cells (--delimiter ,) ",
           "or one number with a decimal comma (--decimal ,)",
           plain_number(trimmed(shown.text), {'.', true}) ? kOrThousands : "");
  }

  /// "1,234,000" on every line is three columns, or one with thousands set apart.
  void check_thousands(Rows rows) const {
    if (layout_.rows.delimiter() != ',' || delimiter_given_) return;
    const auto is_grouped = [](const Record& row) {
      return plain_number(trimmed(row.text), {'.', true}).has_value();
    };
    const auto has_leading_zero = [](const Record& row) {
      return row.cells.size() > 2 && row.text.find(",0") != std::string_view::npos;
    };
    const auto odd = std::ranges::find_if(rows, has_leading_zero);
    if (odd == rows.end() || !std::ranges::all_of(rows, is_grouped)) return;
    refuse("line ", odd->line, ": ", excerpt(odd->text), " is either several cells (--delimiter ,)",
           kOrThousands);
  }

  void pick(Rows rows) {
    const TableTop top{header_ ? &*header_ : nullptr, above_ ? &*above_ : nullptr, rows,
                       layout_.width, layout_.rows.delimiter()};
    if (!options_.columns.empty()) {
      layout_.columns = pick_columns(options_.columns, top.width, column_names(top));
      return;
    }
    const Labels labels = find_labels(top);
    if (labels.guessed) layout_.guessed_labels = labels.columns;
    for (std::size_t column = 0; column < top.width; ++column) {
      if (column >= labels.columns) {
        layout_.columns.push_back(column);
      } else if (column < kMostHeadingNotes || column + 1 == labels.columns) {
        note("skipped column ", column + 1, " as row labels, such as ",
             excerpt(rows[0].cells[column].text));
      }
    }
    const auto is_named = [](const Cell& cell) { return !cell.text.empty(); };
    const auto names = header_ ? std::ranges::count_if(header_->cells, is_named) : 0;
    if (top.delimiter != ' ' && names > 1 && column_names(top).empty()) {
      note("line ", header_->line, " has ", names, " names, but the rows have ",
           counted(top.width, "cell"));
    }
  }

  const Bytes& text_;
  const TextOptions& options_;
  Layout layout_;
  std::optional<Record> header_;  ///< The last line above the rows.
  std::optional<Record> above_;   ///< As in TableTop.
  bool delimiter_given_ = false;
};

}  // namespace

Layout find_layout(const Bytes& text, const TextOptions& options) {
  return LayoutFinder(text, options).find();
}

std::string place_of(std::size_t line, std::size_t column) {
  return sentence("line ", line, ", column ", column + 1, ": ");
}

}  // namespace telemat::formats
