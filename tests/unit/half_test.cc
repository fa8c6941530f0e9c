#include "telemat/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace telemat {
namespace {

template <class T>
T from_bits(unsigned bits) {
  T value;
  value.bits = static_cast<std::uint16_t>(bits);
  return value;
}

/// Between each number and the next: below the midpoint, on it, and above it.
template <class T>
void check_every_interval(unsigned infinity) {
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const double low = from_bits<T>(bits);
    const double gap =
        bits + 1 < infinity ? from_bits<T>(bits + 1) - low : low - from_bits<T>(bits - 1);
    const double middle = low + gap / 2;
    ASSERT_EQ(T(low).bits, bits);
    ASSERT_EQ(T(-low).bits, bits | 0x8000);
    ASSERT_EQ(T(std::nextafter(middle, 0)).bits, bits);
    ASSERT_EQ(T(middle).bits, bits + bits % 2);
    ASSERT_EQ(T(std::nextafter(middle, HUGE_VAL)).bits, bits + 1);
  }
  EXPECT_EQ(T(1e300).bits, infinity);
  EXPECT_EQ(T(1e-300).bits, 0);
  EXPECT_EQ(float{T(-HUGE_VAL)}, -HUGE_VALF);
  EXPECT_TRUE(std::isnan(float{T(std::numeric_limits<double>::quiet_NaN())}));
}

TEST(Half, Float16RoundsToNearestEven) { check_every_interval<Float16>(0x7c00); }
TEST(Half, BFloat16RoundsToNearestEven) { check_every_interval<BFloat16>(0x7f80); }

TEST(Half, KnownValues) {
  EXPECT_EQ(Float16(1.0).bits, 0x3c00);
  EXPECT_EQ(float{from_bits<Float16>(0x7bff)}, 65504.0F);
  EXPECT_EQ(float{from_bits<Float16>(1)}, 0x1p-24F);
  EXPECT_EQ(BFloat16(1.0).bits, 0x3f80);
}

}  // namespace
}  // namespace telemat
