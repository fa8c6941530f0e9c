"""Reductions of a sharded tensor meet the same bounds as those of a whole one."""

import itertools

import numpy as np
import pytest
from backends import on_several_devices
from placement import layout
from programs import named, reduce_node, transpose_node
from reference import PICKS, REDUCTIONS, assert_reduction, assert_same, assert_within
from samples import (
    pick,
    random_array,
    random_axes,
    random_shape,
    reduction_operand,
    seeded,
    small_whole_numbers,
)
from tensors import DTYPES
from waiting import in_parallel

pytestmark = on_several_devices()


def check_reduction(client, op, array, ref=None, **options):
    actual = client.reduce(op, ref or client.sharded(array), **options)
    assert_reduction(actual, op, array, **options)


def first_rows(client, rows):
    """Where the shards of a tensor with this many rows start."""
    return [shard.first_row for shard in client.info(client.sharded(np.zeros(rows))).shards]


@pytest.mark.parametrize("op", REDUCTIONS)
def test_every_type_over_the_rows(client, op):
    def check(dtype):
        array = reduction_operand(seeded(op, dtype), op, dtype, (67, 13))
        check_reduction(client, op, array, axes=[0])

    in_parallel(check, DTYPES)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_random_shapes_and_axes(client, op):
    def check(case):
        rng = seeded(op, case)
        shape = (pick(rng, (2, 3, 5, 16, 67)), *random_shape(rng, 0, 3, 300))
        options = {"axes": random_axes(rng, len(shape)), "keepdims": pick(rng, (False, True))}
        if op in ("var", "std"):
            options["ddof"] = pick(rng, (0, 1))
        check_reduction(client, op, reduction_operand(rng, op, case[1], shape), **options)

    in_parallel(check, itertools.product(range(12), ("int8", "float32")))


@pytest.mark.parametrize("op", ["sum", "argmax", "var"])
def test_every_set_of_axes_of_every_transpose(client, op):
    """There are many ties, and after a transpose the first of them may be in any shard."""
    array = small_whole_numbers(seeded(op), "float32", (11, 5, 6))
    ref = client.sharded(array)

    def check(case):
        order, axes = case
        nodes = [transpose_node(0, order), reduce_node(op, 1, axes=axes)]
        assert_reduction(client.evaluate([ref], nodes)[0], op, array.transpose(order), axes)

    sets = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]
    in_parallel(check, itertools.product(itertools.permutations(range(3)), sets))


@pytest.mark.parametrize("shape", [(3_000_017,), (700_001, 3), (1499, 1511), (5, 400_009)], ids=str)
def test_millions_of_elements_each_count_once(client, shape):
    numbers = small_whole_numbers(seeded(shape), "float32", shape)
    ref = client.sharded(numbers)
    for axis in (None, *range(len(shape))):
        axes = [] if axis is None else [axis]
        assert_same(client.reduce("sum", ref, axes=axes), numbers.sum(axis))
    assert_same(client.reduce("argmax", ref, axes=[0]), numbers.argmax(0))


@pytest.mark.parametrize(
    ("op", "extreme"), [("argmax", 1), ("argmin", -1), ("argmax", np.nan), ("argmin", np.nan)]
)
def test_the_first_of_ties_across_a_boundary_wins(client, op, extreme):
    firsts = [row + step for row in first_rows(client, 101)[1:] for step in (-1, 0)]
    array = np.zeros((101, len(firsts)), np.float32)
    for column, row in enumerate(firsts):
        array[row:, column] = extreme
    ref = client.sharded(array)
    assert_same(client.reduce(op, ref, axes=[0]), np.int64(firsts))
    assert_same(client.reduce(op, ref), np.int64(firsts[0] * len(firsts)))
    nodes = [transpose_node(0), reduce_node(op, 1)]
    assert_same(client.evaluate([client.sharded(array[:, ::-1])], nodes)[0], np.int64(firsts[-1]))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_a_nan_or_an_infinity_in_any_one_shard(client, op):
    cases = list(itertools.product(first_rows(client, 101), (np.nan, np.inf, -np.inf)))
    array = reduction_operand(seeded(op), op, "float32", (101, len(cases) + 1))
    for column, (row, special) in enumerate(cases):
        array[row, column] = special
    ref = client.sharded(array)
    check_reduction(client, op, array, ref, axes=[0])
    check_reduction(client, op, array, ref)


