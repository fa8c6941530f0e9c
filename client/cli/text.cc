#include "client/cli/text.h"

#include <array>
#include <charconv>
#include <cmath>

namespace telemat::cli {
namespace {

template <class T, class... Format>
std::string format(T value, Format... how) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, how...).ptr};
}

template <class T>
std::string to_text(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "True" : "False";
  } else if (std::isnan(static_cast<double>(value))) {
    return "nan";
  } else if constexpr (std::is_class_v<T>) {
    // Whole numbers in a 16-bit type are spaced widely, but 65504 is clearer than 65500.
    const float exact = value;
    for (int digits = 1; exact != std::trunc(exact) || std::abs(exact) > 1e5; ++digits) {
      const double rounded = std::stod(format(exact, std::chars_format::general, digits));
      if (T(rounded).bits == value.bits) return format(rounded);
    }
    return format(exact);
  } else {
    return format(value);
  }
}

}  // namespace

void print(const Array& array, std::ostream& out) {
  const Shape& shape = array.shape();
  const std::size_t row = shape.empty() ? 1 : shape.back();
  const std::size_t matrix = shape.size() < 3 ? 0 : row * shape.end()[-2];
  visit_dtype(array.dtype(), [&]<class T>(T) {
    std::size_t count = 0;
    for (const T value : array.values<T>()) {
      if (matrix != 0 && count != 0 && count % matrix == 0) out << '\n';
      out << to_text(value) << (++count % row == 0 ? '\n' : ' ');
    }
  });
}

}  // namespace telemat::cli
