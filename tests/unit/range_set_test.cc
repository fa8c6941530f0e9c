#include "server/scheduler/range_set.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace telemat {
namespace {

constexpr std::size_t kSize = 64;

std::vector<ByteRange> gaps_of(const std::vector<char>& set, ByteRange within) {
  std::vector<ByteRange> gaps;
  for (std::uint64_t i = within.offset; i < within.end(); ++i) {
    if (set[i] != 0) continue;
    if (gaps.empty() || gaps.back().end() != i) gaps.push_back({i, 0});
    ++gaps.back().size_bytes;
  }
  return gaps;
}

TEST(RangeSet, AgreesWithABitmap) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    RangeSet set;
    std::vector<char> model(kSize);
    for (int step = 0; step < 40; ++step) {
      const ByteRange range{random() % (kSize - 8), random() % 9};
      ASSERT_EQ(set.gaps(range), gaps_of(model, range));
      const bool erase = gaps_of(model, range).empty();
      erase ? set.erase(range) : set.insert(range);
      std::ranges::fill(std::span{model}.subspan(range.offset, range.size_bytes), erase ? 0 : 1);
      ASSERT_EQ(set.size_bytes(), std::ranges::count(model, 1));

      const std::vector<ByteRange> gaps = gaps_of(model, {0, kSize});
      const auto fit =
          std::ranges::find_if(gaps, [](ByteRange gap) { return gap.size_bytes >= 5; });
      ASSERT_EQ(set.first_fit(5, kSize),
                fit == gaps.end() ? std::nullopt : std::optional(fit->offset));
    }
  }
}

}  // namespace
}  // namespace telemat
