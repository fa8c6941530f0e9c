"""What reductions, products, topk and segment_sum should give.

A result is an array if it is known to the bit, as a float sum of small whole numbers is, and
otherwise a function that judges an array.
"""

import numpy as np
import reference
from reference_elementwise import astype, has_negative_zero, native, with_either_zero
from tensors import FLOATS


def _is_whole(array):
    array = native(array)
    return bool((array == np.trunc(array)).all())


def _sums_exactly(magnitudes, dtype):
    """Whether whole numbers whose absolute values sum to `magnitudes` add up without rounding."""
    return bool(np.all(magnitudes <= 2 ** (53 if dtype == np.float64 else 24)))


def reduction(op, array, axes=(), keepdims=False, ddof=0):
    if reference.is_exact(op, array.dtype):
        result = reference.exact_reduction(op, array, axes, keepdims)
        free = op in ("min", "max") and has_negative_zero(array)
        return with_either_zero(result, free & (result == 0))
    if op == "sum" and _is_whole(array):
        over = {"axis": tuple(axes) or None, "keepdims": keepdims}
        terms = native(array)
        if _sums_exactly(abs(terms).sum(dtype=np.float64, **over), array.dtype):
            total = astype(terms.sum(dtype=np.float64, **over) + 0.0, array.dtype)
            return with_either_zero(total, np.signbit(terms).all(**over) & (total == 0))
    return lambda actual: reference.assert_reduction(actual, op, array, axes, keepdims, ddof)


def product(a, b, out_dtype=None):
    common = reference.promote(a, b)
    dtype = common if out_dtype is None else np.dtype(out_dtype)
    if dtype not in FLOATS:
        return reference.integer_product(a, b, dtype)
    left, right = (x.astype(np.float64) for x in (a, b))
    with np.errstate(all="ignore"):
        truth = left @ right + 0.0
        most = a.shape[-1] * abs(left).max(initial=0) * abs(right).max(initial=0)
    if _is_whole(left) and _is_whole(right) and _sums_exactly(most, dtype):
        return astype(truth, dtype)
    return lambda actual: reference.assert_product(actual, a, b, out_dtype=out_dtype)


def ranking(array, axis, smallest):
    """The indices along `axis` from the best element to the worst. NumPy too sorts NaN last."""
    if smallest:
        return np.argsort(native(array), axis, kind="stable")
    rising = np.argsort(np.flip(native(array), axis), axis, kind="stable")
    return array.shape[axis] - 1 - np.flip(rising, axis)


def segment_sum(rows, labels, segments):
    order = np.argsort(labels, kind="stable")
    present, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)

    def by_segment(values):
        result = np.zeros((segments, *values.shape[1:]), values.dtype)
        result[present] = values
        return result

    def sums(terms):
        with np.errstate(all="ignore"):
            return by_segment(np.add.reduceat(terms, starts) + 0 if len(terms) else terms)

    if rows.dtype not in FLOATS:
        return sums(rows[order].astype(np.int64))
    double = rows.dtype == np.float64
    terms = native(rows)[order].astype(np.longdouble if double else np.float64)
    truth, magnitudes = sums(terms), sums(abs(terms))
    if _is_whole(rows) and _sums_exactly(magnitudes, rows.dtype) and not has_negative_zero(rows):
        return astype(truth.astype(np.float64), rows.dtype)
    # The roundings of a tree whose leaves are runs, as for a reduction.
    n = by_segment(counts).reshape(-1, *[1] * (rows.ndim - 1))
    gamma = 2.0 ** (-53 if double else -24) * (np.minimum(n, 16 * np.log2(n + 1)) + 2)
    return lambda actual: reference.assert_within(actual, rows.dtype, truth, gamma * magnitudes)
