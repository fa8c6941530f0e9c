"""What the seeded random numbers should be, from a Philox4x32-10 written in NumPy."""

import math

import ml_dtypes
import numpy as np
from reference import assert_within

WORD = 2**32 - 1


def philox(counter, key):
    """Four 32-bit words from four words of a counter, which may be arrays, and two of a key."""
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    for turn in range(10):
        k0, k1 = (key[0] + turn * 0x9E3779B9) & WORD, (key[1] + turn * 0xBB67AE85) & WORD
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & WORD, (p0 >> 32) ^ c3 ^ k1, p0 & WORD
    return c0, c1, c2, c3


def _fractions(positions, stream, seed, digits):
    words = philox((positions & WORD, positions >> 32, stream, 0), (seed & WORD, seed >> 32))
    halves = (words[0] | words[1] << 32, words[2] | words[3] << 32)
    return [(half >> (64 - digits)) / 2.0**digits for half in halves]


def _positions(shape, first=0):
    return (first + np.arange(math.prod(shape), dtype=np.uint64)).reshape(shape)


def uniform(dtype, shape, seed, first=0):
    digits = ml_dtypes.finfo(dtype).nmant + 1
    return np.asarray(_fractions(_positions(shape, first), 0, seed, digits)[0]).astype(dtype)


def normal(dtype, shape, seed):
    """A function that judges an array. Near a zero of the cosine, ulps are the radius's."""
    fractions = _fractions(_positions(shape), 1, seed, 53)
    radial, turns = (np.asarray(each, np.longdouble) for each in fractions)
    radius = np.sqrt(-2 * np.log(1 - radial))
    truth = radius * np.cos(8 * np.arctan(np.longdouble(1)) * turns)
    return lambda actual: assert_within(actual, np.dtype(dtype), truth, 8 * 2.0**-52 * radius)
