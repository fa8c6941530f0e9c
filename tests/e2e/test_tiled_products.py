"""A product that feeds a reduction or topk works when it is several times the node's memory.

The values are small whole numbers, so the scores are exact and have many ties.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from backends import BACKENDS, on_backends
from formulas import Input, apply, concatenate
from reference import REDUCTIONS
from refusals import refused
from samples import seeded, small_whole_numbers

MEMORY = {"cpu": "2MiB", "cpu4": "1MiB", "cuda": "16MiB", "cuda4": "8MiB"}
pytestmark = on_backends(
    **{name: replace(BACKENDS[name], device_memory=size) for name, size in MEMORY.items()}
)
AXES = pytest.mark.parametrize("axes", [(), (0,), (1,)], ids=["all", "queries", "table"])


class Search:
    """The table is sharded if there are several devices."""

    def __init__(self, queries, rows):
        rng = seeded("search")
        self.queries = Input(small_whole_numbers(rng, "float32", (queries, 8)), whole=True)
        self.table = Input(small_whole_numbers(rng, "float32", (rows, 8)))
        self.product = self.queries @ self.table.T
        own = (self.queries * self.queries).sum(1, keepdims=True)
        self.distances = own - 2 * self.product + (self.table * self.table).sum(1)


search_of = cache(Search)


@pytest.fixture(scope="module", autouse=True)
def _forget_the_scores():
    yield
    search_of.cache_clear()


@pytest.fixture
def search(runner, client):
    search = search_of(2003, 12_007) if runner.on_gpu else search_of(701, 4001)
    memory = sum(device.memory_limit_bytes for device in client.status().devices)
    assert search.product.array.nbytes > 2.5 * memory
    return search


@AXES
def test_every_reduction(runner, search, axes):
    distances = search.distances
    operands = {
        "prod": apply("where", distances > 60, -1, 1),
        "all": distances > 4,
        "any": distances < 5,
    }
    runner.check_each(*(operands.get(op, distances).reduce(op, *axes) for op in REDUCTIONS))


@AXES
def test_a_bare_product_or_its_transpose(runner, search, axes):
    flipped = search.table @ search.queries.T
    products = (search.product, search.product.T, flipped)
    runner.check_each(*(each.reduce("argmax", *axes, keepdims=True) for each in products))


@AXES
def test_two_consumers(runner, search, axes):
    runner.check(*(search.distances.reduce(op, *axes) for op in ("min", "argmin")))


def test_consumers_along_different_axes(runner, search):
    runner.check(search.distances.reduce("argmin", 0), search.product.reduce("max", 1))


@pytest.mark.parametrize("axis", [0, 1])
def test_topk(runner, search, axis):
    ks = (1, 10, 40) if axis else (1, 5)
    runner.check_each(*(search.distances.topk(k, axis, smallest=True) for k in ks))


def test_a_table_with_recent_rows(runner, search):
    table = concatenate([search.table, search.queries[:50] * 2])
    runner.check((search.queries @ table.T).reduce("argmax", 1))


def test_a_bias_and_a_floor_in_the_tiles(runner, search):
    bias = search.table.sum(1)
    runner.check(apply("maximum", search.product + bias, 1).sum(1))


def test_an_intermediate_that_cannot_fit(runner, search):
    scores = search.product
    for value, place in ((scores, runner.new_ref()), ((scores @ scores.T @ scores).sum(), None)):
        with refused("OUT_OF_MEMORY"):
            runner.execute(value, places=[place])
    runner.check(search.queries + np.float32(1))


def test_a_narrow_function_of_the_scores_may_have_two_users(runner, search):
    positive = search.product > 0
    runner.check(positive.sum(0), positive.sum(1))


def test_a_slice_of_the_scores_is_a_product_of_slices(runner, search):
    scores = search.distances
    runner.check_each(scores[:, 1:].reduce("argmin", 1), scores[3:9], scores[::2, 7::3].sum(0))


def test_a_tensor_that_is_joined_to_itself_can_be_kept(runner, search):
    half = search.queries @ search.table[: 400 if runner.on_gpu else 200].T
    runner.check(concatenate([half, half]), keep=True)
