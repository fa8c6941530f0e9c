// The sentences of readers and writers. Their failures are std::runtime_error.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace telemat::formats {

template <class... Parts>
std::string sentence(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::runtime_error(sentence(parts...));
}

/// Such as "1 row" and "2 rows".
inline std::string counted(std::size_t count, std::string_view noun) {
  return sentence(count, ' ', noun, count == 1 ? "" : "s");
}

/// A file's text in quotes, cut short, and escaped so that it is safe on a terminal.
std::string excerpt(std::string_view text);

/// Only ASCII letters have a case here. `lower` must be in lower case.
bool matches(std::string_view text, std::string_view lower);

}  // namespace telemat::formats
