"""Addition with sharded operands agrees with NumPy bit for bit."""

import itertools

import numpy as np
import pytest
import reference
from backends import on_several_devices
from placement import layout, placed
from programs import add_node, named, transpose_node
from random_programs import random_order
from reference import assert_same
from samples import broadcastable_to, pick, random_array, random_shape, seeded
from tensors import BFLOAT16, DTYPES
from waiting import in_parallel

pytestmark = on_several_devices(host_too=True)


def test_every_type_and_some_mixtures(client):
    def check(pair):
        rng = seeded(pair)
        a, b = (random_array(rng, dtype, (30, 37)) for dtype in pair)
        assert_same(client.add(client.sharded(a), client.sharded(b)), reference.add(a, b))

    mixed = [("uint8", "int8"), ("float16", BFLOAT16), ("int32", "float32"), ("bool", "int64")]
    in_parallel(check, [*zip(DTYPES, DTYPES, strict=True), *mixed])


@pytest.mark.parametrize("scalar", [True, 100, 0.1], ids=repr)
def test_a_scalar(client, scalar):
    def check(dtype):
        array = random_array(seeded(dtype), dtype, (13, 7))
        ref = client.sharded(array)
        assert_same(client.add(ref, scalar), reference.add(array, scalar))
        assert_same(client.add(scalar, ref), reference.add(scalar, array))

    in_parallel(check, ("int8", "float32"))


@pytest.mark.parametrize("where", ["inline", "sharded", 1])
def test_random_broadcasts(client, where):
    """The sharded axis of either operand may be any axis of the result, or be broadcast."""

    def check(case):
        rng = seeded(where, case)
        shape = random_shape(rng, 1, 4)
        a, b = (random_array(rng, case[1], broadcastable_to(rng, shape)) for _ in range(2))
        operands = client.sharded(a), placed(client, b, where)
        assert_same(client.add(*pick(rng, (operands, operands[::-1]))), reference.add(a, b))

    in_parallel(check, itertools.product(range(20), ("int8", "float32")))


def test_operands_that_are_sharded_along_different_axes_of_the_result(client):
    def check(shapes):
        rng = seeded(shapes)
        a, b = (random_array(rng, "int32", shape) for shape in shapes)
        assert_same(client.add(client.sharded(a), client.sharded(b)), a + b)

    in_parallel(check, [((37, 1), (41,)), ((37, 37), (37,)), ((2, 9, 5), (9, 1)), ((1, 9), (9,))])


def test_a_matrix_and_its_own_transpose(client):
    def check(size):
        array = random_array(seeded(size), "float32", (size, size))
        (total,) = client.evaluate([client.sharded(array)], [transpose_node(0), add_node(0, 1)])
        assert_same(total, array + array.T)

    in_parallel(check, (2, 5, 64, 701))


def test_a_transposed_operand(client):
    def check(case):
        rng = seeded(case)
        a = random_array(rng, case[1], random_shape(rng, 2, 4, 50_000))
        order = random_order(rng, a.ndim)
        b = random_array(rng, case[1], broadcastable_to(rng, a.transpose(order).shape))
        inputs = [client.sharded(a), placed(client, b, pick(rng, ("sharded", "sharded", 1)))]
        (total,) = client.evaluate(inputs, [transpose_node(0, order), add_node(2, 1)])
        assert_same(total, a.transpose(order) + b)

    in_parallel(check, itertools.product(range(15), ("int8", "float32")))


def test_an_empty_result(client):
    column = client.sharded(np.ones((9, 1), np.float32))
    assert_same(client.add(column, np.ones(0, np.float32)), np.ones((9, 0), np.float32))


@pytest.mark.parametrize("where", ["inline", "sharded", 1])
def test_the_sum_is_sharded_like_its_operand(client, where):
    a, b = random_array(seeded(where), "float32", (2, 1001, 257))
    ref = client.sharded(a)
    result = client.add(placed(client, b, where), ref, named("sum"))
    assert layout(result) == layout(client.info(ref))
    assert_same(client.download(named("sum")), a + b)
