// What `stack` goes by, which `stacking_of` must know too.
#pragma once

#include <vector>

#include "core/program.h"

namespace telemat {

/// What a value is computed from, and whether it is needed.
struct Lineage {
  bool live = false;
  bool stacked = false;     ///< From an inline operand.
  bool joined = false;      ///< From a concatenation.
  bool multiplied = false;  ///< From a product.
};

/// By value number.
std::vector<Lineage> lineage_of(const Program& program);

inline bool is_inline_operand(const Input& input) {
  return std::holds_alternative<InlineTensor>(input);
}

/// Whether a product of operands with these shapes is small, by is_small_product.
bool multiplies_small_matrices(const MatMulOptions& options, const Shape& a, const Shape& b);

}  // namespace telemat
