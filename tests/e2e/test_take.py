"""take and take_along_axis agree with NumPy, and check their indices on the device."""

import itertools

import numpy as np
import pytest
from formulas import Input, apply, arange, concatenate
from programs import named
from refusals import refused
from samples import random_array, seeded, small_whole_numbers
from tensors import DTYPES, FLOATS, INTEGERS

PLACES = list(itertools.product((False, True), repeat=2))


def table(dtype, *shape, whole=False):
    return Input(random_array(seeded(shape), dtype, shape), whole)


def indices(length, *shape, dtype="int64", whole=False):
    """From both ends of the axis, as far as the type allows."""
    limits = np.iinfo(dtype)
    low, high = max(-length, limits.min), min(length - 1, limits.max)
    picks = np.asarray(seeded(length, shape).integers(low, high, shape, endpoint=True))
    picks.flat[:2] = (low, high)[: picks.size]
    return Input(picks.astype(dtype), whole)


def test_every_type_of_table(runner):
    rows, cells = indices(50, 70), indices(9, 50, 4)
    tables = [table(dtype, 50, 9) for dtype in DTYPES]
    runner.check(*(x.take(rows) for x in tables), *(x.take_along_axis(cells, 1) for x in tables))


def test_every_type_of_index(runner):
    values = []
    for dtype, length in itertools.product(INTEGERS[1:], (100, 300, 40_000)):
        x, picks = table("float32", length, 2), indices(length, 33, 2, dtype=dtype)
        values += [x.take(picks), x.take_along_axis(picks, 0)]
    runner.check(*values)


def test_take_along_each_axis_with_indices_of_any_shape(runner):
    values = []
    for whole_table, whole_indices in PLACES:
        x = table("float32", 13, 6, 16, whole=whole_table)
        for axis, shape in itertools.product((0, 1, -1), ((), (1,), (41,), (5, 2, 3), (0, 2))):
            values.append(x.take(indices(x.array.shape[axis], *shape, whole=whole_indices), axis))
    runner.check(*values, x.take(-2), table("float32", 0, 4).take(np.zeros(0, np.int64)))


def test_take_along_axis_broadcasts_the_other_axes(runner):
    values = []
    for (whole_table, whole_indices), axis in itertools.product(PLACES, (0, 1, -1)):
        for shape, picked in itertools.product([(13, 6, 16), (1, 6, 1)], [(13, 6, 16), (1, 1, 16)]):
            picked = list(picked)
            picked[axis] = 7
            picks = indices(shape[axis], *picked, whole=whole_indices)
            values.append(table("float32", *shape, whole=whole_table).take_along_axis(picks, axis))
    runner.check(*values)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_bits_of_zeros_and_nans_are_kept(runner, dtype):
    bits = np.array([-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf] * 8, dtype).view(
        f"u{dtype.itemsize}"
    )
    bits[12:] |= np.arange(36, dtype=bits.dtype) % 7  # Payloads, and NaNs that signal.
    x, picks = Input(bits.view(dtype)), Input(np.arange(-48, 48))
    for actual in runner.evaluate(x.take(picks), x.take_along_axis(picks, 0)):
        assert actual.tobytes() == bits.tobytes() * 2


def test_tables_and_indices_that_are_computed(runner):
    x = Input(small_whole_numbers(seeded("computed"), "float32", (60, 60)))
    picks = indices(30, 25)
    runner.check_each(
        *(view.take(picks, axis) for view in (x.T, x[::-2, 3:], x * x) for axis in (0, 1)),
        x[:1].broadcast_to(60, 60).take(picks),
        x.take(picks[::-2]),
        x.take(picks * 2 + 1),
        x.take(arange(59, -1, -1)),
        x.take(picks).take(picks.take(indices(25, 9)), 1),
        (x.take(picks) * x[:25]).sum(1),
        x.take(picks) @ x,
        x.take_along_axis(x.reduce("argmax", 1, keepdims=True), 1),
        x.take_along_axis(x.topk(5, axis=0)[1], 0),
        x.take(apply("where", picks > 100, 1000, picks)),
    )


def test_many_rows_of_a_large_table(runner):
    rows = 2_000_003 if runner.on_gpu else 60_003
    for whole_table, whole_indices in PLACES[: 3 if runner.device_count > 1 else 1]:
        x = table("float32", rows, 12, whole=whole_table)
        runner.check(x.take(indices(rows, rows // 2, whole=whole_indices)))


@pytest.mark.parametrize("bad", [777, -778, 2**32, 2**32 + 5, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_named(runner, bad):
    x, wide = table("float32", 777, 3), table("float32", 3, 777)
    for position in (0, 1500, 3002):
        picks = np.zeros(3003, np.int64)
        picks[position] = bad
        flat, matrix = Input(picks), Input(picks.reshape(-1, 3), whole=position == 0)
        for value in (x.take(flat), wide.take(flat, 1), x.take_along_axis(matrix, 0)):
            with refused("INDEX_OUT_OF_RANGE", str(bad)):
                runner.execute(value)
    runner.check(x.take(indices(777, 5)))


def test_a_bad_index_is_found_wherever_it_is_used(runner):
    x, picks = table("float32", 40, 3), Input(np.int64([1, 2, 4321, 3]))
    taken = x.take(picks)
    for value in (taken.sum(), taken @ x.T, taken.topk(1)[1], concatenate([x, x]).take(picks)):
        with refused("INDEX_OUT_OF_RANGE", "4321"):
            runner.execute(value)
    for value, bad in ((x.take(picks * 2), 8642), (x.take(40), 40), (x.take(np.uint8([255])), 255)):
        with refused("INDEX_OUT_OF_RANGE", str(bad)):
            runner.execute(value)


@pytest.mark.parametrize("operation", ["take", "segment_sum"])
def test_a_job_with_a_bad_index_publishes_nothing(runner, client, operation):
    x, picks = table("float32", 4, 3), np.int64([1, 2, 4321, 3])
    failing = x.take(picks) if operation == "take" else x.segment_sum(picks, 4)
    generation = client.put("old", np.float32([7]))
    refs = [runner.new_ref(), runner.new_ref()]
    with refused("INDEX_OUT_OF_RANGE", "4321"):
        runner.execute(x + x, failing, x + x, failing, places=[named("old"), named("new"), *refs])
    assert client.names() == ["old"]
    assert client.info(named("old")).generation == generation
    for ref in refs:
        with refused("INDEX_OUT_OF_RANGE", "4321"):
            client.download(ref)
        with refused("INDEX_OUT_OF_RANGE", "4321"):
            runner.execute(Input(x.array, ref=ref) + 1)
    runner.check(x + x)


def test_a_bad_index_fails_only_its_own_job(runner, client):
    x = table("float32", 500, 8)
    good, bad = x.take(indices(500, 2000)), x.take(np.arange(2000) % 501)
    jobs = [client.start("Execute", program=runner.program([value])) for value in [good, bad] * 20]
    for succeeding, failing in zip(jobs[::2], jobs[1::2], strict=True):
        assert succeeding.result().results[0].data.raw == good.array.tobytes()
        with refused("INDEX_OUT_OF_RANGE", "500"):
            failing.result()
