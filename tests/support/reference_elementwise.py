"""What each elementwise operation should give: NumPy 2, with telemat's differences.

A result is an array if it is known to the bit, and otherwise a function that judges an array.
"""

import numpy as np
from reference import assert_same, assert_within, promote
from tensors import BFLOAT16, FLOATS

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
UNARY = ("negative", "abs", "sqrt", "exp", "log", "tanh", "logical_not", "isnan")
BINARY = (
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"),
    *(*COMPARISONS, "logical_and", "logical_or"),
)
ULPS = 4
# What NumPy raises for an operation that it refuses, and telemat's reason for the same.
REASONS = {TypeError: "BAD_DTYPE", OverflowError: "BAD_VALUE", ValueError: "BAD_VALUE"}


def native(x):
    """`x` with bfloat16, which is not NumPy's own, widened to float32."""
    return x.astype(np.float32) if hasattr(x, "dtype") and x.dtype == BFLOAT16 else x


def astype(array, dtype):
    array, dtype = native(np.asarray(array)), np.dtype(dtype)
    with np.errstate(all="ignore"):
        if array.dtype.kind == "f" and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            wide = np.where(np.isnan(array), 0, array).astype(np.longdouble)
            array = np.clip(wide, np.longdouble(limits.min), np.longdouble(limits.max))
        return np.asarray(array).astype(dtype)


def has_negative_zero(array):
    return array.dtype in FLOATS and bool(((array == 0) & np.signbit(array)).any())


def with_either_zero(expected, free):
    """`expected`, but where `free` is true a zero may have either sign."""
    if not np.any(free):
        return expected
    return lambda actual: assert_same(np.where(free & (actual == 0), expected, actual), expected)


def _within_ulps(op, dtype, operands):
    """The ulps are those of float32 for the narrower types, which are rounded from it."""
    doubles = [astype(x, dtype).astype(np.float64) for x in operands]
    truth = np.asarray(getattr(np, op)(*doubles))
    if dtype == np.float64:  # Not for infinities: glibc's powl(-inf, -2**63) is inf.
        longer = getattr(np, op)(*(x.astype(np.longdouble) for x in doubles))
        truth = np.where(np.isinf(doubles[0]), truth, longer)
    limits = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    bound = np.where(truth == 0, 0, ULPS * (limits.eps * abs(truth) + limits.smallest_subnormal))

    def judge(actual):
        assert_within(actual, dtype, truth, bound)
        assert_same(np.signbit(actual[truth == 0]), np.signbit(truth[truth == 0]))

    return judge


def _where(condition, a, b):
    dtype = promote(a, b)
    if dtype not in FLOATS:  # numpy.where would wrap a bare number that does not fit.
        a, b = np.asarray(a, dtype), np.asarray(b, dtype)
    return np.where(astype(condition, bool), astype(a, dtype), astype(b, dtype))


def numpy_result(op, *operands):
    """NumPy's own result, whose last bits are not the specification for every operation."""
    if op == "where":
        return _where(*operands)
    in_bfloat16 = promote(*operands) == BFLOAT16 and not op.startswith("logical")
    if in_bfloat16:
        operands = [astype(x, BFLOAT16) for x in operands]
    with np.errstate(all="ignore"):
        result = np.asarray(getattr(np, op)(*map(native, operands)))
        return result.astype(BFLOAT16) if in_bfloat16 and result.dtype in FLOATS else result


def elementwise(op, *operands):
    result = numpy_result(op, *operands)
    if result.dtype not in FLOATS:
        return result
    with np.errstate(all="ignore"):
        if op in ("exp", "log", "tanh", "power"):
            return _within_ulps(op, result.dtype, operands)
        if op in ("maximum", "minimum"):
            a, b = (astype(x, result.dtype) for x in operands)
            return with_either_zero(result, (a == b) & (np.signbit(a) != np.signbit(b)))
    return result
