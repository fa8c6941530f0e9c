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
  bool exact = true;  ///< Whole numbers, which no backend or order of sums could change.

  /// Rounds or wraps each number to the dtype.
  static Plain of(TensorType type, std::vector<double> numbers);
  static Plain of(const Scalar& scalar);

  InlineTensor tensor() const;
  /// Empty if `bytes` hold these numbers, and otherwise the first difference.
  std::string compare(std::span<const std::byte> bytes) const;
};

/// The operands are exact whole numbers, and inference has given `type`. Empty if some number on
/// the way could be too large for float32 to hold exactly, the result is not finite, or the job
/// would fail.
std::optional<Plain> evaluate(const Operation& operation, std::span<const Plain> operands,
                              const TensorType& type);

}  // namespace telemat::testing
