"""Fusing changes no bits: every node still rounds to its own type."""

import numpy as np
import pytest
from formulas import Input, ancestry, apply
from reference import assert_same
from runner import launches
from samples import random_array, seeded, small_whole_numbers, with_special_values
from tensors import FLOATS


def operands(dtype, count, shape=(4099,)):
    rng = seeded("fusion", dtype)
    return [Input(with_special_values(rng, random_array(rng, dtype, shape))) for _ in range(count)]


def node_by_node(runner, value):
    """Runs each node as a job of its own."""
    done = {}
    for node in ancestry([value]):
        if isinstance(node, Input):
            done[node] = node
        else:
            alone = type(node)(node.operation, [done[x] for x in node.operands], None)
            done[node] = runner.stored(alone)
    return done[value].array


def test_no_multiply_is_contracted_with_an_add(runner):
    """A fused multiply-add would give the product's rounding error, and not zero."""
    values = []
    for dtype in FLOATS:
        rng = seeded("contraction")
        a, b = (random_array(rng, dtype, (1000,)) for _ in range(2))
        values.append(Input(a) * b - a * b)
        assert not values[-1].array.any()
    runner.check(*values, *(abs(value).sum() for value in values[2:]))


def test_exact_chains(runner):
    def chain(dtype):
        a, b, c = operands(dtype, 3)
        return apply("where", a < c, (a * b + c) / 3 - a * 0.1, apply("sqrt", abs(b)) * c + b)

    runner.check(*map(chain, FLOATS))


def test_a_narrow_intermediate_overflows_and_wraps(runner):
    half, byte = Input(np.float16([60000, 2048, 1e-7])), Input(np.int8([100, -128, 16]))
    wide = Input(np.float64([0.1, 1e10, -300.7]))
    runner.check(
        (half * 2 + 1) / 2 - half,
        (-(byte * byte)).astype("int32") + 1,
        wide.astype("float16").astype("float64") + wide.astype("int8").astype("float64"),
        (byte + byte).sum(),
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_chain_of_inexact_operations_is_the_same_node_by_node(runner, dtype):
    a, b = operands(dtype, 2)
    value = apply("log", apply("exp", a * b) + abs(a) ** b) * apply("tanh", a - b) + a
    assert_same(runner.evaluate(value)[0], node_by_node(runner, value))


def test_one_to_twenty_inputs(runner):
    rng = seeded("inputs")
    shapes = [(37, 52), (37, 52), (52,), (37, 1)]
    inputs = [Input(small_whole_numbers(rng, "float32", shapes[i % 4])) for i in range(20)]

    def total(count):
        value = -inputs[0]
        for x in inputs[1:count]:
            value = x - value
        return value

    counts = (1, 3, 5, 9, 17, 20) if runner.on_gpu else range(1, 21)
    runner.check_each(*map(total, counts), total(9).sum(0), total(20).sum(1))


def test_chains_longer_than_one_kernel(runner):
    rng = seeded("long")
    x, y = (Input(random_array(rng, "int32", (33, 65))) for _ in range(2))

    def chain(pairs):
        value = x
        for i in range(pairs):
            value = value * y + i
        return value

    pairs = (33, 150) if runner.on_gpu else (*range(14, 24), 31, 32, 33, 64, 150)
    runner.check_each(*map(chain, pairs), chain(33).sum(1))


def test_a_value_used_twice_at_every_level_is_not_recomputed(runner):
    value = Input(random_array(seeded("diamonds"), "int64", (101,)))
    for _ in range(50):
        value = value * value + value
    assert launches(runner.explain(value)) <= 10
    runner.check(value)


def test_the_middle_of_a_chain_has_other_uses(runner):
    x = Input(small_whole_numbers(seeded("middle"), "float32", (45, 45)))
    middle = x * x - 2
    centred = middle - middle.reduce("max", 1, keepdims=True)
    runner.check_each([middle, -middle, middle], centred, middle + middle.T, middle @ middle + x)


def test_the_device_that_holds_the_inputs_changes_no_bit_of_a_sum(runner, client):
    arrays = [seeded("held", i).standard_normal((300, 500)) for i in range(5)]

    def total(device):
        def held(array):
            return Input(array, ref=client.upload(runner.new_ref(), array, device=device))

        value = held(arrays[0].T.copy()).T
        for array in arrays[1:]:
            value = value + held(array)
        return runner.evaluate(value.sum(), device=0)[0].tobytes()

    assert total(0) == total(runner.device_count - 1)
