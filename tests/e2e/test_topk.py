"""topk gives the start of a stable sort, in which NaN is greatest and the two zeros are equal."""

import itertools

import numpy as np
import pytest
from formulas import Input
from reference import assert_same
from samples import random_array, seeded, small_whole_numbers, special_values, with_special_values
from tensors import DTYPES

KS = (0, 1, 10, 32, 33, 100, 256, 257, 3000)


def tops(x, ks, axis=None, directions=(False, True)):
    """Values and indices for each of `ks` that the axis is long enough for."""
    length = x.array.shape[-1 if axis is None else axis]
    cases = itertools.product(sorted({k for k in ks if k <= length}), directions)
    return [value for k, smallest in cases for value in x.topk(k, axis, smallest)]


def patterns(rng, length):
    """A row for each kind of order that a selection might stumble on."""
    ramp = np.arange(length, dtype=np.float32)
    noise = rng.standard_normal(length, np.float32)
    rows = [noise, ramp, -ramp, ramp * 0, ramp % 7, ramp // 50, 1 + noise * np.float32(1e-6)]
    rows += [np.full(length, x) for x in (np.nan, np.inf, -np.inf)]
    rows += [rng.choice([0.0, -0.0], length), rng.choice([np.nan, -np.nan, np.inf, 1], length)]
    return np.array(rows, np.float32)


def test_a_known_answer(runner):
    x = Input(np.float32([1, np.nan, -0.0, 3, 0.0, 3, -np.inf, -np.nan]))
    assert_same(runner.evaluate(x.topk(8)[1])[0], np.int64([1, 7, 3, 5, 0, 2, 4, 6]))
    assert_same(runner.evaluate(x.topk(8, smallest=True)[1])[0], np.int64([6, 2, 4, 0, 3, 5, 1, 7]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type(runner, dtype):
    rng = seeded("topk", dtype)
    noise = random_array(rng, dtype, (701,))
    rows = [noise, with_special_values(rng, noise), rng.choice(special_values(dtype), 701)]
    rows += [np.full(701, x, dtype) for x in (special_values(dtype)[0], special_values(dtype)[-1])]
    runner.check(*tops(Input(np.array(rows)), (1, 10, 100, 701)))


@pytest.mark.parametrize("length", [1, 2, 31, 33, 257, 1000, 3000, 8193])
def test_every_k_and_order(runner, length):
    runner.check(*tops(Input(patterns(seeded(length), length)), (*KS, length)))


def test_along_the_first_axis_which_shards_cut(runner):
    """With four devices, many of these ks exceed the length of a shard."""
    for length in (3, 41, 1001, 5003):
        x = Input(patterns(seeded(length), length).T.copy())
        runner.check(*tops(x, (*KS, length), axis=0))


def test_each_of_three_axes(runner):
    x = Input(small_whole_numbers(seeded("axes"), "float32", (37, 35, 41)))
    runner.check(*(value for axis in (0, 1, 2, -3) for value in tops(x, (1, 10, 35), axis)))


def test_no_rows_or_no_elements(runner):
    none = Input(np.zeros((0, 5), np.float32))
    runner.check(*none.topk(3), *none.topk(0, axis=0))


@pytest.mark.parametrize("kind", ["noise", "ties", "rising", "falling"])
def test_a_long_row(runner, kind):
    length = 5_000_011 if runner.on_gpu else 200_003
    rng, ramp = seeded("long"), np.arange(length, dtype=np.float32)
    row = {
        "noise": lambda: rng.standard_normal(length, np.float32),
        "ties": lambda: small_whole_numbers(rng, "float32", (length,)),
        "rising": lambda: ramp,
        "falling": lambda: -ramp,
    }[kind]()
    x = Input(row)
    runner.check(*tops(x, (1, 10, 100, 257, 3000), directions=[kind == "ties"]))
    runner.check(*tops(x[: length // 3 * 3].reshape(3, -1), (10, 257), directions=[False]))


def test_a_whole_long_row_is_sorted(runner):
    length = 1_000_003 if runner.on_gpu else 70_001
    runner.check(*Input(random_array(seeded("sort"), "float16", (length,))).topk(length))


@pytest.mark.parametrize("length", [3, 17, 64])
def test_many_short_rows(runner, length):
    rows = (6_000_000 if runner.on_gpu else 210_003) // length
    x = Input(small_whole_numbers(seeded(length), "float32", (rows, length)))
    runner.check(*tops(x, (1, 3, 10), directions=[False]))


def test_operands_that_are_computed(runner):
    rng = seeded("computed")
    x, row = (Input(small_whole_numbers(rng, "float32", shape)) for shape in ((70, 1003), (1003,)))
    operands = [abs(x - row), x.T, x[::-1, 1::3], row.broadcast_to(70, 1003), x @ x.T]
    runner.check_each(*(each.topk(33, axis) for each in operands for axis in (0, 1)))
    values, indices = x.topk(10)
    runner.check_each(values, indices, values.sum(1), indices[:, ::-1] + 1, values.topk(2, 0))
    runner.check(values, indices, shard=True)
