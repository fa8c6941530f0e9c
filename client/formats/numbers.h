// Numbers as text, whatever the locale.
#pragma once

#include <array>
#include <charconv>
#include <string>

#include "client/formats/elements.h"

namespace telemat::formats {

struct NumberStyle {
  char decimal = '.';
  bool grouped = false;  ///< Thousands may be set apart, by the other mark, a space or a quote.
};

/// Without the spaces, tabs and no-break spaces at its ends.
std::string_view trimmed(std::string_view text);

/// The number as std::from_chars takes it, if it is one. It may have a plus, a typographic minus
/// or Fortran's exponent, or be True or False.
std::optional<std::string> plain_number(std::string_view text, NumberStyle style);

bool is_truth_value(std::string_view text);

/// Whether a plain number has only digits after its sign. "-0" is a float's.
bool is_integer(std::string_view plain);

/// Nothing unless all of `text` is a T as std::from_chars reads it.
template <class T>
std::optional<T> parse_all(std::string_view text) {
  T value{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// For a plain number that is too large or too small for a float type: whether it is too small.
bool is_tiny(std::string_view plain);

/// The value of a plain number, unless a T cannot hold it. Floats are rounded.
template <class T>
std::optional<T> value_of(std::string_view plain) {
  if constexpr (kIsFloat<T>) {
    using Parsed = std::conditional_t<std::is_class_v<T>, double, T>;
    if (const auto value = parse_all<Parsed>(plain)) return narrowed<T>(*value);
    if (!is_tiny(plain)) return std::nullopt;
    return narrowed<T>(plain.starts_with('-') ? -0.0 : 0.0);
  } else {
    if (const auto whole = parse_all<std::int64_t>(plain)) return narrowed<T>(*whole);
    const auto value = parse_all<double>(plain);
    if (!value || std::abs(*value) < 0x1p53) return value ? narrowed<T>(*value) : std::nullopt;
    const auto exact = parse_all<long double>(plain);
    return exact ? narrowed<T>(*exact) : std::nullopt;
  }
}

/// Appends the fewest digits that read back to the same value. A float always has a point, an
/// exponent or a name, so that it reads back as a float.
void append_text(std::string& out, bool value);
void append_text(std::string& out, float value);
void append_text(std::string& out, double value);
void append_text(std::string& out, Float16 value);
void append_text(std::string& out, BFloat16 value);
template <std::integral T>
void append_text(std::string& out, T value) {
  std::array<char, 24> text{};
  out.append(text.data(), std::to_chars(text.begin(), text.end(), value).ptr);
}

template <class T>
std::string to_text(T value) {
  std::string text;
  append_text(text, value);
  return text;
}

}  // namespace telemat::formats
