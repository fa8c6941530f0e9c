"""Four devices of 16 MiB hold, and compute with, tensors that fit none of them.

The values are small whole numbers, so float32 sums and products must be exact. The `client`
fixture checks after each test that all the memory has come back.
"""

import numpy as np
import pytest
from backends import SMALL_DEVICE_BYTES, on_several_devices
from placement import assert_covers, assert_even, devices_of, occupy
from programs import add_node, leased, matmul_node, named, reduce_node
from reference import assert_reduction, assert_same
from refusals import refused
from rpc_client import header
from samples import seeded, small_whole_numbers
from tensors import KIB, MIB, tensor_type
from waiting import in_parallel

pytestmark = on_several_devices(host_too=True, small=True)


def numbers(*shape, seed=0):
    return small_whole_numbers(seeded(shape, seed), "float32", shape)


def too_large(client, array):
    """Uploads `array` with nothing chosen."""
    assert array.nbytes > SMALL_DEVICE_BYTES
    ref = client.resident(array)
    assert_even(client.info(ref), len(array), 4)
    return ref


def kept(client, inputs, node):
    """The result of one operation, by way of a name, since it may be too large for a reply."""
    client.execute(inputs, [node], [(len(inputs), named("result"))])
    result = client.download(named("result"))
    client.delete(named("result"))
    return result


