#include "client/formats/words.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kLongestExcerpt = 60;

/// The length of the UTF-8 character at the start, or 0 if it is ASCII, a control or malformed.
std::size_t printable_width(std::string_view text) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
  const std::size_t width = byte(0) < 0xc2 || byte(0) > 0xf4 ? 0
                            : byte(0) < 0xe0                 ? 2
                            : byte(0) < 0xf0                 ? 3
                                                             : 4;
  if (width == 0 || width > text.size()) return 0;
  for (std::size_t at = 1; at < width; ++at) {
    if (byte(at) >> 6 != 2) return 0;
  }
  const int pair = byte(0) << 8 | byte(1);
  const bool invalid = (pair >= 0xe080 && pair < 0xe0a0) || (pair >= 0xeda0 && pair < 0xee00) ||
                       (pair >= 0xf080 && pair < 0xf090) || pair >= 0xf490;
  return pair < 0xc2a0 || invalid ? 0 : width;
}

}  // namespace

std::string excerpt(std::string_view text) {
  std::string shown = "\"";
  std::size_t at = 0;
  while (at < std::min(text.size(), kLongestExcerpt)) {
    const std::size_t width = printable_width(text.substr(at));
    shown += width > 0 ? std::string(text.substr(at, width))
                       : absl::CHexEscape(std::string(1, text[at]));
    at += std::max<std::size_t>(width, 1);
  }
  return shown + (at < text.size() ? "...\"" : "\"");
}

bool matches(std::string_view text, std::string_view lower) {
  return std::ranges::equal(text, lower, {}, [](char each) {
    return absl::ascii_tolower(static_cast<unsigned char>(each));
  });
}

}  // namespace telemat::formats
