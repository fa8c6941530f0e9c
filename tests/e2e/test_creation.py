"""Tensors made on the device: full, eye, arange and seeded random numbers."""

import numpy as np
import pytest
import reference_random
from formulas import Input, arange, eye, full, random
from reference import assert_same
from samples import random_array, seeded
from tensors import DTYPES, FLOATS

SEEDS = (0, 1, 2**32, 0x0123456789ABCDEF, 2**64 - 1)


def test_full(runner):
    shapes = ((), (1,), (37, 5), (0, 3), (70_001,))
    values = [full(dtype, shape, 1) for dtype in DTYPES for shape in shapes]
    values += [full(d, (9,), x) for d in FLOATS for x in (-0.0, 0.1, np.nan, -np.inf, 1e300, True)]
    values += [full("int64", (9,), x) for x in (-(2**63), 2**63 - 1)]
    runner.check(*values, full("bool", (3,), False), full("uint8", (3,), 255))


def test_full_of_a_tensor(runner):
    row = Input(np.float32([1.5, -300, np.nan]))
    fillers = (row, row.reduce("argmin"), row.reshape(1, 3))
    runner.check(*(full(dtype, (11, 3), x) for dtype in ("int8", "float32") for x in fillers))


def test_eye(runner):
    shapes = ((1, 1), (5, 5), (3, 70), (70, 3), (0, 4), (130, 131))
    values = [eye("float32", *shape, d) for shape in shapes for d in (0, 1, -2, 69, -69, 70, -500)]
    runner.check(*values, *(eye(dtype, 6, 7, 1) for dtype in DTYPES))


def test_arange(runner):
    cases = [(0, 10, 1), (5, -6, -2), (3, 3, 1), (3, 0, 1), (0, 100_003, 1), (0, 1, 100)]
    cases += [(2**62, 2**62 + 5, 1), (-(2**63), 2**63 - 1, 2**62), (2**63 - 1, 2**63 - 4, -1)]
    cases += [(0, 1, 0.1), (1, 1.3, 0.1), (0.1, 1000, 0.7), (2.5, -3, -0.3), (0.5, 0, 1)]
    runner.check(*(arange(*case) for case in cases), arange(1e15, 1e15 + 9, 0.3))


def test_arange_of_each_type(runner):
    values = [arange(1, 120, 3, dtype) for dtype in DTYPES[1:]]
    values += [arange(-2, 2, 0.125, dtype) for dtype in FLOATS]
    runner.check(*values, arange(0, 256, 1, "uint8"), arange(127, -129, -1, "int8"))


def test_made_tensors_feed_other_operations(runner):
    x = Input(random_array(seeded("made"), "int32", (90, 90)))
    counts, noise = arange(0, 8100), random("uniform", "float32", (90, 90), 7)
    runner.check_each(
        x + 3 * eye("int32", 90, 90),
        x @ eye("int32", 90, 70, 2),
        x * counts.reshape(90, 90).T,
        *(counts.sum(), counts[::-7], eye("int32", 90, 90, 1)[5:, ::2].T),
        *(noise.T, noise[3::2, ::-1], noise.reduce("argmax", 0), noise.topk(3)[1]),
        full("int32", (90, 90), 2).sum(1),
    )


def test_the_reference_generator_gives_the_published_answers():
    def words(text):
        return [int(word, 16) for word in text.split()]

    for counter, key, answer in (
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ):
        assert list(reference_random.philox(words(counter), words(key))) == words(answer)


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_random_numbers_follow_from_the_seed_and_the_position(runner, distribution):
    cases = [((37, 53), seed) for seed in SEEDS] + [((), 5), ((0, 2), 5), ((3, 7, 1009), 5)]
    runner.check(*(random(distribution, dtype, *case) for dtype in FLOATS for case in cases))


@pytest.mark.parametrize(
    ("distribution", "moments"),
    [("uniform", (1 / 2, 1 / 3, 1 / 4, 1 / 5)), ("normal", (0, 1, 0, 3))],
    ids=["uniform", "normal"],
)
def test_moments(runner, distribution, moments):
    """Within five standard errors."""
    count = 200_000
    drawn = runner.evaluate(*(random(distribution, "float32", (count,), seed) for seed in (1, 2)))
    x, y = (each.astype(np.float64) for each in drawn)
    for powers, moment in zip(np.cumprod([x] * 4, axis=0), moments, strict=True):
        assert abs(powers.mean() - moment) < 5 * powers.std() / count**0.5
    for a, b in ((x, y), (x[1:], x[:-1])):
        assert abs(np.corrcoef(a, b)[0, 1]) < 5 / count**0.5


def test_uniform_numbers_never_round_up_to_one(runner):
    for drawn in runner.evaluate(*(random("uniform", d, (50_000,), 3) for d in FLOATS[:2])):
        assert drawn.min() == 0
        assert 0.99 < drawn.max() < 1


def test_the_same_on_any_device_and_sharded(runner):
    shape = (1003, 17)
    values = [random(each, "float32", shape, 11) for each in ("uniform", "normal")]
    values += [eye("float32", *shape, -500), arange(0.1, 1000, 0.7), full("int8", shape, 3)]
    first = runner.evaluate(*values)
    places = [{"device": device} for device in range(runner.device_count)] + [{"shard": True}]
    for place in places:
        for actual, expected in zip(runner.evaluate(*values, **place), first, strict=True):
            assert_same(actual, expected)
    zeros = Input(np.zeros(shape, np.float32))
    for value, expected in zip(values[:3], first, strict=False):
        assert_same(runner.evaluate(value + zeros)[0], expected)


@pytest.mark.large
def test_positions_beyond_32_bits(runner):
    count = 2**32 + 8
    (tail,) = runner.evaluate(random("uniform", "float16", (count,), 9)[-16:])
    assert_same(tail, reference_random.uniform("float16", (16,), 9, first=count - 16))
    (last,) = runner.evaluate(arange(0, count).reduce("argmax"))
    assert_same(last, np.int64(count - 1))
