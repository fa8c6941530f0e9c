"""Kernels read through transposes, slices, reshapes and broadcasts of any alignment."""

import itertools

import numpy as np
import pytest
from formulas import Input
from numpy import s_
from samples import pick, random_array, seeded, small_whole_numbers

WIDTHS = ("int8", "float16", "float32", "int64")
each_width = pytest.mark.parametrize("dtype", WIDTHS)
SLICES = [
    *(
        s_[1:],
        s_[:, 1:],
        s_[:, :-1],
        s_[:, 4:68],
        s_[:, 16:80],
        s_[3:-2, 5:-7],
        s_[::2],
        s_[:, ::2],
    ),
    *(s_[::-1], s_[:, ::-1], s_[::-1, ::-1], s_[-3:5:-4, 70:2:-3], s_[7:8], s_[:, 9:10]),
    *(s_[60:], s_[:3], s_[5:5], s_[:, 90:10], s_[-500:500, -500:500:7], s_[::40, ::-50]),
]


def noise(dtype, *shape, seed=0):
    return Input(random_array(seeded(shape, seed), dtype, shape))


def whole(dtype, *shape, seed=0):
    return Input(small_whole_numbers(seeded(shape, seed), dtype, shape))


@each_width
def test_a_transposed_matrix(runner, dtype):
    values = []
    for m, n in ((128, 192), (65, 67), (131, 257), (64, 64), (260, 68), (3, 1001), (1000, 2)):
        a, b = noise(dtype, m, n), noise(dtype, n, m, seed=1)
        values += [a.T, a + b.T, b.T + a, a.T + a.T[::-1], a.T + b[:1], (a + b.T).T]
        values.append(a[1:, 1:] + b.T[:-1, :-1])
    runner.check(*values)


@each_width
def test_three_axes_in_every_order(runner, dtype):
    values = []
    for shape in ((3, 72, 80), (67, 5, 69), (66, 65, 3)):
        x = noise(dtype, *shape)
        for order in itertools.permutations(range(3)):
            other = noise(dtype, *(shape[axis] for axis in order), seed=1)
            values += [x.transpose(*order), x.transpose(*order) + other]
    runner.check(*values)


def test_transposed_operands_of_different_widths(runner):
    values = []
    for m, n in ((128, 192), (131, 77)):
        a, b, c = noise("uint8", m, n), noise("float64", n, m), noise("float16", m, n)
        values += [a.T * b - c.T, c < b.T]
    runner.check(*values)


@each_width
def test_slices(runner, dtype):
    values = []
    for x in (noise(dtype, 80, 96), noise(dtype, 75, 101)):
        values += [x[s] for s in SLICES] + [x[s] + x[::-1][s] for s in SLICES]
        values += [x.T[s] for s in SLICES[:12]] + [x[s][1::2, ::-1].T for s in SLICES[:12]]
    runner.check(*values)


@each_width
def test_a_vector_at_every_offset(runner, dtype):
    x = noise(dtype, 5000)
    runner.check(*(x[i : i + 4099] + x[j : j + 4099] for i in range(17) for j in (0, i, 16 - i)))


def test_slices_feed_reductions_and_products(runner):
    x = whole("float32", 80, 96)
    values = [x[s].sum(*axes) for s in SLICES for axes in ((), (0,), (1,))]
    values += [x[s].reduce("argmax", *a) for s in SLICES if x[s].array.size for a in ((), (0,))]
    values += [x[s] @ x[s].T for s in SLICES] + [x[s].T @ x[s] for s in SLICES]
    runner.check(*values)


def test_a_stencil(runner):
    x = noise("float32", 130, 131)
    runner.check(x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1])


def test_views_of_a_chain(runner):
    x, row = noise("int32", 66, 70), noise("int32", 70)
    views = [
        lambda v: v.T,
        lambda v: v[::-3, 5:],
        lambda v: v.reshape(-1),
        lambda v: v.reshape(6, 11, 7, 10),
        lambda v: v.reshape(70, 66),
        lambda v: v.broadcast_to(2, 66, 70),
    ]
    runner.check_each(*(view(x * row) for view in views), *(-view(x * row) for view in views))


