"""segment_sum adds rows by label: accurately, and to the same bits every time."""

import numpy as np
import pytest
from formulas import Input, full
from refusals import refused
from samples import random_array, seeded, small_whole_numbers
from tensors import DTYPES, FLOATS, INTEGERS
from waiting import in_parallel


def whole_rows(*shape, dtype="float32", whole=False):
    return Input(small_whole_numbers(seeded(shape), dtype, shape), whole)


def labels(rows, segments, dtype="int32", whole=False):
    """The last segment is always used."""
    drawn = seeded(rows, segments).integers(segments, size=rows)
    drawn[rows // 2 :][:1] = segments - 1
    return Input(drawn.astype(dtype), whole)


def test_every_type_of_row(runner):
    by = labels(1001, 7)
    rows = [Input(random_array(seeded(dtype), dtype, (1001, 5))) for dtype in DTYPES]
    runner.check(*(x.segment_sum(by, 7) for x in rows))


def test_every_type_of_label(runner):
    x = whole_rows(2000, 3)
    cases = [(dtype, min(np.iinfo(dtype).max + 1, 40_000)) for dtype in INTEGERS[1:]]
    runner.check(*(x.segment_sum(labels(2000, count, dtype), count + 9) for dtype, count in cases))


def test_any_number_of_columns(runner):
    by = labels(1003, 11)
    shapes = [(), (1,), (2,), (3,), (31,), (32,), (33,), (128,), (300,), (4, 5), (2, 1, 3), (0,)]
    runner.check(*(whole_rows(1003, *shape).segment_sum(by, 11) for shape in shapes))


@pytest.mark.parametrize("segments", [1, 2, 256, 257, 5000, 65_536, 65_537, 100_000])
def test_any_number_of_segments(runner, segments):
    cases = [(0, 2), (1, 2), (3, 2), (30_011, 1), (9_001, 3)]
    runner.check(*(whole_rows(*s).segment_sum(labels(s[0], segments), segments) for s in cases))


def test_no_segments(runner):
    runner.check(whole_rows(0, 3).segment_sum(np.zeros(0, np.int32), 0))


@pytest.mark.parametrize("segments", [9, 3000])
def test_skewed_labels(runner, segments):
    rows, rng = 40_009, seeded("skew")
    rising = np.arange(rows) * segments // rows
    kinds = [rising, rising[::-1], np.full(rows, segments - 2), rising // 3 * 3]
    kinds += [np.minimum(rng.zipf(1.5, rows), segments - 1), np.arange(rows) % segments]
    x = whole_rows(rows, 4)
    runner.check(*(x.segment_sum(kind.astype(np.int32), segments) for kind in kinds))


def test_rows_and_labels_that_are_computed_or_placed_apart(runner):
    x, by = whole_rows(600, 8), labels(600, 8)
    nearest = (x @ whole_rows(8, 8)).reduce("argmin", 1)
    runner.check_each(
        [x.segment_sum(nearest, 8), full("int32", (600,), 1).segment_sum(nearest, 8)],
        (x * x).segment_sum(7 - by, 8),
        x[::-2, 1:].segment_sum(by[::2], 8),
        whole_rows(8, 600).T.segment_sum(by, 8),
        x[:1].broadcast_to(600, 8).segment_sum(by[:1].broadcast_to(600), 8),
        x.segment_sum(labels(600, 8, whole=True), 8) / 2,
        whole_rows(600, 8, whole=True).segment_sum(by, 8),
    )


def test_a_nan_or_an_infinity_stays_in_its_segment(runner):
    rows, by = np.ones((900, 2), np.float32), np.arange(900, dtype=np.int32) % 5
    rows[[0, 1, 2, 897], 0] = np.nan, np.inf, np.inf, -np.inf
    runner.check(Input(rows).segment_sum(by, 6))


def test_narrow_floats_accumulate_in_float32(runner):
    by = labels(20_000, 2)
    runner.check(*(Input(np.ones((20_000, 2), d)).segment_sum(by, 2) for d in FLOATS[:2]))


@pytest.mark.parametrize("segments", [1, 10, 70_000])
def test_the_error_does_not_grow_with_the_rows(runner, segments):
    """Adding 0.1 over and over in float32 is far off after a million terms."""
    rows = 6_000_011 if runner.on_gpu else 500_009
    x = np.stack([np.full(rows, 0.1), seeded("accuracy").random(rows)], 1, dtype=np.float32)
    by = labels(rows, segments).array * (np.arange(rows) % 2).astype(np.int32)
    runner.check(Input(x).segment_sum(by, segments))


def test_the_same_bits_alone_and_under_load(runner):
    rows = 500_009 if runner.on_gpu else 20_011
    x = Input(random_array(seeded("repeat"), "float32", (rows, 9)))
    values = [x.segment_sum(labels(rows, segments), segments) for segments in (3, 300, 7000)]

    def run(_):
        return tuple(array.tobytes() for array in runner.evaluate(*values))

    assert len({run(0), *in_parallel(run, range(12))}) == 1


@pytest.mark.parametrize("bad", [-1, 555, 2**16 + 1, 2**32 + 1, 2**63 - 1, -(2**63)])
def test_a_label_out_of_range_is_named(runner, bad):
    x = whole_rows(3000, 2)
    for position in (0, 2999):
        by = np.zeros(3000, np.int64)
        by[position] = bad
        with refused("INDEX_OUT_OF_RANGE", str(bad)):
            runner.execute(x.segment_sum(by, 555))
    runner.check(x.segment_sum(labels(3000, 555), 555))
