// Finds the work after a product that the product's own kernel can do.
#pragma once

#include "server/plan/formula.h"

namespace telemat {

struct Epilogue {
  ProductLeaf leaf{};
  std::optional<Spread> bias{};  ///< A vector, with an element for each column.
  std::optional<std::uint64_t> floor{};
};

/// Empty unless the formula is maximum(product + bias, floor), or one of those two steps.
std::optional<Epilogue> epilogue_in(const Formula& formula);

}  // namespace telemat