def uneven(client, array):
    """Uploads about 3 MiB while the devices have 0.5, 2, 2 and 1 MiB free."""
    free = (MIB // 2, 2 * MIB, 2 * MIB, MIB)
    others = [occupy(client, i, SMALL_DEVICE_BYTES - room) for i, room in enumerate(free)]
    ref = client.resident(array)
    for other in others:
        client.delete(other)
    return ref


@pytest.fixture(scope="module")
def matrix():
    return numbers(17_003, 257)


def test_a_round_trip(client, matrix):
    assert_same(client.download(too_large(client, matrix)), matrix)


def test_the_command(telemat, matrix):
    telemat.save(a=matrix)
    telemat.run("put", "a", "a.npy")
    assert [line.split("\t")[4] for line in telemat.lines("ls")] == ["0,1,2,3"]
    telemat.run("rm", "a")
    assert_same(telemat.result("reduce", "sum", "a.npy", "--axis", 0), matrix.sum(axis=0))


def test_shards_follow_the_free_room_if_even_ones_do_not_fit(client):
    array = numbers(3 * KIB, 256)
    ref = uneven(client, array)
    info = client.info(ref)
    assert_covers(info, len(array))
    assert devices_of(info) == [0, 1, 2, 3]
    shares = [len(array) * room / 5.5 for room in (0.5, 2, 2, 1)]
    assert [shard.rows for shard in info.shards] == pytest.approx(shares, abs=2)
    assert_same(client.download(ref), array)


def test_a_full_device_gets_no_shard(client, matrix):
    occupy(client, 1, SMALL_DEVICE_BYTES)
    ref = client.resident(matrix)
    assert_covers(client.info(ref), len(matrix))
    assert devices_of(client.info(ref)) == [0, 2, 3]
    assert_same(client.reduce("sum", ref, axes=[0]), matrix.sum(axis=0))


def test_operands_with_different_boundaries(client):
    a, b = numbers(3 * KIB, 256), numbers(3 * KIB, 256, seed=1)
    first, second = uneven(client, a), client.sharded(b)
    assert_same(client.add(first, second), a + b)
    assert_same(client.add(second, first), a + b)
    assert_same(client.matmul(first, second, transpose_a=True), a.T @ b)
    for op in ("mean", "var", "argmin"):
        assert_reduction(client.reduce(op, first, axes=[0]), op, a, [0])


@pytest.mark.parametrize(
    "shape",
    [(4 * SMALL_DEVICE_BYTES + 1,), (1, SMALL_DEVICE_BYTES + 1), (5, 9 * MIB)],
    ids=["more-than-the-node", "one-row", "rows-that-do-not-pack"],
)
def test_an_upload_that_cannot_be_split_to_fit(client, shape):
    for placement in ({}, {"shard": True}):
        with refused("OUT_OF_MEMORY"):
            client.send(
                header(leased(client.open_lease(), 1), tensor_type("uint8", shape), **placement)
            )


def test_a_result_larger_than_the_node(client):
    with refused("OUT_OF_MEMORY"):
        client.add(np.ones((65 * KIB, 1), np.uint8), np.ones(KIB, np.uint8), named("x"))
    assert client.names() == []


def test_adding(client, matrix):
    ref = too_large(client, matrix)
    assert_same(kept(client, [ref], add_node(0, 0)), matrix + matrix)
    assert_same(kept(client, [ref, matrix[0]], add_node(0, 1)), matrix + matrix[0])


def test_reducing(client, matrix):
    ref = too_large(client, matrix)
    for axis in (None, 0, 1):
        axes = [] if axis is None else [axis]
        for op in ("sum", "min", "argmax"):
            assert_same(client.reduce(op, ref, axes=axes), getattr(matrix, op)(axis))
    assert_reduction(client.reduce("var", ref, axes=[0]), "var", matrix, [0])


def test_multiplying_by_a_small_matrix_or_a_vector(client, matrix):
    ref, small = too_large(client, matrix), numbers(257, 100)
    assert_same(kept(client, [ref, client.resident(small)], matmul_node(0, 1)), matrix @ small)
    assert_same(client.matmul(ref, small[:, 0]), matrix @ small[:, 0])
    assert_same(client.matmul(matrix[:, 0], ref), matrix[:, 0] @ matrix)


def test_the_gram_matrix(client, matrix):
    ref = too_large(client, matrix)
    assert_same(client.matmul(ref, ref, transpose_a=True), matrix.T @ matrix)


@pytest.mark.parametrize("transpose_b", [False, True], ids=["b", "b.T"])
@pytest.mark.parametrize("transpose_a", [False, True], ids=["a", "a.T"])
def test_multiplying_two_that_fit_no_device(client, transpose_a, transpose_b):
    a, b = numbers(601, 7001), numbers(7001, 603)
    inputs = [too_large(client, x.T if t else x) for x, t in ((a, transpose_a), (b, transpose_b))]
    node = matmul_node(0, 1, transpose_a=transpose_a, transpose_b=transpose_b)
    assert_same(kept(client, inputs, node), a @ b)


@pytest.mark.parametrize("resident", [False, True], ids=["inline", "resident"])
@pytest.mark.parametrize("operation", ["add", "matmul"])
def test_small_operands_with_a_result_that_fits_no_device(client, operation, resident):
    column, row = numbers(2503, 1), numbers(1, 2501)
    inputs = [client.resident(x) if resident else x for x in (column, row)]
    node = add_node(0, 1) if operation == "add" else matmul_node(0, 1)
    (result,) = client.execute(inputs, [node], [(2, named("x"))])
    assert_covers(result, len(column))
    assert len(result.shards) > 1
    assert np.array_equal(client.download(named("x")), getattr(np, operation)(column, row))


def test_an_intermediate_result_that_fits_no_device(client):
    a, b = numbers(2503, 8), numbers(8, 2501)
    nodes = [matmul_node(0, 1), reduce_node("argmax", 2, axes=[0])]
    assert_same(client.evaluate([a, b], nodes)[0], (a @ b).argmax(axis=0))


def test_sharded_jobs_that_do_not_fit_together_take_turns(client, matrix):
    ref, square = too_large(client, matrix), numbers(257, 257)
    nodes = [matmul_node(0, 1), reduce_node("max", 2, axes=[0])]
    expected = (matrix @ square).max(axis=0)
    in_parallel(lambda _: assert_same(client.evaluate([ref, square], nodes)[0], expected), range(8))
