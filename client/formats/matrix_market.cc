#include "client/formats/matrix_market.h"

#include <cstdlib>

#include "client/formats/lines.h"
#include "client/formats/numbers.h"
#include "client/formats/words.h"
#include "core/shape.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kMarketWriteBytes = std::size_t{256} << 10;

std::string_view take_word(std::string_view& line) {
  const auto is_space = [](char each) { return each == ' ' || each == '\t'; };
  while (!line.empty() && is_space(line[0])) line.remove_prefix(1);
  std::size_t size = 0;
  while (size < line.size() && !is_space(line[size])) ++size;
  const std::string_view word = line.substr(0, size);
  line.remove_prefix(size);
  return word;
}

/// What follows "%%MatrixMarket", if the line has that.
std::optional<std::string_view> after_banner(std::string_view line) {
  constexpr std::string_view kWord = "matrixmarket";
  line.remove_prefix(std::min(line.find('%'), line.size()));
  const std::size_t start = line.find_first_not_of("% ");
  if (start == std::string_view::npos || !matches(line.substr(start, kWord.size()), kWord)) {
    return std::nullopt;
  }
  return line.substr(start + kWord.size());
}

class MarketReader {
 public:
  MarketReader(const Bytes& text, const ReadOptions& options)
      : options_(options), size_(text.size()), rest_(text.text()), sweep_(text) {}

  Contents read() {
    read_banner();
    read_sizes();
    const std::shared_ptr<void> dense(std::calloc(type_.size_bytes() + 1, 1), std::free);
    if (dense == nullptr) throw std::bad_alloc();
    if (type_.dtype == DType::kInt64) {
      fill(static_cast<std::int64_t*>(dense.get()));
    } else {
      fill(static_cast<double*>(dense.get()));
    }
    if (next_line()) fail("there are more entries than the ", entries_, " that it declares");
    const std::span elements(static_cast<const std::byte*>(dense.get()), type_.size_bytes());
    return convert({type_, Bytes(elements, dense)}, {type_.dtype}, options_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    refuse("line ", line_number_, ": ", parts...);
  }

  bool next_line(bool skip_comments = true) {
    while (!rest_.empty()) {
      line_ = trimmed(take_line(rest_));
      ++line_number_;
      if (!line_.empty() && !(skip_comments && line_[0] == '%')) return true;
    }
    return false;
  }

  void end_line() {
    const std::string_view extra = trimmed(line_);
    if (!extra.empty() && extra[0] != '%') fail(excerpt(extra), " is left over");
  }

  /// The place of the banner's next word among `known`.
  std::size_t choose(std::initializer_list<std::string_view> known, const char* wanted) {
    const std::string_view word = take_word(line_);
    if (matches(word, "complex")) refuse("it holds complex data, which telemat lacks");
    for (const std::string_view& each : known) {
      if (matches(word, each)) return &each - known.begin();
    }
    fail("the Matrix Market banner has ", excerpt(word), " where ", wanted, " belongs");
  }

  void read_banner() {
    while (next_line(false) && !after_banner(line_)) {
    }
    line_ = after_banner(line_).value_or("");
    choose({"matrix"}, "\"matrix\"");
    sparse_ = choose({"array", "coordinate"}, "array or coordinate") == 1;
    const std::size_t field = choose({"pattern", "real", "double", "integer", "unsigned-integer"},
                                     "real, integer or pattern");
    pattern_ = field == 0;
    if (pattern_ && !sparse_) fail("an array cannot be a pattern");
    const bool whole = options_.dtype ? !is_float(*options_.dtype) : field >= 3;
    type_.dtype = whole ? DType::kInt64 : DType::kFloat64;
    const std::size_t symmetry = choose({"general", "skew-symmetric", "symmetric", "hermitian"},
                                        "general, symmetric or skew-symmetric");
    mirrored_ = symmetry > 0;
    skew_ = symmetry == 1;
  }

  std::int64_t whole_number(const char* what, std::int64_t least, std::int64_t most) {
    const std::string_view word = take_word(line_);
    if (word.empty()) fail("the ", what, " is missing");
    const auto value = parse_all<std::int64_t>(word.substr(word.starts_with('+') ? 1 : 0));
    if (!value || *value < least || *value > most) {
      fail("the ", what, " is ", excerpt(word), ", and must be from ", least, " to ", most);
    }
    return *value;
  }

  void read_sizes() {
    if (!next_line()) refuse("it is cut short, before its sizes");
    const std::int64_t rows = whole_number("number of rows", 0, kMaxTensorBytes);
    const std::int64_t columns = whole_number("number of columns", 0, kMaxTensorBytes);
    if (sparse_) entries_ = whole_number("number of entries", 0, kMaxTensorBytes);
    end_line();
    type_.shape = {rows, columns};
    if (const Status status = check_type(type_); !status.ok()) fail(status.message());
    if (mirrored_ && rows != columns) fail("a symmetric matrix cannot be ", rows, " by ", columns);
    if (!sparse_) entries_ = mirrored_ ? rows * (rows + (skew_ ? -1 : 1)) / 2 : rows * columns;
    // Each takes a digit and a line end at the least.
    if (2 * entries_ > std::ssize(rest_) + 1) {
      refuse("it is cut short: it declares ", entries_, " entries, and only ",
             counted(rest_.size(), "byte"), " follow");
    }
    if (type_.size_bytes() > options_.most_dense_bytes) {
      refuse("tensors are dense, and as ", to_string(type_), " it would take ",
             format_bytes(type_.size_bytes()), "; the most on this machine is ",
             format_bytes(options_.most_dense_bytes));
    }
  }

  template <class T>
  T value() {
    if (pattern_) return 1;
    const std::string_view word = take_word(line_);
    if (word.empty()) fail("the value is missing");
    // Rounding to double first could give another float32.
    const bool single = options_.dtype == DType::kFloat32;
    if (const auto quick = parse_all<T>(word); quick && !single) return *quick;
    const std::optional<std::string> plain = plain_number(word, {});
    if (!plain) fail(excerpt(word), " is not a number");
    if (const auto near = single ? value_of<float>(*plain) : std::nullopt) {
      return static_cast<T>(*near);
    }
    const std::optional<T> exact = value_of<T>(*plain);
    if (!exact) fail(name_of(type_.dtype), " cannot hold ", excerpt(word));
    return *exact;
  }

  template <class T>
  void put(T& place, T value, bool negated) const {
    if constexpr (kIsFloat<T>) {
      if (negated) value = -value;
      place = sparse_ ? place + value : value;
    } else if (negated ? __builtin_sub_overflow(place, value, &place)
                       : __builtin_add_overflow(place, value, &place)) {
      fail("the entry comes to more than int64 can hold");
    }
  }

  template <class T>
  void fill(T* dense) {
    const std::int64_t rows = type_.shape[0];
    const std::int64_t columns = type_.shape[1];
    std::int64_t row = skew_ ? 1 : 0;
    std::int64_t column = 0;
    bool above = false;
    bool below = false;
    for (std::int64_t entry = 0; entry < entries_; ++entry) {
      if (!next_line()) refuse("it is cut short: it has ", entry, " of its ", entries_, " entries");
      sweep_.reached(size_ - rest_.size());
      if (sparse_) {
        row = whole_number("row", 1, rows) - 1;
        column = whole_number("column", 1, columns) - 1;
      }
      const T given = value<T>();
      end_line();
      if (skew_ && row == column && given != 0) fail("a skew-symmetric diagonal must be zero");
      put(dense[row * columns + column], given, false);
      if (mirrored_ && row != column) {
        put(dense[column * columns + row], given, skew_);
        (row < column ? above : below) = true;
      }
      if (!sparse_ && ++row == rows) {
        ++column;
        row = mirrored_ ? column + (skew_ ? 1 : 0) : 0;
      }
    }
    if (above && below) {
      options_.notify(
          "it should hold one triangle, but has entries in both; each was also added to its mirror "
          "image. If it lists the whole matrix, its first line must say \"general\"");
    }
  }

  const ReadOptions& options_;
  const std::size_t size_;
  std::string_view rest_;
  Sweep sweep_;
  std::string_view line_;
  std::size_t line_number_ = 0;
  TensorType type_;
  std::int64_t entries_ = 0;
  bool sparse_ = false;
  bool pattern_ = false;
  bool mirrored_ = false;
  bool skew_ = false;
};

}  // namespace

