"""Reductions agree with NumPy, within the rounding that their arithmetic allows."""

import itertools

import numpy as np
import pytest
from reference import PICKS, REDUCTIONS, assert_reduction, assert_same, assert_within
from refusals import refused
from samples import (
    pick,
    random_array,
    random_axes,
    random_shape,
    reduction_operand,
    seeded,
    small_whole_numbers,
)
from tensors import DTYPES, FLOATS, INTEGERS
from waiting import in_parallel

# A few million elements each, so that the work is split among blocks and passes.
LAYOUTS = {
    "one-long-run": ((3_000_017,), ()),
    "few-long-rows": ((3, 700_001), (1,)),
    "many-short-rows": ((400_009, 5), (1,)),
    "few-long-columns": ((700_001, 3), (0,)),
    "many-short-columns": ((5, 400_009), (0,)),
    "prime-rows": ((1499, 1511), (1,)),
    "prime-columns": ((1499, 1511), (0,)),
    "aligned-rows": ((2048, 1024), (1,)),
    "aligned-columns": ((2048, 1024), (0,)),
    "middle-axis": ((37, 1009, 61), (1,)),
    "outer-axes": ((211, 47, 223), (0, 2)),
}


def check_reduction(client, op, array, resident=None, **options):
    assert_reduction(client.reduce(op, resident or array, **options), op, array, **options)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_random_shapes_and_axes(client, op):
    def check(case):
        rng = seeded(op, case)
        shape = random_shape(rng, max_rank=pick(rng, (2, 4, 8)))
        options = {"axes": random_axes(rng, len(shape)), "keepdims": pick(rng, (False, True))}
        if op in ("var", "std"):
            options["ddof"] = pick(rng, (0, 1))
        check_reduction(client, op, reduction_operand(rng, op, case[1], shape), **options)

    in_parallel(check, itertools.product(range(12), DTYPES))


def test_every_set_of_axes(client):
    array = random_array(seeded("axes"), "int32", (3, 5, 2, 7))
    sets = [axes for count in range(5) for axes in itertools.combinations(range(4), count)]
    in_parallel(
        lambda case: check_reduction(client, case[1], array, axes=case[0]),
        itertools.product(sets, ("sum", "argmax", "var")),
    )


def test_sizes_around_warps_and_blocks(client):
    def check(case):
        length, op = case
        array = random_array(seeded(length), "float32", (3, length))
        check_reduction(client, op, array, axes=[1])
        check_reduction(client, op, array.T, axes=[0])

    lengths = (1, 30, 31, 32, 33, 255, 256, 257, 320, 509, 512, 1023, 1025, 4099, 65537)
    in_parallel(check, itertools.product(lengths, ("sum", "min", "argmax")))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_millions_of_floats(client, layout):
    shape, axes = LAYOUTS[layout]
    array = random_array(seeded(layout), "float32", shape)
    resident = client.resident(array)
    in_parallel(
        lambda op: check_reduction(client, op, array, resident, axes=axes),
        ("mean", "max", "argmin", "var", "norm"),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_millions_of_elements_each_count_once(client, layout):
    shape, axes = LAYOUTS[layout]
    numbers = small_whole_numbers(seeded(layout), "int8", shape)
    total = numbers.sum(axes or None, np.int64)
    first_greatest = numbers.argmax(*axes) if len(axes) < 2 else None

    def check(dtype):
        resident = client.resident(numbers.astype(dtype))
        expected = total if dtype == "int8" else total.astype(dtype)
        assert_same(client.reduce("sum", resident, axes=axes), expected)
        if first_greatest is None:
            check_reduction(client, "argmax", numbers, resident, axes=axes)
        else:
            assert_same(client.reduce("argmax", resident, axes=axes), first_greatest)

    in_parallel(check, ("int8", "float16", "float32", "float64"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_accumulate_in_float32(client, dtype):
    assert_same(client.reduce("sum", np.ones(2**15, dtype)), np.array(2**15, dtype))
    large = np.full(2**14, 256, dtype)  # The sum, and each square, overflow float16.
    assert_same(client.reduce("mean", large), np.array(256, dtype))
    assert_same(client.reduce("norm", large), np.array(2**15, dtype))


@pytest.mark.parametrize(("shape", "axis"), [((2**22,), 0), ((2**21, 2), 0), ((2, 2**21), 1)])
def test_sums_are_trees(client, shape, axis):
    """A running float32 sum of these is wrong by several percent."""
    tenths = np.full(shape, 0.1, np.float32)
    check_reduction(client, "sum", tenths, client.resident(tenths), axes=[axis])


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e9), ("int64", 1e9)])
def test_variance_with_a_large_offset(client, dtype, offset):
    """Subtracting the squared mean from the mean square would lose every digit here."""
    noise = 2 * seeded("offset").standard_normal((500, 601))
    array = (offset + noise).astype(dtype)
    centred = array.astype(np.float64) - offset
    result = np.dtype("float32" if dtype == "float32" else "float64")
    tolerance = 8 * offset * np.finfo(result).eps

    def check(case):
        axes, op = case
        truth = getattr(np, op)(centred, axis=axes)
        assert_within(client.reduce(op, array, axes=axes), result, truth, tolerance * truth)

    in_parallel(check, itertools.product([(0,), (1,), (0, 1)], ("var", "std")))


