#include "client/cli/expression_error.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include <algorithm>
#include <vector>

#include "core/error.h"

namespace telemat::cli {
namespace {

constexpr std::size_t kWindowBytes = 72;

std::string printable(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    if (absl::ascii_isprint(c)) {
      shown += c;
    } else if (absl::ascii_isspace(c)) {
      shown += ' ';
    } else {
      absl::StrAppend(&shown, "\\x", absl::Hex(static_cast<unsigned char>(c), absl::kZeroPad2));
    }
  }
  return shown;
}

/// The letters to insert, delete, replace or swap with a neighbour to make one word of the other.
std::size_t slips_between(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        row[j] = i + j;
        continue;
      }
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
    older.swap(old);
    old.swap(row);
  }
  return old.back();
}

}  // namespace

std::string describe(const ExpressionError& error, std::string_view text) {
  const std::size_t at = std::min(error.offset(), text.size());
  const std::size_t last_start = text.size() - std::min(text.size(), kWindowBytes);
  const std::size_t start = std::min(at - std::min(at, kWindowBytes / 2), last_start);
  const std::size_t end = std::min(text.size(), start + kWindowBytes);
  const std::string before =
      (start > 0 ? "  ..." : "  ") + printable(text.substr(start, at - start));
  return absl::StrCat("column ", at + 1, ": ", error.what(), "\n", before,
                      printable(text.substr(at, end - at)), end < text.size() ? "...\n" : "\n",
                      std::string(before.size(), ' '), "^");
}

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  const std::string lower = absl::AsciiStrToLower(std::string(word));
  std::size_t fewest = std::min<std::size_t>(word.size() / 3, 2) + 1;
  std::string best;
  for (const std::string& candidate : candidates) {
    if (candidate == word || word.size() > candidate.size() + 2) continue;
    const std::size_t slips = slips_between(lower, absl::AsciiStrToLower(candidate));
    if (slips < fewest) {
      fewest = slips;
      best = candidate;
    }
  }
  return best.empty() ? "" : absl::StrCat("; did you mean ", quote(best), "?");
}

}  // namespace telemat::cli
