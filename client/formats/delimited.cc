#include "client/formats/delimited.h"

#include <algorithm>

#include "client/formats/complaints.h"
#include "client/formats/plain_rows.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kTableWriteBytes = std::size_t{256} << 10;

/// One pass over the rows, in one type.
class TableReader {
 public:
  TableReader(const Bytes& text, const Layout& layout, const ReadOptions& options, DType dtype)
      : text_(text), layout_(layout), options_(options), dtype_(dtype), rows_(layout.rows) {}

  /// Nothing if the type was a guess, and a cell needs a wider one.
  std::optional<Contents> read() {
    if (!visit_dtype(dtype_, [&]<class T>(T) { return read_rows<T>(); })) return std::nullopt;
    if (!overflow_.empty()) refuse(overflow_);
    if (row_count_ == 0) refuse("it has no row that is all numbers");
    tell();
    text_.evict();
    return Contents{
        {dtype_, {row_count_, std::ssize(layout_.columns)}}, spool_.finish(), false, true};
  }

 private:
  enum class Outcome : std::uint8_t { kRead, kSkipRow, kWiden };

  bool skips() const { return options_.text.missing == "skip"; }

  bool reads_whole_rows() const {
    const std::vector<std::size_t>& columns = layout_.columns;
    return columns.size() == layout_.width &&
           std::ranges::adjacent_find(columns, std::greater_equal{}) == columns.end();
  }

