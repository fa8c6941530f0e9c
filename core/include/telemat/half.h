// The two 16-bit floating-point types, for storage and conversion.
#pragma once

#include <bit>
#include <cstdint>

namespace telemat {

/// A 16-bit IEEE-style number with `kFraction` stored fraction bits. Conversion to it rounds
/// once, to nearest with ties to even; conversion from it is exact.
template <int kFraction>
struct Half {
  std::uint16_t bits = 0;

  constexpr Half() = default;
  constexpr explicit Half(double value) : bits(round(value)) {}

  constexpr operator float() const {  // NOLINT(google-explicit-constructor)
    if constexpr (kBias == 127) {
      return std::bit_cast<float>(std::uint32_t{bits} << 16);
    } else {
      const std::uint32_t magnitude = bits & 0x7fffU;
      const std::uint32_t aligned = magnitude << (23 - kFraction);
      const float value = magnitude >= kInfinity ? std::bit_cast<float>(aligned | 0x7f800000U)
                          : magnitude >> kFraction == 0
                              ? static_cast<float>(magnitude) * 0x1p-24F
                              : std::bit_cast<float>(aligned + ((127U - kBias) << 23));
      return (bits & 0x8000U) != 0 ? -value : value;
    }
  }

 private:
  static constexpr int kBias = (1 << (14 - kFraction)) - 1;
  static constexpr std::uint32_t kInfinity = (0x7fffU >> kFraction) << kFraction;

  static constexpr std::uint16_t round(double value) {
    constexpr std::uint64_t kOne = 1;
    const auto wide = std::bit_cast<std::uint64_t>(value);
    const auto sign = static_cast<std::uint16_t>((wide >> 48) & 0x8000U);
    const std::uint64_t fraction = wide & ((kOne << 52) - 1);
    const int exponent = static_cast<int>((wide >> 52) & 0x7ffU) - 1023;
    if (exponent == 1024 && fraction != 0) return sign | kInfinity | (1U << (kFraction - 1));
    if (exponent > kBias) return sign | kInfinity;
    const int subnormal_by = exponent < 1 - kBias ? 1 - kBias - exponent : 0;
    const int dropped = 52 - kFraction + subnormal_by;
    if (dropped > 53) return sign;
    const std::uint64_t significand = fraction | (kOne << 52);
    const std::uint64_t odd = (significand >> dropped) & 1U;
    const std::uint64_t kept = (significand + (kOne << (dropped - 1)) - 1 + odd) >> dropped;
    // The leading bit of `kept` adds one to the exponent field, and a carry out of it one more.
    const auto field = static_cast<std::uint64_t>(exponent + subnormal_by + kBias - 1);
    return static_cast<std::uint16_t>(sign | ((field << kFraction) + kept));
  }
};

using Float16 = Half<10>;
using BFloat16 = Half<7>;

}  // namespace telemat
