#pragma once

#include <algorithm>
#include <cstddef>

#include "core/clock.h"

namespace telemat::wire {

/// Sizes one stream's chunks. Only a whole message counts as progress, so on a slow link large
/// chunks on many streams would look like a stall.
class ChunkPace {
 public:
  static constexpr std::chrono::milliseconds kFast{50};
  static constexpr std::chrono::seconds kSlow{1};

  explicit ChunkPace(std::size_t largest)
      : largest_(largest), smallest_(std::min<std::size_t>(largest, 64 << 10)), size_(smallest_) {}

  std::size_t size() const { return size_; }

  /// The last chunk took this long to write.
  void wrote(Duration took) {
    if (took < kFast) size_ = std::min(2 * size_, largest_);
    if (took > kSlow) size_ = std::max(size_ / 4, smallest_);
  }

 private:
  std::size_t largest_;
  std::size_t smallest_;
  std::size_t size_;
};

}  // namespace telemat::wire
