"""Every elementwise operation and conversion agrees with NumPy."""

import itertools

import numpy as np
import pytest
from formulas import Input, apply
from reference import assert_same
from reference_elementwise import BINARY, COMPARISONS, REASONS, UNARY, numpy_result
from refusals import refused
from samples import broadcastable_to, pick, random_array, random_shape, seeded, special_values
from tensors import DTYPES, FLOATS, INTEGERS

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def samples(dtype, count):
    return np.concatenate([special_values(dtype), random_array(seeded(dtype), dtype, (count,))])


def many_samples(dtype):
    """Every bit pattern of a narrow type. For a wide one, many magnitudes."""
    if dtype == np.bool_:
        return samples(dtype, 50)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    rng = seeded("magnitudes")
    spread = rng.standard_normal(3000) * 2.0 ** rng.integers(-12, 12, 3000)
    bits = np.frombuffer(rng.bytes(1000 * dtype.itemsize), dtype)
    return np.concatenate([special_values(dtype), spread.astype(dtype), bits])


def reason_to_refuse(op, *operands):
    try:
        numpy_result(op, *(x.array if isinstance(x, Input) else x for x in operands))
    except tuple(REASONS) as error:
        return next(reason for kind, reason in REASONS.items() if isinstance(error, kind))
    return None


def allowed(cases):
    return [apply(*case) for case in cases if reason_to_refuse(*case) is None]


class Grid:
    """A column and a row of each type, which broadcast to every pair of their values."""

    def __init__(self):
        self.columns = {d: Input(samples(d, 6)[:, None]) for d in DTYPES}
        self.rows = {d: Input(samples(d, 7)) for d in DTYPES}
        self.exponents = {d: Input(x.array[x.array >= 0]) for d, x in self.rows.items()}

    def case(self, op, a, b):
        whole_power = op == "power" and a not in FLOATS and b not in FLOATS
        return op, self.columns[a], (self.exponents if whole_power else self.rows)[b]


@pytest.fixture(scope="module")
def grid():
    with np.errstate(invalid="ignore"):
        return Grid()


@each_dtype
def test_one_operand(runner, dtype):
    x = Input(many_samples(dtype))
    runner.check(*allowed((op, x) for op in UNARY))


@each_dtype
def test_two_operands_of_one_type(runner, grid, dtype):
    runner.check(*allowed(grid.case(op, dtype, dtype) for op in BINARY))


def test_two_operands_of_different_types(runner, grid):
    cases = [grid.case(op, *pair) for op in BINARY for pair in itertools.permutations(DTYPES, 2)]
    runner.check(*allowed(runner.some(cases, on_gpu=24)))


def test_powers_of_ordinary_numbers(runner):
    rng = seeded("power")
    bases, exponents = rng.uniform(0, 4, (60, 1)), rng.uniform(-7, 7, 50)
    runner.check(*(apply("power", bases.astype(d), exponents.astype(d)) for d in FLOATS))


def test_where(runner, grid):
    flags = {d: Input(special_values(d)[:, None, None]) for d in map(np.dtype, ("?", "i2", "f4"))}
    flag = flags[np.dtype("?")]
    alike = [(flag, d, d) for d in DTYPES]
    mixed = [(pick(seeded(p), [*flags.values()]), *p) for p in itertools.permutations(DTYPES, 2)]
    cases = alike + runner.some(mixed, on_gpu=6)
    runner.check(*(apply("where", c, grid.columns[a], grid.rows[b]) for c, a, b in cases))


@each_dtype
def test_astype(runner, dtype):
    x = Input(many_samples(dtype))
    runner.check(*(x.astype(to) for to in DTYPES))


def test_a_float_saturates_as_an_integer(runner):
    x = Input(np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 1.9, -1.9, -0.0]))
    for dtype in INTEGERS[1:]:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        expected = np.array([0, high, low, high, low, 1, max(low, -1), 0], dtype)
        assert_same(runner.evaluate(x.astype(dtype))[0], expected)


def test_result_types_of_empty_operands(runner):
    """These need no kernel, so a GPU too can try every mixture."""
    empty = [Input(np.zeros((0, 3), dtype), whole=True) for dtype in DTYPES]
    operands = [*empty, True, 2, 0.5]
    pairs = [p for p in itertools.product(operands, repeat=2) if set(p) & set(empty)]
    cases = [(op, *pair) for op in BINARY for pair in pairs]
    cases += [("where", empty[-1], *pair) for pair in pairs]
    runner.check(*allowed(cases + [(op, x) for op in UNARY for x in empty]))


