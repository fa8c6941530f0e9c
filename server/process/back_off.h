#pragma once

#include <algorithm>

#include "core/clock.h"

namespace telemat {

/// Spaces out restarts that follow one another closely.
struct BackOff {
  static constexpr Duration kShortest = std::chrono::milliseconds{250};
  static constexpr Duration kLongest = std::chrono::seconds{30};
  static constexpr Duration kHealthyRun = std::chrono::minutes{1};

  Duration next{};

  /// How long to wait before the restart that ends a run which served for `served`.
  Duration after(Duration served) {
    const Duration delay = served >= kHealthyRun ? Duration{} : next;
    next = std::clamp(2 * delay, kShortest, kLongest);
    return delay;
  }
};

}  // namespace telemat
