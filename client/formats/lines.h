#pragma once

#include <string_view>

namespace telemat::formats {

inline bool is_line_end(char each) { return each == '\n' || each == '\r'; }

/// Removes a line and its end from the front, and gives the line. The end is LF, CR, CRLF, or the
/// CR CR LF that comes of writing CRLF in Windows' text mode.
inline std::string_view take_line(std::string_view& rest) {
  std::size_t size = 0;
  while (size < rest.size() && !is_line_end(rest[size])) ++size;
  const std::string_view line = rest.substr(0, size);
  rest.remove_prefix(size);
  rest.remove_prefix(rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : !rest.empty());
  return line;
}

}  // namespace telemat::formats
