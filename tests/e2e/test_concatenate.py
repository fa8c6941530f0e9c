"""Joined tensors agree with NumPy, whatever they are made of and whatever reads them."""

import itertools

import numpy as np
import pytest
from formulas import Input, concatenate, full
from samples import random_array, seeded, small_whole_numbers, special_values
from tensors import DTYPES


def part(dtype, shape, seed=0, whole=False):
    return Input(random_array(seeded(shape, seed), dtype, shape), whole)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_each_axis(runner, dtype):
    values = []
    for axis, lengths in itertools.product((0, 1, 2, -1), ((16, 32), (5, 0, 1, 14), (3,), (0, 0))):
        shapes = [tuple(np.insert([9, 8], axis % 3, length).tolist()) for length in lengths]
        parts = [part(dtype, shape, i, whole=i == 2) for i, shape in enumerate(shapes)]
        values.append(concatenate(parts, axis))
    runner.check(*values)


def test_mixed_types(runner):
    parts = {dtype: Input(special_values(dtype)) for dtype in DTYPES}
    mixtures = [*itertools.product(DTYPES, repeat=2), *itertools.permutations(DTYPES[1:8], 3)]
    runner.check(*(concatenate([parts[d] for d in each]) for each in runner.some(mixtures, 30)))


def test_an_empty_part_still_widens(runner):
    runner.check(concatenate([part("int8", (5, 2)), part("float32", (0, 2))]))


def test_many_parts(runner):
    x = part("float32", (40, 40))
    rows = [x[i % 40 : i % 40 + 1 + i % 3] for i in range(300)]
    runner.check(concatenate(rows), concatenate([row.T for row in rows], 1), concatenate([x] * 70))
    runner.check(concatenate([part("float32", (i % 4, 3), i, whole=True) for i in range(200)]))


def test_parts_that_are_views_chains_and_joins(runner):
    x, y = part("float32", (70, 70)), part("float32", (70, 70), 1, whole=True)
    parts = [x.T, y[::-2], x + y, x[:1].broadcast_to(3, 70), full("float32", (2, 70), 1.5)]
    blocks = concatenate([concatenate([x, y], 1), concatenate([y.T, x], 1)])
    joined = concatenate(parts)
    runner.check_each(joined, blocks, blocks + blocks.T, joined[60:150:7], joined.reshape(70, -1))
    runner.check_each(joined + concatenate(parts[::-1]), joined.T, joined[::-1], joined[72:75])


@pytest.fixture(scope="module")
def tables():
    rng = seeded("tables")
    shapes = ((20_011, 32), (37, 32), (9_001, 32), (6, 32))
    return [small_whole_numbers(rng, "float32", shape) for shape in shapes]


@pytest.mark.parametrize("order", [(0, 1), (1, 0, 2)], ids=["large-small", "small-large-large"])
@pytest.mark.parametrize("axis", [0, 1])
def test_large_tables_feed_every_kind_of_operation(runner, tables, order, axis):
    """The first table is sharded if there are several devices, and the others are not."""
    parts = [Input(tables[i].T.copy() if axis else tables[i], whole=i > 0) for i in order]
    joined = concatenate(parts, axis)
    table, queries = joined.T if axis else joined, Input(tables[3], whole=True)
    rows = len(table.array)
    picks = np.array([0, 36, 37, 20_010, 20_011, 20_047, -1, -rows, 12_345])
    runner.check_each(
        *(table @ queries.T, table.T @ table, (queries @ table.T).topk(10)),
        *(table.sum(*axes) for axes in ((), (0,), (1,))),
        *(table.reduce("argmin", *axes) for axes in ((), (0,), (1,))),
        *(table.reduce("var", 0), table.take(picks), table.take(np.array([31, 0]), 1)),
        *(table[:, :2].topk(40, axis=0), table.sum(1).topk(40), table[::9].topk(3)),
        table.take((queries @ table.T).topk(3)[1]),
        table.segment_sum(np.arange(rows) % 5, 5),
    )
    runner.check(joined, keep=True)
    runner.check(joined, shard=True)