bool is_matrix_market(std::string_view text) {
  // The banner belongs first, but read as a table such a file would give its indices as numbers.
  constexpr std::size_t kLookedAtBytes = 4096;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  for (text = text.substr(0, kLookedAtBytes); !text.empty();) {
    const std::string_view line = trimmed(take_line(text));
    if (after_banner(line)) return true;
    if (!line.empty() && line[0] >= '0' && line[0] <= '9') break;
  }
  return false;
}

Contents read_matrix_market(const Bytes& text, const ReadOptions& options) {
  return MarketReader(text, options).read();
}

void write_matrix_market(const ArrayView& array, const Sink& out) {
  Shape shape = array.type.shape;
  shape.resize(2, 1);
  const std::int64_t rows = shape[0];
  std::string text =
      sentence("%%MatrixMarket matrix array ", is_float(array.type.dtype) ? "real" : "integer",
               " general\n", rows, ' ', shape[1], '\n');
  visit_dtype(array.type.dtype, [&]<class T>(T) {
    using Shown = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    for (std::int64_t i = 0; i < rows * shape[1]; ++i) {
      append_text(text, element_at<Shown>(array.elements, i % rows * shape[1] + i / rows));
      text += '\n';
      if (text.size() >= kMarketWriteBytes) out(std::exchange(text, {}));
    }
  });
  out(text);
}

}  // namespace telemat::formats
