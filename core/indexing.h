// Inference for the operations that pick, join and rearrange elements.
#pragma once

#include "core/inference.h"

namespace telemat {

/// `count` indices, `step` apart, the first at `first`.
struct Stride {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

/// What a range whose step is not 0 picks from an axis. With under two indices, the step is 1.
Stride resolve_range(const Range& range, std::int64_t length);

StatusOr<TensorType> result_of(const Reshape& reshape, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Slice& slice, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Broadcast& how, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Concatenate& how, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const Take& take, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const TakeAlongAxis& take, std::span<const ValueType> operands);
StatusOr<TensorType> result_of(const SegmentSum& sum, std::span<const ValueType> operands);

}  // namespace telemat