@pytest.mark.parametrize("numbers", [(True,), (0, 2, 3, -1), (0.1, -0.0, 1e30, np.nan)], ids=repr)
def test_bare_numbers_on_either_side(runner, grid, numbers):
    kinds = runner.some(itertools.product([*BINARY, "where"], DTYPES, (1, -1)), on_gpu=12)
    cases = []
    for (op, dtype, order), number in itertools.product(kinds, numbers):
        x = (grid.exponents if op == "power" and dtype not in FLOATS else grid.rows)[dtype]
        condition = [grid.columns[DTYPES[0]]] if op == "where" else []
        cases.append((op, *condition, *(x, number)[::order]))
    runner.check(*allowed(cases))


def test_bare_numbers_alone(runner):
    cases = [(op, a, b) for op in BINARY for a, b in ((7, 2), (True, 2.5), (True, True))]
    cases += [(op, x) for op in UNARY for x in (True, 3, 0.25)] + [("where", 0.5, 1, 2.5)]
    runner.check(*allowed(runner.some(cases, on_gpu=4)))


def test_a_bare_number_that_does_not_fit_is_compared_or_divided_by(runner, grid):
    ops = (*COMPARISONS, "divide", "logical_and", "logical_or")
    kinds = runner.some(itertools.product(ops, INTEGERS[1:5], (1, -1)), on_gpu=6)
    numbers = (2**32, -(2**32) - 1, 2**63 - 1, -(2**63))
    runner.check(*(apply(op, *(grid.rows[d], n)[::o]) for op, d, o in kinds for n in numbers))


@pytest.mark.parametrize("op", ["add", "subtract", "multiply", "power", "maximum", "where"])
def test_a_bare_number_that_does_not_fit_is_refused(runner, op):
    condition = [True] if op == "where" else []
    for dtype, number in (("uint8", 256), ("uint8", -1), ("int8", 128), ("int32", 2**31)):
        for order in (1, -1):
            operands = (Input(np.ones(3, dtype), whole=True), number)[::order]
            with refused("BAD_VALUE", op):
                runner.execute(apply(op, *condition, *operands))


def test_bools_have_no_sign(runner):
    x = Input(np.array([True, False]))
    for value in (x - x, x - True, -x):
        with refused("BAD_DTYPE"):
            runner.execute(value)


def test_a_negative_power_of_an_integer(runner):
    exponents = np.ones(5000, np.int32)
    x = Input(np.full(5000, 2, np.int32))
    with refused("BAD_VALUE", "power"):
        runner.execute(x**-1)
    for position in (0, 4999):
        y = Input(np.where(np.arange(5000) == position, -1, exponents))
        for value in (x**y, (x**y).sum(), x ** (x - 3)):
            with refused("BAD_VALUE", "negative"):
                runner.execute(value)
    runner.check(x ** abs(y), x.astype("float32") ** -1)


def test_any_byte_but_zero_is_true(runner):
    odd = np.uint8([0, 1, 2, 4, 128, 255]).view(np.bool_)
    column, row = Input(odd[:, None]), Input(odd)
    values = allowed([(op, column, row) for op in BINARY] + [(op, row) for op in UNARY])
    values += [row.astype(dtype) for dtype in DTYPES]
    values += [apply("where", column, row, column), row.topk(6)[1], row * np.int8([3])]
    values.append(row.segment_sum(np.int32([0, 0, 0, 1, 1, 1]), 2))
    for value, actual in zip(values, runner.evaluate(*values), strict=True):
        value.assert_is(Input(actual).array)


def test_random_broadcasts(runner):
    def case(seed):
        rng = seeded("broadcast", seed)
        shape = random_shape(rng, max_rank=8)
        dtypes = ("bool", "float32", "float32")
        return apply("where", *(random_array(rng, d, broadcastable_to(rng, shape)) for d in dtypes))

    runner.check(*map(case, range(30)))


def test_shapes_that_do_not_broadcast(runner):
    a, b = np.ones((2, 3)), np.ones((4, 1))
    for value in (apply("less", a, b), apply("where", a, 1, b), apply("where", True, a, b)):
        with refused("SHAPE_MISMATCH", "[2, 3]", "[4, 1]"):
            runner.execute(value)