@pytest.mark.parametrize(("dtype", "op"), [("float32", "sum"), ("int8", "argmax"), ("f8", "var")])
def test_rows_and_columns_broadcast_inside_maps_and_reductions(runner, dtype, op):
    values = []
    for m, n in ((64, 128), (67, 131), (3001, 3), (3, 3001), (1, 77), (77, 1)):
        x, row, column = whole(dtype, m, n), whole(dtype, n), whole(dtype, m, 1, seed=1)
        flipped = whole(dtype, n, m, seed=2)
        for a, b, c in ((x, row, column), (flipped.T, column, row), (row, column, row)):
            values += [a * b - c, *((a * b - c).reduce(op, *axes) for axes in ((), (0,), (1,)))]
    runner.check_each(*values)


def test_distances_between_all_pairs_of_rows(runner):
    points, centres = whole("float32", 301, 24), whole("float32", 19, 24)
    gaps = points.reshape(301, 1, 24) - centres
    sets = [axes for size in (1, 2, 3) for axes in itertools.combinations(range(3), size)]
    runner.check_each(*((gaps * gaps).sum(*axes) for axes in sets))


def test_reshapes(runner):
    x = noise("float32", 30, 4, 14)
    sources = [x, x.T, x[::2], x[:, 1:3], x[:, :, ::-1], x[:, :1].broadcast_to(30, 4, 14)]
    shapes = [(-1,), (1, -1), (-1, 1), (5, -1), (-1, 14), (15, 2, -1), (7, 3, -1, 2), (2, -1, 5)]
    values = [source.reshape(*shape) for source in sources for shape in shapes]
    runner.check(*values, *(value + value[::-1] for value in values))
    runner.check(*values[::3], keep=True)
    runner.check(*values[1::3], shard=True)


def test_reshapes_of_one_element_or_none(runner):
    one, none = noise("int8", 1, 1), noise("int8", 0, 6)
    runner.check(one.reshape(), one.reshape().reshape(*[1] * 8), none.reshape(3, 0, 5))
    runner.check(none.reshape(-1, 2), none.T.reshape(-1))


def test_reshapes_that_cut_across_shards(runner):
    x = whole("float32", 1001, 6)
    shapes = [(6006,), (6, 1001), (2, 3003), (3003, 2), (77, 78), (7, 11, 13, 6)]
    values = [x.reshape(*shape) for shape in shapes]
    runner.check(*values, *(value.sum(0) for value in values), values[4] @ values[4].T)
    runner.check(*(v + whole("float32", *shape) for v, shape in zip(values, shapes, strict=True)))


def test_broadcasts(runner):
    cases = [((), (5, 7)), ((9,), (70, 9)), ((9, 1), (9, 70)), ((1, 9), (6, 9)), ((9,), (0, 9))]
    cases += [((5, 1, 3), (2, 5, 4, 3)), ((9, 1), (9, 0)), ((6, 6), (6, 6))]
    values = [whole("float32", *shape).broadcast_to(*to) for shape, to in cases]
    runner.check(*values, *(x.sum(0) for x in values), *(x.T for x in values))
    runner.check(*(x @ x.T for x in values[:4]), *(x.T @ x for x in values[:4]))
    runner.check(*values, keep=True)
    runner.check(*values[:4], shard=True)


def test_a_few_rows_of_a_vast_broadcast(runner):
    runner.check(noise("float32", 9).broadcast_to(2**40, 9)[-5 : 2**33 : -(2**38)])


def test_random_views_of_views(runner):
    x = noise("float32", 12, 10, 6)

    def stack(seed):
        rng, value = seeded("views", seed), x
        for _ in range(5):
            shape = value.array.shape
            cuts = [pick(rng, (s_[:], s_[::-1], s_[n // 3 :], s_[::2])) for n in shape]
            choices = [value.transpose(*rng.permutation(len(shape)).tolist()), value[tuple(cuts)]]
            choices += [
                value.reshape(*rng.permutation(shape).tolist()),
                value.reshape(-1, shape[0]),
            ]
            value = pick(rng, [*choices, value.broadcast_to(2, *shape)])
        return value

    runner.check(*map(stack, range(100)))


def test_more_tiles_than_a_grid_has_rows(runner):
    if not runner.on_gpu:
        pytest.skip("only a GPU has a grid")
    tall, square = noise("int8", 4_300_000, 33), noise("float32", 4100, 4100)
    batches = Input(np.resize(tall.array, (70_000, 33, 33)))
    runner.check_each(tall.T, square + square.T, batches + batches.transpose(0, 2, 1))