  template <class T>
  bool read_rows() {
    Sweep sweep(text_);
    const std::size_t count = layout_.columns.size();
    const auto values = std::make_unique<T[]>(count);
    const auto keep = [&] {
      spool_.append_values(std::span(values.get(), count));
      ++row_count_;
      sweep.reached(text_.size() - rows_.rest().size());
    };
    const bool may_be_plain =
        reads_whole_rows() && layout_.style.decimal == '.' && !options_.text.comment;
    while (true) {
      if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
        while (const std::size_t size = may_be_plain
                                            ? read_plain_row(rows_.rest(), rows_.delimiter(),
                                                             std::span(values.get(), count))
                                            : 0) {
          rows_.pass_line(size);
          keep();
        }
      }
      if (!next_row()) return true;
      Outcome outcome = Outcome::kRead;
      for (std::size_t i = 0; i < count && outcome == Outcome::kRead; ++i) {
        const std::size_t column = layout_.columns[i];
        if (!read_quickly(row_.cells[column].text, values[i])) {
          outcome = read_carefully(column, values[i]);
        }
      }
      if (outcome == Outcome::kWiden) return false;
      if (outcome == Outcome::kSkipRow) continue;
      keep();
      last_row_ = {row_.line, row_.cells[0].text};
    }
  }

  /// Moves to the next row that has the table's width.
  bool next_row() {
    std::optional<Record> gap;
    while (rows_.next(row_)) {
      if (row_.broken_quote) {
        refuse(place_of(row_.line, row_.cells.size() - 1), "the quote in ",
               excerpt(row_.cells.back().text), " is not closed where its cell ends");
      }
      std::vector<Cell>& cells = row_.cells;
      while (cells.size() > layout_.width && cells.back().text.empty()) cells.pop_back();
      const bool fits = cells.size() == layout_.width;
      // Empty cells are a spreadsheet's blank line, or a row of missing values. Only at the end is
      // it safe to take them for the first.
      if (row_.is_hollow() && !(fits && options_.text.missing)) {
        if (fits && !gap) gap = row_;
        hollow_rows_.add(row_.line);
        continue;
      }
      if (gap) refuse_cell(layout_, *gap, layout_.columns[0]);
      if (fits) {
        check_labels();
        return true;
      }
      const auto is_number = [](const Cell& cell) {
        return kind_of(cell.text) == CellKind::kNumber;
      };
      if (!skips() || std::ranges::any_of(cells, is_number)) refuse_width(layout_, row_);
      note_missing(0);
    }
    return false;
  }

  void check_labels() const {
    for (std::size_t column = 0; column < layout_.guessed_labels; ++column) {
      const std::string_view text = row_.cells[column].text;
      if (text.empty() || text[0] > '9' || !plain_number(text, layout_.style)) continue;
      refuse(place_of(row_.line, column), excerpt(text), " is a number, and the cells above it ",
             "are not; the column is either labels (--columns ", layout_.guessed_labels + 1,
             "-) or data (--columns ", column + 1, "- and --missing)");
    }
  }

  template <class T>
  bool read_quickly(std::string_view text, T& value) const {
    if constexpr (std::is_class_v<T> || std::is_same_v<T, bool>) {
      return false;
    } else {
      std::array<char, 40> copy;
      if (kIsFloat<T> && layout_.style.decimal == ',') {
        if (text.size() > copy.size()) return false;
        std::ranges::transform(text, copy.begin(), [](char each) {
          return each == ',' ? '.' : each == '.' ? '?' : each;
        });
        text = {copy.data(), text.size()};
      }
      const std::optional<T> parsed = parse_all<T>(text);
      if (!parsed || (!kIsFloat<T> && *parsed == 0 && text[0] == '-')) return false;
      value = *parsed;
      return true;
    }
  }

  template <class T>
  Outcome read_carefully(std::size_t column, T& value) {
    std::string_view text = row_.cells[column].text;
    std::optional<std::string> plain = plain_number(text, layout_.style);
    if (!plain) {
      if (kind_of(text) == CellKind::kNumber) refuse_style(layout_, row_, column);
      if (!options_.text.missing) refuse_cell(layout_, row_, column);
      note_missing(column);
      if (skips()) return Outcome::kSkipRow;
      text = *options_.text.missing;
      plain = plain_number(text, {});
      if (!plain) refuse("--missing takes a number or \"skip\"");
    }
    const bool guessed = !options_.dtype;
    if (guessed && std::is_same_v<T, bool> && !is_truth_value(text)) return Outcome::kWiden;
    if (guessed && !kIsFloat<T> && !is_integer(*plain)) return Outcome::kWiden;
    if (const std::optional<T> exact = value_of<T>(*plain)) {
      value = *exact;
    } else if (overflow_.empty()) {
      overflow_ =
          sentence(place_of(row_.line, column), name_of(dtype_), " cannot hold ", excerpt(text));
      if (!guessed || kIsFloat<T>) refuse(overflow_);
      // A float further on would make them all floats.
      overflow_ += "; --dtype float64 reads it, rounded";
    }
    return Outcome::kRead;
  }

  void note_missing(std::size_t column) {
    if (missing_count_++ > 0) return;
    first_missing_ =
        sentence(excerpt(row_.cells[column].text), " at line ", row_.line, ", column ", column + 1);
  }

  void tell() const {
    for (const std::string& note : layout_.notes) options_.notify(note);
    const auto tell_of = [&](const Skipped& lines, const char* noun) {
      if (lines.count == 0) return;
      options_.notify(sentence("skipped ", counted(lines.count, noun),
                               lines.count > 1 ? ", the first" : "", " at line ",
                               lines.first_line));
    };
    tell_of(rows_.comments(), "comment");
    tell_of(rows_.blank_lines(), "blank line");
    tell_of(hollow_rows_, "empty row");
    const auto& [line, label] = last_row_;
    if (matches(label.substr(0, 5), "total") || matches(label, "sum")) {
      options_.notify(
          sentence("read line ", line, ", ", excerpt(label), ", as a row like the others"));
    }
    if (missing_count_ == 0) return;
    options_.notify(sentence(
        skips() ? "skipped " + counted(missing_count_, "row")
                : sentence("put ", *options_.text.missing, " in ", counted(missing_count_, "cell")),
        " for want of a number, starting with ", first_missing_));
  }

  const Bytes& text_;
  const Layout& layout_;
  const ReadOptions& options_;
  const DType dtype_;
  Records rows_;
  Record row_;
  Spool spool_;
  std::int64_t row_count_ = 0;
  std::pair<std::size_t, std::string_view> last_row_;  ///< Its line, and its first cell.
  Skipped hollow_rows_;
  std::size_t missing_count_ = 0;
  std::string first_missing_;
  std::string overflow_;
};

}  // namespace

Contents read_delimited(const Bytes& text, const ReadOptions& options) {
  const Layout layout = find_layout(text, options.text);
  for (const DType guess : {DType::kBool, DType::kInt64}) {
    std::optional<Contents> contents =
        TableReader(text, layout, options, options.dtype.value_or(guess)).read();
    if (contents) return *std::move(contents);
  }
  return *TableReader(text, layout, options, DType::kFloat64).read();
}

void write_delimited(const ArrayView& array, char delimiter, char decimal, const Sink& out) {
  const std::int64_t width = array.type.shape.size() == 2 ? array.type.shape[1] : 1;
  // Nothing else would tell a lone column's decimal commas from delimiters.
  const char* const ending = width == 1 && decimal == ',' ? ";\n" : "\n";
  std::string text;
  visit_dtype(array.type.dtype, [&]<class T>(T) {
    for (std::int64_t i = 0, count = array.type.elements(); i < count; ++i) {
      const std::size_t start = text.size();
      append_text(text, element_at<T>(array.elements, i));
      if (decimal != '.')
        std::replace(text.data() + start, text.data() + text.size(), '.', decimal);
      if ((i + 1) % width == 0) {
        text += ending;
      } else {
        text += delimiter;
      }
      if (text.size() >= kTableWriteBytes) out(std::exchange(text, {}));
    }
  });
  out(text);
}

}  // namespace telemat::formats
