// The operations as plain loops over doubles, which share nothing with the planner or the kernels.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/inference.h"

namespace telemat::testing {

struct Plain {
  TensorType type;
  std::vector<double> numbers;
  bool exact = true;  ///< No order of its sums could change it.

  /// Rounds or wraps each number to the dtype.
  static Plain of(TensorType type, std::vector<double> numbers);

  InlineTensor tensor() const;
  /// Empty if `bytes` hold these numbers, and otherwise the first difference.
  std::string compare(std::span<const std::byte> bytes) const;
};

/// The operands are exact whole numbers, and inference has given `type`. Empty if some sum on the
/// way could be too large for float32 to hold exactly, or the result is not finite.
std::optional<Plain> evaluate(const Operation& operation, std::span<const Plain> operands,
                              const TensorType& type);

}  // namespace telemat::testing
