// Cuts delimited text into records and cells.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace telemat::formats {

struct Cell {
  std::string_view text;  ///< Without padding or the quotes around it. Inner quotes stay doubled.
  bool quoted = false;
};

struct Record {
  std::size_t line = 0;  ///< Where it starts, from 1.
  std::size_t indent = 0;
  std::vector<Cell> cells;
  std::string_view text;
  bool broken_quote = false;  ///< Its last cell has a quote that is not closed where the cell ends.

  /// Whether it has nothing but delimiters.
  bool is_hollow() const;
};

/// Counts lines of one kind that were passed over.
struct Skipped {
  std::size_t count = 0;
  std::size_t first_line = 0;

  void add(std::size_t line) {
    if (count++ == 0) first_line = line;
  }
};

/// A place in a text, which must outlive it. Copies go on independently.
class Records {
 public:
  /// A space stands for any run of spaces and tabs. `comment` is as in TextOptions.
  Records(std::string_view text, char delimiter, std::optional<std::string> comment = {},
          std::size_t first_line = 1);

  /// From now on, refuses a comment that could be a row of this width with a label.
  void doubt_comments_of(std::size_t width) { doubted_width_ = width; }

  /// Passes over blank lines and comments. False at the end.
  bool next(Record& record);

  /// Passes over one line that the caller has read for itself.
  void pass_line(std::size_t size) {
    rest_.remove_prefix(size);
    ++line_;
  }

  std::string_view rest() const { return rest_; }
  std::size_t line() const { return line_; }
  char delimiter() const { return delimiter_; }
  /// Those at the end of the text do not count.
  const Skipped& blank_lines() const { return blank_lines_; }
  const Skipped& comments() const { return comments_; }

 private:
  bool is_padding(char each) const;
  void skip_padding();
  bool at_line_end() const;
  bool at_comment() const;
  Cell take_bare();
  bool take_quoted(Cell& cell);
  void check_comment() const;
  bool skip_to_record(Record& record);

  std::string_view rest_;
  char delimiter_;
  std::optional<std::string> comment_;
  std::size_t doubted_width_ = 0;
  std::array<bool, 256> ends_cell_{};
  std::size_t line_;
  Skipped blank_lines_;
  Skipped comments_;
};

}  // namespace telemat::formats
