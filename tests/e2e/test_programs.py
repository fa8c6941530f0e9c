"""Programs of several nodes give what their operations would give one at a time."""

import itertools

import numpy as np
import pytest
import reference
from programs import add_node, leased, matmul_node, named, reduce_node, transpose_node
from random_programs import random_order, random_program
from reference import assert_product, assert_reduction, assert_same
from samples import broadcastable_to, random_array, random_axes, random_shape, seeded
from tensors import DTYPES, FLOATS
from waiting import in_parallel


def test_random_programs(client):
    def check(seed):
        inputs, nodes, outputs, values = random_program(seeded("program", seed))
        for number, actual in zip(outputs, client.evaluate(inputs, nodes, outputs), strict=True):
            assert_same(actual, values[number])

    in_parallel(check, range(60))


def test_transposes(client):
    def check(case):
        rng = seeded(case)
        array = random_array(rng, case[1], random_shape(rng, max_rank=8))
        order = random_order(rng, array.ndim)
        nodes = [transpose_node(0, order), transpose_node(0), transpose_node(1)]
        nodes.append(transpose_node(0, [axis - array.ndim for axis in order]))
        moved = array.transpose(order)
        results = client.evaluate([array], nodes, [1, 2, 3, 4])
        for actual, expected in zip(results, (moved, array.T, moved.T, moved), strict=True):
            assert_same(actual, expected)

    in_parallel(check, itertools.product(range(6), DTYPES))


def test_a_transpose_feeds_an_add(client):
    def check(case):
        rng = seeded(case)
        a = random_array(rng, case[1], random_shape(rng, 2, 4, 50_000))
        order = random_order(rng, a.ndim)
        b = random_array(rng, case[1], broadcastable_to(rng, a.transpose(order).shape))
        (total,) = client.evaluate([a, b], [transpose_node(0, order), add_node(2, 1)])
        assert_same(total, reference.add(a.transpose(order), b))

    in_parallel(check, itertools.product(range(12), ("int8", "float16", "float32", "int64")))


@pytest.mark.parametrize("op", ["sum", "argmax", "var"])
def test_a_transpose_feeds_a_reduction(client, op):
    def check(case):
        rng = seeded(op, case)
        array = random_array(rng, case[1], random_shape(rng, 2, 4, 50_000))
        order, axes = random_order(rng, array.ndim), random_axes(rng, array.ndim)
        nodes = [transpose_node(0, order), reduce_node(op, 1, axes=axes)]
        assert_reduction(client.evaluate([array], nodes)[0], op, array.transpose(order), axes)

    in_parallel(check, itertools.product(range(20), ("int8", "float32")))


def test_a_transpose_feeds_a_product(client):
    def check(case):
        order, (m, n, k), transpose_b, dtype = case
        rng = seeded(case)
        a = random_array(rng, dtype, (3, m, k))
        b = random_array(rng, dtype, (n, k) if transpose_b else (k, n))
        nodes = [transpose_node(0, order), transpose_node(1)]
        nodes.append(matmul_node(2, 3, transpose_b=transpose_b))
        (product,) = client.evaluate([a.transpose(np.argsort(order)), b.T], nodes)
        assert_product(product, a, b, transpose_b=transpose_b)

    orders = itertools.permutations(range(3))
    sizes = [(5, 7, 9), (72, 40, 104)]
    dtypes = ("int32", "float16", "float32")
    in_parallel(check, itertools.product(orders, sizes, (False, True), dtypes))


def test_a_chain_rounds_at_every_node(client):
    def check(dtype):
        rng = seeded(dtype)
        a, b, c = (random_array(rng, dtype, (1000,)) for _ in range(3))
        (total,) = client.evaluate([a, b, c], [add_node(0, 1), add_node(3, 2), add_node(4, 0)])
        assert_same(total, a + b + c + a)

    in_parallel(check, FLOATS)


def test_an_integer_wraps_before_it_is_widened(client):
    inputs = [np.int8([100, 100]), np.int32([0, 1])]
    nodes = [add_node(0, 0), add_node(2, 1), reduce_node("sum", 2)]
    widened, total = client.evaluate(inputs, nodes, [3, 4])
    assert_same(widened, np.int32([-56, -55]))
    assert_same(total, np.int64(-112))


def test_a_chain_of_the_most_nodes_allowed(client):
    start = np.arange(10, dtype=np.int32)
    nodes = [add_node(1 + i, 0) for i in range(4096)]
    assert_same(client.evaluate([1, start], nodes)[0], start + 4096)


def test_a_nearest_neighbour_search(client):
    rng = seeded("search")
    table = random_array(rng, "float32", (3001, 256))
    client.put("table", client.resident(table))
    wanted = rng.integers(len(table), size=8)
    nodes = [transpose_node(1), matmul_node(0, 2), reduce_node("argmax", 3, axes=[1])]
    assert_same(client.evaluate([table[wanted], named("table")], nodes)[0], wanted)


def test_one_value_can_go_to_several_places(client, lease):
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    outputs = [1, (1, leased(lease, 1)), (1, named("twice")), 1, (0, leased(lease, 2))]
    results = client.execute([array], [add_node(0, 0)], outputs)
    doubled = (array * 2).tobytes()
    assert [result.data.raw for result in results] == [doubled, b"", b"", doubled, b""]
    assert [list(result.data.shape) for result in results] == [[2, 3]] * 5
    assert [result.generation > 0 for result in results] == [False, False, True, False, False]
    assert_same(client.download(leased(lease, 1)), array * 2)
    client.delete(leased(lease, 1))
    assert_same(client.download(named("twice")), array * 2)
    assert_same(client.download(leased(lease, 2)), array)


def test_a_job_leaves_its_operands_as_they_were(client):
    array = random_array(seeded("immutable"), "float32", (100, 100))
    resident = client.resident(array)
    (total,) = client.evaluate([resident], [add_node(0, 0), transpose_node(1), add_node(1, 2)])
    assert_same(total, 2 * array + 2 * array.T)
    assert_same(client.download(resident), array)


def test_the_same_bits_alone_and_under_load(client):
    rng = seeded("repeat")
    inputs = [client.resident(random_array(rng, "float32", (96, 10007))) for _ in range(2)]
    nodes = [
        matmul_node(0, 1, transpose_b=True),
        reduce_node("sum", 0),
        reduce_node("sum", 0, axes=[0]),
        reduce_node("var", 1, axes=[1]),
    ]

    def run(_):
        return tuple(result.data.raw for result in client.execute(inputs, nodes, [2, 3, 4, 5]))

    assert len({run(0), *in_parallel(run, range(16))}) == 1
