// Inference for the operations that make a tensor out of nothing.
#pragma once

#include "core/inference.h"

namespace telemat {

/// Element i of an arange is start + i * step, in int64 if both are integers and else in float64.
struct Progression {
  Scalar start, step;
  std::int64_t count = 0;
};

StatusOr<Progression> progression_of(std::span<const ValueType> operands);

StatusOr<TensorType> result_of(const Full& full, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Eye& eye, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Arange& arange, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Random& random, std::span<const ValueType> operands);

}  // namespace telemat
