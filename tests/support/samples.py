"""Seeded random shapes and values."""

import itertools
import math
import zlib

import ml_dtypes
import numpy as np
from tensors import FLOATS

LENGTHS = (1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 30, 33, 64, 67)
TRANSPOSES = [
    {"transpose_a": a, "transpose_b": b} for a, b in itertools.product((False, True), repeat=2)
]


def seeded(*key):
    """A generator that depends only on `key`, so that any case can be run again alone."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, min_rank=0, max_rank=5, max_elements=5000):
    shape = [pick(rng, LENGTHS) for _ in range(rng.integers(min_rank, max_rank + 1))]
    while math.prod(shape) > max_elements:
        shape[np.argmax(shape)] //= 2
    return tuple(shape)


def broadcastable_to(rng, shape):
    """`shape` with some leading axes dropped and some lengths set to 1."""
    dropped = rng.integers(len(shape) + 1) if rng.random() < 0.3 else 0
    return tuple(1 if rng.random() < 0.25 else length for length in shape[dropped:])


def random_axes(rng, rank):
    """Some axes in any order, some of them negative; none stands for all."""
    axes = rng.permutation(rank)[: rng.integers(rank + 1)]
    return tuple(int(axis) - rank * int(rng.integers(2)) for axis in axes)


def random_array(rng, dtype, shape):
    """Integers over their whole range, so that they wrap, or normal floats."""
    dtype = np.dtype(dtype)
    if dtype in FLOATS:
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def small_whole_numbers(rng, dtype, shape):
    """Values whose float sums are exact, so that one lost or repeated element shows."""
    return np.asarray(rng.integers(-3, 4, shape, np.int8)).astype(dtype)


def special_values(dtype):
    """The values of a type at which operations and conversions are most likely to go wrong."""
    dtype = np.dtype(dtype)
    if dtype == np.bool_:
        return np.array([False, True])
    if dtype not in FLOATS:
        limits = np.iinfo(dtype)
        edges = [0, 1, 2, 3, 7, 127, 128, 255, 256, 2049, 65519, 65520, 2**24 + 1, 2**31, 2**53 + 1]
        edges += [2**60 + 2**36 + 1, limits.max - 1, limits.max, limits.max + 1]
        signed = {sign * x for x in edges for sign in (1, -1)}
        return np.array(sorted(x for x in signed if limits.min <= x <= limits.max), dtype)
    limits = ml_dtypes.finfo(dtype)
    edges = [0, limits.smallest_subnormal, limits.tiny, limits.eps / 2, 0.1, 0.5, 1, 1 + limits.eps]
    edges += [1 + 2.0**-11 + 2.0**-30, 2, 2.5, 3, 127.5, 128, 255.5, 256, 2.0**15, 2.0**31, 2.0**63]
    edges += [limits.max, np.inf]
    with np.errstate(over="ignore"):
        return np.array([s * float(x) for x in edges for s in (1, -1)] + [np.nan]).astype(dtype)


def with_special_values(rng, array, share=0.1):
    specials = rng.choice(special_values(array.dtype), array.shape)
    return np.where(rng.random(array.shape) < share, specials, array)


def factors(rng, dtype, a_shape, b_shape):
    if dtype == np.bool_:  # Sparse, or a long or-of-ands would always be true.
        density = max(a_shape[-1], 2) ** -0.5
        return rng.random(a_shape) < density, rng.random(b_shape) < density
    return random_array(rng, dtype, a_shape), random_array(rng, dtype, b_shape)


def reduction_operand(rng, op, dtype, shape):
    """Values for which `op` does not always give the same answer."""
    values = random_array(rng, dtype, shape)
    if op in ("all", "any"):
        zero = rng.random(shape) < pick(rng, (0, 0.03, 0.5, 0.97, 1))
        return np.where(
            zero, np.zeros((), dtype), np.where(values == 0, np.ones((), dtype), values)
        )
    if op == "prod" and values.dtype in FLOATS:
        near_one = rng.choice((-1, 1), shape) * 2 ** rng.uniform(-0.25, 0.25, shape)
        return np.asarray(near_one).astype(dtype)
    if op == "prod" and values.dtype != np.bool_:
        return np.asarray(values | 1)  # Even factors soon wrap to zero.
    return values
