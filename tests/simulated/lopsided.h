// Seeded programs of one heavy operation, whose work may lie along any of its axes.
#pragma once

#include "core/program.h"

namespace telemat::testing {

struct Lopsided {
  std::vector<TensorType> inputs;
  std::vector<Node> nodes;  ///< The last is the result.
  /// If not 0, the last input holds labels or indices below this.
  std::int64_t labels = 0;
};

/// Its largest tensors have about 2 to the power `bits` elements.
Lopsided lopsided(std::uint64_t seed, int bits);

}  // namespace telemat::testing