@pytest.mark.parametrize("op", PICKS)
def test_values_at_the_limits_of_their_type(client, op):
    for limits in (np.int64([-(2**63), 2**63 - 1]), np.float32([-np.inf, np.inf])):
        check_reduction(client, op, np.tile(limits, (50, 1)), axes=[0])


@pytest.mark.parametrize("op", ["all", "any"])
def test_one_shard_decides_all_and_any(client, op):
    starts = first_rows(client, 101)
    array = np.full((101, len(starts) + 1), op == "all")
    array[starts, range(len(starts))] = op == "any"
    expected = np.array([op == "any"] * len(starts) + [op == "all"])
    assert_same(client.reduce(op, client.sharded(array), axes=[0]), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_partial_results_of_halves_are_float32(client, dtype):
    array = np.zeros((256, 2), dtype)
    array[:128, 0], array[128:, 0] = 2**15, -(2**15)  # Each shard's sum overflows float16.
    array[[0, 1, -1], 1] = 2048, 1, -2048  # The first shard's sum rounds to 2048.
    assert_same(client.reduce("sum", client.sharded(array), axes=[0]), np.array([0, 1], dtype))
    large = client.sharded(np.full(2**14, 256, dtype))
    assert_same(client.reduce("mean", large), np.array(256, dtype))
    assert_same(client.reduce("norm", large), np.array(2**15, dtype))


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e9), ("int64", 1e9)])
def test_variance_with_a_large_offset(client, dtype, offset):
    """The trend gives each shard a mean of its own."""
    noise = 2 * seeded("offset").standard_normal((501, 601)) + np.linspace(-3, 3, 501)[:, None]
    array = (offset + noise).astype(dtype)
    ref, centred = client.sharded(array), array.astype(np.float64) - offset
    result = np.dtype("float32" if dtype == "float32" else "float64")
    tolerance = 8 * offset * np.finfo(result).eps

    def check(case):
        axes, op = case
        truth = getattr(np, op)(centred, axis=axes)
        assert_within(client.reduce(op, ref, axes=axes), result, truth, tolerance * truth)

    in_parallel(check, itertools.product([(0,), (0, 1)], ("var", "std")))


@pytest.mark.parametrize(
    ("ddof", "expected"), [(0, 2), (1, 2.5), (4, 10), (5, np.inf), (9, np.inf)]
)
def test_degrees_of_freedom_are_taken_from_the_whole_count(client, ddof, expected):
    variance = client.reduce("var", client.sharded(np.arange(5.0)), ddof=ddof)
    assert variance == pytest.approx(expected, rel=1e-14)


def test_integers_keep_64_bits_and_wrap_between_shards(client):
    def reduce(op, array):
        return client.reduce(op, client.sharded(array))

    assert_same(reduce("sum", np.full(1000, 255, np.uint8)), np.int64(255_000))
    assert_same(reduce("sum", np.int64([2**63 - 1, 1])), np.int64(-(2**63)))
    assert_same(reduce("prod", np.full(41, 3, np.int8)), np.int64(3**41 - 2**65))
    assert_same(reduce("mean", np.full(4, 2**62)), np.float64(2**62))
    assert_same(reduce("max", np.int64([2**62, 2**62 + 1])), np.int64(2**62 + 1))
    assert_same(reduce("argmax", np.int64([2**62, 2**62 + 1])), np.int64(1))


@pytest.mark.parametrize("keepdims", [False, True])
def test_a_result_that_keeps_the_rows_is_sharded_like_them(client, keepdims):
    array = random_array(seeded("rows"), "float32", (101, 7, 9))
    ref, options = client.sharded(array), {"axes": [2], "keepdims": keepdims}
    (result,) = client.execute([ref], [reduce_node("sum", 0, **options)], [(1, named("sums"))])
    assert layout(result) == layout(client.info(ref))
    assert_reduction(client.download(named("sums")), "sum", array, **options)
