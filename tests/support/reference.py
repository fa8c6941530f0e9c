"""What each operation should give: NumPy 2, with telemat's differences and rounding bounds.

A float result is right if it is the rounding of some number within the bound of the true value.
The bounds follow from the arithmetic; u is the unit roundoff of the accumulator.
"""

import math

import numpy as np
from tensors import BFLOAT16, FLOATS

REDUCTIONS = (
    *("sum", "prod", "mean", "min", "max", "argmin", "argmax"),
    *("var", "std", "sum_squares", "norm", "all", "any"),
)
PICKS = ("min", "max", "argmin", "argmax")


def promote(*operands):
    """The common type of arrays and Python scalars."""
    dtypes = [x.dtype for x in operands if hasattr(x, "dtype")]
    scalars = [x for x in operands if not hasattr(x, "dtype")]
    common = np.result_type(*(np.float16 if d == BFLOAT16 else d for d in dtypes), *scalars)
    if common == np.float16 and BFLOAT16 in dtypes:
        return np.dtype("float32") if np.dtype("float16") in dtypes else BFLOAT16
    return common


def add(a, b):
    dtype = promote(a, b)
    with np.errstate(all="ignore"):
        return np.asarray(np.asarray(a).astype(dtype) + np.asarray(b).astype(dtype))


def assert_same(actual, expected):
    """Same type, shape and bits, except that any NaN stands for any other."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() == expected.tobytes():
        return
    bits = f"u{actual.dtype.itemsize}"
    wrong = actual.view(bits) != expected.view(bits)
    if actual.dtype in FLOATS:
        wrong = wrong & ~(np.isnan(actual) & np.isnan(expected))
    _assert_none(wrong, actual, expected)


def assert_within(actual, dtype, truth, bound):
    truth = np.asarray(truth)
    assert (actual.dtype, actual.shape) == (dtype, truth.shape)
    with np.errstate(all="ignore"):
        bound = np.where(np.isfinite(truth), bound, 0)
        low, high = (
            np.asarray(edge, np.float64).astype(dtype).astype(np.float64)
            for edge in (truth - bound, truth + bound)
        )
        value = actual.astype(np.float64)
        right = ((low <= value) & (value <= high)) | (np.isnan(value) & np.isnan(truth))
    _assert_none(~right, actual, truth)


def _assert_none(wrong, actual, expected):
    if wrong.any():
        at = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements of {actual.dtype}{list(actual.shape)} are "
            f"wrong; at {at} got {actual[at]}, expected {expected[at]}"
        )


def _roundoff(dtype):
    return 2.0**-53 if dtype == np.float64 else 2.0**-24


def _widen(array, dtype):
    """`array` in a type much more precise than the accumulator for a result of `dtype`."""
    if array.dtype in FLOATS or dtype != np.float64:
        array = array.astype(np.float64)
    return array.astype(np.longdouble) if dtype == np.float64 else array


def _as_rows(array, axes, keepdims):
    """`array` in the result's shape, with one more axis that runs over the reduced elements."""
    reduced = sorted(axis % array.ndim for axis in axes) or list(range(array.ndim))
    kept = [axis for axis in range(array.ndim) if axis not in reduced]
    shown = range(array.ndim) if keepdims else kept
    shape = [1 if axis in reduced else array.shape[axis] for axis in shown]
    count = math.prod(array.shape[axis] for axis in reduced)
    return array.transpose(kept + reduced).reshape([*shape, count])


def is_exact(op, dtype):
    wraps = op in ("sum", "prod", "sum_squares") and dtype not in FLOATS
    return wraps or op in (*PICKS, "all", "any")


def exact_reduction(op, array, axes=(), keepdims=False):
    """The result of a reduction that `is_exact`."""
    rows = _as_rows(array, axes, keepdims)
    if op in ("all", "any"):
        return np.asarray(getattr(np, op)(rows != 0, axis=-1))
    if op in PICKS:
        comparable = rows.astype(np.float32) if rows.dtype == BFLOAT16 else rows
        picked = np.asarray(getattr(np, op)(comparable, axis=-1))
        return picked.astype(np.int64 if op.startswith("arg") else array.dtype)
    rows = rows.astype(np.int64)
    if op == "sum_squares":
        return np.asarray((rows * rows).sum(axis=-1))
    return np.asarray(getattr(np, op)(rows, axis=-1))


def _rounded_reduction(op, rows, u, ddof):
    """The true result over the last axis, and a bound on the error before the last rounding."""
    n = rows.shape[-1]
    if op == "prod":
        product = rows.prod(axis=-1)
        return product, 2 * n * u * abs(product)
    # A tree has log2(n) levels. Allow 16 roundings for each, since the leaves are runs.
    gamma = u * (min(n, 16 * math.log2(n + 1)) + 2)
    if op in ("sum", "mean"):
        divisor = n if op == "mean" else 1
        return rows.sum(axis=-1) / divisor, gamma * abs(rows).sum(axis=-1) / divisor
    squares = (rows * rows).sum(axis=-1)
    if op == "sum_squares":
        return squares, gamma * squares
    if op == "norm":
        return np.sqrt(squares), gamma * np.sqrt(squares)
    # Stable one-pass methods lose accuracy as the condition number, sqrt(squares / deviations).
    deviations = ((rows - rows.sum(axis=-1, keepdims=True) / n) ** 2).sum(axis=-1)
    divisor = max(n - ddof, 0)
    variance = deviations / divisor
    bound = 4 * gamma * (np.sqrt(deviations * squares) + gamma * squares) / divisor
    if op == "var":
        return variance, bound
    return np.sqrt(variance), np.fmin(np.sqrt(bound), bound / np.sqrt(variance))


def assert_reduction(actual, op, array, axes=(), keepdims=False, ddof=0):
    if is_exact(op, array.dtype):
        assert_same(actual, exact_reduction(op, array, axes, keepdims))
        return
    dtype = array.dtype if array.dtype in FLOATS else np.dtype("float64")
    rows = np.ascontiguousarray(_widen(_as_rows(array, axes, keepdims), dtype))
    with np.errstate(all="ignore"):
        truth, bound = _rounded_reduction(op, rows, _roundoff(dtype), ddof)
    assert_within(actual, dtype, truth, bound)


def integer_product(a, b, dtype=None):
    dtype = promote(a, b) if dtype is None else dtype
    return np.asarray(np.matmul(a.astype(dtype), b.astype(dtype)))


def assert_product(
    actual, a, b, transpose_a=False, transpose_b=False, out_dtype=None, precision=None
):
    a = a.mT if transpose_a and a.ndim > 1 else a
    b = b.mT if transpose_b and b.ndim > 1 else b
    common = promote(a, b)
    dtype = common if out_dtype is None else np.dtype(out_dtype)
    if dtype not in FLOATS:
        assert_same(actual, integer_product(a, b, dtype))
        return
    # k additions in any order, at 2u each because tensor cores truncate. The same again for
    # float64, where the reference is no more precise than the result.
    gamma = (a.shape[-1] + 2) * 2 * _roundoff(dtype) * (2 if dtype == np.float64 else 1)
    if precision == "tf32" and common == np.float32:
        gamma += 2.0**-9 + 2.0**-20  # Both operands may be cut to 11 bits.
    if precision == "fast" and common == np.float32:
        gamma += 3 * 2.0**-22  # Both may be cut to 22 bits, and their low parts are not multiplied.
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        truth, bound = a @ b, gamma * (abs(a) @ abs(b))
    assert_within(actual, dtype, truth, bound)
