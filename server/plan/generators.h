// The tensors that are made out of nothing, as formulas of their elements' positions. So each
// element is the same however the tensor is later cut. None is empty.
#pragma once

#include "core/sequences.h"
#include "server/plan/formula.h"

namespace telemat {

Formula full(const Scalar& value, const TensorType& type);
Formula eye(const Eye& how);
Formula arange(const Progression& progression, DType dtype);
Formula random(const Random& how);

}  // namespace telemat
