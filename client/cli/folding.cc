#include "client/cli/folding.h"

#include <cmath>

namespace telemat::cli {
namespace {

bool is_real(const Number& number) { return std::holds_alternative<double>(number); }

std::int64_t exact(const Syntax& node, char sign, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (sign == '+'   ? __builtin_add_overflow(a, b, &result)
      : sign == '-' ? __builtin_sub_overflow(a, b, &result)
                    : __builtin_mul_overflow(a, b, &result)) {
    throw ExpressionError(node.offset, "the result does not fit in int64; make an operand a float");
  }
  return result;
}

std::int64_t exact_power(const Syntax& node, std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = exact(node, '*', result, base);
    if (exponent > 1) base = exact(node, '*', base, base);
  }
  return result;
}

double real_power(const Syntax& node, double base, double exponent) {
  const double result = std::pow(base, exponent);
  if (std::isfinite(result) || !std::isfinite(base) || !std::isfinite(exponent)) return result;
  throw ExpressionError(node.offset, base == 0            ? "zero has no negative power"
                                     : std::isnan(result) ? "the result is not a real number"
                                                          : "the result does not fit in float64");
}

}  // namespace

Number fold(const Syntax& node, const Number& a, const Number& b) {
  const std::string& sign = node.text;
  // This holds any int64 or double exactly.
  const auto wide_a = number_as<long double>(a);
  const auto wide_b = number_as<long double>(b);
  if (sign == "==") return wide_a == wide_b;
  if (sign == "!=") return wide_a != wide_b;
  if (sign == "<") return wide_a < wide_b;
  if (sign == "<=") return wide_a <= wide_b;
  if (sign == ">") return wide_a > wide_b;
  if (sign == ">=") return wide_a >= wide_b;

  const auto x = number_as<double>(a);
  const auto y = number_as<double>(b);
  if (sign == "/") {
    if (y == 0) throw ExpressionError(node.offset, "division by zero");
    return x / y;
  }
  if (is_real(a) || is_real(b) || (sign == "**" && y < 0)) {
    if (sign == "**") return real_power(node, x, y);
    return sign == "+" ? x + y : sign == "-" ? x - y : x * y;
  }
  const auto m = number_as<std::int64_t>(a);
  const auto n = number_as<std::int64_t>(b);
  return sign == "**" ? exact_power(node, m, n) : exact(node, sign[0], m, n);
}

Number fold(const Syntax& node, const Number& a) {
  if (is_real(a)) return node.text == "-" ? -std::get<double>(a) : std::get<double>(a);
  return exact(node, node.text[0], 0, number_as<std::int64_t>(a));
}

}  // namespace telemat::cli
