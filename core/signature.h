// The dtypes in which an elementwise operation works.
#pragma once

#include "core/inference.h"

namespace telemat {

struct Signature {
  std::vector<DType> operands;  ///< What each is cast to first.
  DType result;
};

/// Refuses dtypes that the operation lacks, and bare numbers that do not fit.
StatusOr<Signature> signature_of(ElementwiseOp op, std::span<const ValueType> operands);

/// The dtype in which these operands meet.
DType common_dtype(std::span<const ValueType> operands);

/// A bare operand as one element of the dtype that its signature gives it, in the low bytes.
StatusOr<std::uint64_t> operand_bits(const Scalar& scalar, DType dtype);

}  // namespace telemat