@pytest.mark.parametrize(
    ("ddof", "expected"), [(0, 2), (1, 2.5), (4, 10), (5, np.inf), (9, np.inf)]
)
def test_degrees_of_freedom(client, ddof, expected):
    variance = client.reduce("var", np.arange(5.0), ddof=ddof)
    assert variance == pytest.approx(expected, rel=1e-14)


def test_integers_are_widened_to_int64_and_wrap_there(client):
    assert_same(client.reduce("sum", np.full(1000, 255, np.uint8)), np.int64(255_000))
    assert_same(client.reduce("sum", np.int64([2**63 - 1, 1])), np.int64(-(2**63)))
    assert_same(client.reduce("sum_squares", np.int8([-128, 127])), np.int64(128**2 + 127**2))
    assert_same(client.reduce("prod", np.full(41, 3, np.int8)), np.int64(3**41 - 2**65))
    assert_same(client.reduce("mean", np.full(4, 2**62)), np.float64(2**62))
    assert_same(client.reduce("argmax", np.int64([2**62, 2**62 + 1])), np.int64(1))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_empty_axes(client, op):
    def check(dtype):
        empty = np.zeros((3, 0, 2), dtype)
        check_reduction(client, op, empty, axes=[0])
        for axes in ([1], [0, 1], []):
            if op in PICKS:
                with refused("EMPTY_REDUCTION", op):
                    client.reduce(op, empty, axes=axes)
            else:
                check_reduction(client, op, empty, axes=axes)

    in_parallel(check, ("bool", "int32", "float32"))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_nan(client, op):
    def check(dtype):
        array = reduction_operand(seeded(op, dtype), op, dtype, (5, 3001))
        array[0, 0] = array[1, -1] = array[2, 1500] = array[2, 2900] = array[3] = np.nan
        check_reduction(client, op, array, axes=[1])
        check_reduction(client, op, array.T, axes=[0])
        check_reduction(client, op, array[1:])

    in_parallel(check, FLOATS)


@pytest.mark.parametrize("op", [*PICKS, "sum", "mean"])
def test_infinities(client, op):
    def check(dtype):
        array = np.ones((4, 2500), dtype)
        array[0], array[1] = -np.inf, np.inf
        array[2, 700], array[3, 9], array[3, 2400] = np.inf, np.inf, -np.inf
        check_reduction(client, op, array, axes=[1])
        check_reduction(client, op, array[0])

    in_parallel(check, FLOATS)


@pytest.mark.parametrize("op", PICKS)
def test_integers_at_their_limits(client, op):
    def check(dtype):
        limits = np.iinfo(dtype)
        array = np.array([[limits.min] * 300, [limits.max] * 300], dtype)
        check_reduction(client, op, array, axes=[1])

    in_parallel(check, INTEGERS[1:])


@pytest.mark.parametrize(("op", "extreme"), [("argmax", 1), ("argmin", -1), ("argmax", np.nan)])
def test_the_first_of_distant_ties_wins(client, op, extreme):
    array = np.zeros(900_000, np.float32)
    array[[300_001, 300_032, 600_000, 899_999]] = extreme
    assert_same(client.reduce(op, array), np.int64(300_001))


def test_zeros_of_either_sign_tie_and_are_false(client):
    assert_same(client.reduce("argmax", np.float32([-0.0, 0.0])), np.int64(0))
    assert_same(client.reduce("argmin", np.float32([0.0, -0.0])), np.int64(0))
    assert_same(client.reduce("any", np.float32([0.0, -0.0])), np.False_)


def test_an_index_over_several_axes_is_row_major_whatever_their_order(client):
    array = np.zeros((3, 2, 4), np.int32)
    array[2, 0, 1] = array[1, 1, 3] = 1
    for axes in ([0, 2], [2, 0]):
        assert_same(client.reduce("argmax", array, axes=axes), np.int64([9, 7]))
