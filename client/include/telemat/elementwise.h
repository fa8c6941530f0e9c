// Operations on each element, with NumPy's broadcasting and promotion. At least one operand of a
// call must be a tensor.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "telemat/operand.h"

namespace telemat {

Tensor add(Operand a, Operand b);
Tensor subtract(Operand a, Operand b);
Tensor multiply(Operand a, Operand b);
/// True division: integers give float64.
Tensor divide(Operand a, Operand b);
Tensor power(Operand base, Operand exponent);
/// A NaN in either operand gives NaN.
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);

Tensor equal(Operand a, Operand b);
Tensor not_equal(Operand a, Operand b);
Tensor less(Operand a, Operand b);
Tensor less_equal(Operand a, Operand b);
Tensor greater(Operand a, Operand b);
Tensor greater_equal(Operand a, Operand b);

Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);
Tensor logical_not(Tensor a);
/// `a` where `condition` is not zero, and `b` elsewhere.
Tensor where(Operand condition, Operand a, Operand b);

Tensor negative(Tensor a);
Tensor abs(Tensor a);
Tensor sqrt(Tensor a);
Tensor exp(Tensor a);
Tensor log(Tensor a);
Tensor tanh(Tensor a);
Tensor isnan(Tensor a);

// So that those do not hide the functions on plain numbers.
// NOLINTBEGIN(misc-unused-using-decls)
using std::abs;
using std::exp;
using std::isnan;
using std::log;
using std::sqrt;
using std::tanh;
// NOLINTEND(misc-unused-using-decls)

/// A float cast to an integer saturates, and NaN gives 0.
Tensor astype(Tensor a, DType dtype);

namespace detail {
template <class T>
concept IsTensor = std::same_as<std::remove_cvref_t<T>, Tensor>;

/// The operators apply only where one side is a tensor, so they never capture other types.
template <class A, class B>
concept TensorAndOperand = (IsTensor<A> && std::convertible_to<B, Operand>) ||
                           (IsTensor<B> && std::convertible_to<A, Operand>);
}  // namespace detail

#define TELEMAT_OPERATOR(symbol, function)                   \
  template <class A, class B>                                \
    requires detail::TensorAndOperand<A, B>                  \
  Tensor operator symbol(A&& a, B&& b) {                     \
    return function(std::forward<A>(a), std::forward<B>(b)); \
  }

TELEMAT_OPERATOR(+, add)
TELEMAT_OPERATOR(-, subtract)
TELEMAT_OPERATOR(*, multiply)
TELEMAT_OPERATOR(/, divide)
TELEMAT_OPERATOR(==, equal)
TELEMAT_OPERATOR(!=, not_equal)
TELEMAT_OPERATOR(<, less)
TELEMAT_OPERATOR(<=, less_equal)
TELEMAT_OPERATOR(>, greater)
TELEMAT_OPERATOR(>=, greater_equal)
TELEMAT_OPERATOR(&&, logical_and)
TELEMAT_OPERATOR(||, logical_or)

#undef TELEMAT_OPERATOR

inline Tensor operator-(Tensor a) { return negative(std::move(a)); }
inline Tensor operator!(Tensor a) { return logical_not(std::move(a)); }

}  // namespace telemat
