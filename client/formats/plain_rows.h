// The fast way through a table: rows that have nothing but numbers, with no cells cut out first.
#pragma once

#include <charconv>
#include <span>
#include <string_view>

namespace telemat::formats {

/// Reads the row at the start of `text` into `values`, which it must fill exactly, and gives its
/// length with the line end. It gives 0 for anything less plain, which needs Records.
template <class T>
std::size_t read_plain_row(std::string_view text, char delimiter, std::span<T> values) {
  const char* at = text.data();
  const char* const end = at + text.size();
  for (T& value : values) {
    while (at != end && *at == ' ') ++at;
    const auto [next, failure] = std::from_chars(at, end, value);
    if (failure != std::errc{} || next == end) return 0;
    if (std::is_integral_v<T> && value == 0 && *at == '-') return 0;
    const bool is_last = &value == &values.back();
    at = next + (is_last && *next == '\r' && next + 1 != end ? 1 : 0);
    if (*at++ != (is_last ? '\n' : delimiter)) return 0;
  }
  return at - text.data();
}

}  // namespace telemat::formats
