#include "core/philox.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#include "telemat/half.h"

namespace telemat::philox {
namespace {

using Words = std::array<std::uint32_t, 4>;

Words scrambled(const Words& counter, const std::array<std::uint32_t, 2>& key) {
  const auto join = [](Bits low, Bits high) { return low | high << 32; };
  const auto [low, high] =
      scramble({join(counter[0], counter[1]), join(counter[2], counter[3])}, join(key[0], key[1]));
  const auto word = [](Bits bits) { return static_cast<std::uint32_t>(bits); };
  return {word(low), word(low >> 32), word(high), word(high >> 32)};
}

// The "philox4x32 10" lines of Random123's kat_vectors.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_EQ(scrambled({0, 0, 0, 0}, {0, 0}),
            (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(scrambled({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(scrambled({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Philox, AUniformNumberIsTheTopOfTheLowHalf) {
  EXPECT_EQ(uniform(0, 0, 8), 0xe1 * 0x1p-8);
  EXPECT_EQ(uniform(0, 0, 24), 0xe169c5 * 0x1p-24);
}

TEST(Philox, TheGreatestFractionStaysBelowOneInItsDType) {
  EXPECT_LT(Float16(fraction(~Bits{0}, 11)), 1.0F);
  EXPECT_LT(BFloat16(fraction(~Bits{0}, 8)), 1.0F);
  EXPECT_LT(static_cast<float>(fraction(~Bits{0}, 24)), 1.0F);
  EXPECT_LT(fraction(~Bits{0}, 53), 1.0);
}

}  // namespace
}  // namespace telemat::philox
