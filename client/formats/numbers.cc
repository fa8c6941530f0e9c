#include "client/formats/numbers.h"

#include <algorithm>

#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kTypographicMinus = "\xe2\x88\x92";
/// A no-break space, a narrow one, and a thin space.
constexpr std::array<std::string_view, 5> kSpaces{" ", "\t", "\xc2\xa0", "\xe2\x80\xaf",
                                                  "\xe2\x80\x89"};

std::size_t leading_digits(std::string_view text) {
  return std::min(text.find_first_not_of(kDigits), text.size());
}

/// Moves the digits of "1,234,567" from `text` to `out`, if it starts so.
void take_groups(std::string_view& text, char decimal, std::string& out) {
  const std::size_t first = leading_digits(text);
  if (first == 0 || first > 3 || text[0] == '0') return;
  out += text.substr(0, first);
  text.remove_prefix(first);
  const std::array<std::string_view, 7> marks{decimal == '.' ? "," : ".",
                                              "'",
                                              "\xe2\x80\x99",
                                              kSpaces[0],
                                              kSpaces[2],
                                              kSpaces[3],
                                              kSpaces[4]};
  const auto* mark = std::ranges::find_if(marks, [&](auto each) { return text.starts_with(each); });
  while (mark != marks.end() && text.starts_with(*mark) &&
         leading_digits(text.substr(mark->size())) == 3) {
    out += text.substr(mark->size(), 3);
    text.remove_prefix(mark->size() + 3);
  }
}

template <class T, class... Format>
std::string_view digits_of(std::array<char, 32>& room, T value, Format... how) {
  return {room.data(), std::to_chars(room.begin(), room.end(), value, how...).ptr};
}

template <class T>
void append_float(std::string& out, T value) {
  std::array<char, 32> room{};
  const std::string_view text = std::isnan(value) ? "nan" : digits_of(room, value);
  out += text;
  if (text.find_first_not_of("-0123456789") == std::string_view::npos) out += ".0";
}

template <class T>
void append_half(std::string& out, T value) {
  const float exact = value;
  // Whole numbers in a 16-bit type are spaced widely, but 65504 is clearer than 65500.
  if (!std::isfinite(exact) || (exact == std::trunc(exact) && std::abs(exact) <= 1e5)) {
    return append_float(out, exact);
  }
  std::array<char, 32> room{};
  for (int digits = 1;; ++digits) {
    const double near =
        *parse_all<double>(digits_of(room, exact, std::chars_format::general, digits));
    if (T(near).bits == value.bits) return append_float(out, near);
  }
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char each) { return each > ' ' && each < '\x7f'; };
  for (std::size_t before = 0; before != text.size() && !text.empty();) {
    if (is_plain(text.front()) && is_plain(text.back())) break;
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool is_truth_value(std::string_view text) {
  return matches(text, "true") || matches(text, "false");
}

std::optional<std::string> plain_number(std::string_view text, NumberStyle style) {
  if (is_truth_value(text)) return matches(text, "true") ? "1" : "0";
  std::string plain;
  if (text.starts_with('-') || text.starts_with(kTypographicMinus)) {
    plain = "-";
    text.remove_prefix(text[0] == '-' ? 1 : kTypographicMinus.size());
  } else if (text.starts_with('+')) {
    text.remove_prefix(1);
  }
  if (matches(text, "nan") || matches(text, "inf") || matches(text, "infinity")) {
    return plain.append(text);
  }
  if (style.grouped) take_groups(text, style.decimal, plain);
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char each = text[i];
    const bool is_sign = (each == '-' || each == '+') && i > 0;
    // Without the point, "3D1" is more likely a name.
    const bool is_fortran_exponent =
        (each == 'd' || each == 'D') && plain.find('.') != std::string::npos;
    if (each == style.decimal) {
      plain += '.';
    } else if (each == 'e' || each == 'E' || is_fortran_exponent) {
      plain += 'e';
    } else if ((each >= '0' && each <= '9') || is_sign) {
      plain += each;
    } else {
      return std::nullopt;
    }
  }
  double value = 0;
  const auto [end, failure] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (failure == std::errc::invalid_argument || end != plain.data() + plain.size()) {
    return std::nullopt;
  }
  return plain;
}

bool is_integer(std::string_view plain) {
  const bool negative = plain.starts_with('-');
  if (negative) plain.remove_prefix(1);
  return leading_digits(plain) == plain.size() &&
         !(negative && plain.find_first_not_of('0') == std::string_view::npos);
}

bool is_tiny(std::string_view plain) {
  const std::string_view mantissa = plain.substr(0, plain.find('e'));
  const std::size_t point = std::min(mantissa.find('.'), mantissa.size());
  const std::size_t first = std::min(mantissa.find_first_of("123456789"), mantissa.size());
  std::string_view power = plain.substr(std::min(mantissa.size() + 1, plain.size()));
  if (power.starts_with('+')) power.remove_prefix(1);
  const std::optional<std::int32_t> exponent = power.empty() ? 0 : parse_all<std::int32_t>(power);
  if (!exponent) return power.starts_with('-');
  return static_cast<std::int64_t>(point) - static_cast<std::int64_t>(first) + *exponent < 0;
}

void append_text(std::string& out, bool value) { out += value ? "True" : "False"; }
void append_text(std::string& out, float value) { append_float(out, value); }
void append_text(std::string& out, double value) { append_float(out, value); }
void append_text(std::string& out, Float16 value) { append_half(out, value); }
void append_text(std::string& out, BFloat16 value) { append_half(out, value); }

}  // namespace telemat::formats
