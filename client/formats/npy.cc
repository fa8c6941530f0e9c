#include "client/formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "absl/strings/str_join.h"
#include "client/formats/elements.h"
#include "client/formats/words.h"
#include "core/shape.h"

namespace telemat::formats {
namespace {

constexpr auto kCodes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::kBool},
    {"u1", DType::kUInt8},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
});

struct NpyHeader {
  Contents contents;
  StoredType stored;
};

/// Reads the Python literals that a header is made of.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged();
  }

  /// Calls `item` for each element of a comma-separated list, up to and past `close`.
  template <class Item>
  void list(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : (expect("\""), '"');
    const std::size_t end = rest_.find(mark);
    if (end == std::string_view::npos) damaged();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::int64_t integer() {
    accept("");
    std::int64_t value = 0;
    const auto [end, failure] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (failure != std::errc{}) damaged();
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote long integers so.
    return value;
  }

  [[noreturn]] static void damaged() { refuse("its .npy header is damaged"); }

 private:
  std::string_view rest_;
};

std::string unsupported_name(std::string_view code) {
  int bytes = 0;
  if (!code.empty()) std::from_chars(code.data() + 1, code.data() + code.size(), bytes);
  if (code.starts_with('O')) return "object (pickled)";
  if (code.starts_with('U') || code.starts_with('S')) return "string";
  if (code.starts_with('M')) return "datetime64";
  if (code.starts_with('m')) return "timedelta64";
  if (bytes > 0 && bytes <= 32) {
    if (code[0] == 'c') return absl::StrCat("complex", bytes * 8);
    if (code[0] == 'f') return absl::StrCat("float", bytes * 8);
  }
  return excerpt(code);
}

void read_descr(Scanner& scanner, StoredType& stored) {
  if (scanner.accept("[")) refuse("it holds a structured array, and a tensor has one element type");
  std::string_view code = scanner.string();
  stored.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  stored.is_unsigned = code == "u2" || code == "u4" || code == "u8";
  const std::string known = stored.is_unsigned ? std::string{'i', code[1]} : std::string(code);
  const auto* found = std::ranges::find(kCodes, std::string_view{known},
                                        [](const auto& pair) { return pair.first; });
  if (found == kCodes.end()) {
    refuse("it holds ", unsupported_name(code), " data, which telemat lacks; save it as bool, ",
           "an integer type, or float16 to float64");
  }
  stored.dtype = found->second;
}

NpyHeader read_dictionary(std::string_view text) {
  Contents contents;
  StoredType stored;
  Scanner scanner(text);
  std::set<std::string_view> keys;
  scanner.expect("{");
  scanner.list("}", [&] {
    const std::string_view key = scanner.string();
    scanner.expect(":");
    if (!keys.insert(key).second) Scanner::damaged();
    if (key == "descr") {
      read_descr(scanner, stored);
    } else if (key == "fortran_order") {
      contents.column_major = scanner.accept("True");
      if (!contents.column_major) scanner.expect("False");
    } else if (key == "shape") {
      scanner.expect("(");
      scanner.list(")", [&] { contents.type.shape.push_back(scanner.integer()); });
    } else {
      Scanner::damaged();
    }
  });
  if (keys.size() != 3) Scanner::damaged();
  contents.type.dtype = stored.dtype;
  return {contents, stored};
}

}  // namespace

Contents read_npy(const Bytes& file, const ReadOptions& options) {
  const std::string_view text = file.text();
  const auto byte = [&](std::size_t at) {
    if (at >= file.size()) refuse("it is cut short, within its header");
    return std::to_integer<std::size_t>(file.span()[at]);
  };
  const std::size_t major = byte(6);
  if (major < 1 || major > 3) refuse("it has .npy version ", major, ", and we know 1 to 3");
  const std::size_t start = major == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t at = start; at-- > 8;) length = length << 8 | byte(at);
  byte(start + length - 1);

  auto [contents, stored] = read_dictionary(text.substr(start, length));
  if (const Status status = check_type(contents.type); !status.ok()) refuse(status.message());
  contents.elements = file.part(start + length);
  const std::size_t wanted = contents.type.size_bytes();
  if (contents.elements.size() != wanted) {
    refuse(
        contents.elements.size() < wanted ? "it is cut short: " : "it is too long for one array: ",
        stored.is_unsigned ? "u" : "", to_string(contents.type), " takes ", wanted, " bytes, and ",
        contents.elements.size(), " follow the header");
  }
  return convert(std::move(contents), stored, options);
}

std::string npy_header(const TensorType& type) {
  const auto* found =
      std::ranges::find(kCodes, type.dtype, [](const auto& pair) { return pair.second; });
  if (found == kCodes.end()) refuse(".npy cannot hold ", std::string(name_of(type.dtype)));
  std::string text =
      absl::StrCat("{'descr': '", size_of(type.dtype) == 1 ? "|" : "<", std::string(found->first),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.shape.size() == 1 ? ",), }" : "), }");
  constexpr std::int64_t kPrefixBytes = 10;
  text.resize(round_up(kPrefixBytes + std::ssize(text) + 1, 64) - kPrefixBytes - 1, ' ');
  text += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xff),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + text;
}

}  // namespace telemat::formats
