"""A sharded operation moves no more between devices than its algorithm needs.

`traffic` checks that the job's report and the counts on the links agree.
"""

import pytest
from backends import on_several_devices
from placement import placed, traffic
from programs import add_node, matmul_node, named, reduce_node, split
from reference import REDUCTIONS, assert_product, assert_reduction, assert_same
from samples import random_array, reduction_operand, seeded
from tensors import from_data

pytestmark = on_several_devices(host_too=True)

TALL = random_array(seeded("tall"), "float32", (4001, 96))
SMALL = random_array(seeded("small"), "float32", (96, 80))

# What each shard sends for one element of the result; 8 for the other reductions.
STATE_BYTES = {"argmin": 16, "argmax": 16, "var": 32, "std": 32}


def run(client, inputs, node, kept=False):
    """Returns the result of one operation, which every device must share in, and the bytes."""
    reply, moved = traffic(client, inputs, [node], [(len(inputs), named("x") if kept else None)])
    assert reply.report.devices == [device.index for device in client.status().devices]
    result = client.download(named("x")) if kept else from_data(reply.results[0].data)
    return result, sum(moved.values())


@pytest.mark.parametrize("kept", [False, True], ids=["returned", "kept"])
def test_none_for_a_sum_of_sharded_tensors(client, kept):
    inputs = [client.sharded(TALL), client.sharded(TALL[::-1])]
    total, moved = run(client, inputs, add_node(0, 1), kept)
    assert_same(total, TALL + TALL[::-1])
    assert moved == 0


@pytest.mark.parametrize("other", [0.5, TALL[0], TALL[::-1]], ids=["scalar", "row", "matrix"])
def test_none_to_add_what_comes_with_the_job(client, other):
    total, moved = run(client, [client.sharded(TALL), other], add_node(0, 1))
    assert_same(total, TALL + other)
    assert moved == 0


def test_none_to_name_or_shard_what_is_sharded(client):
    outputs = [(0, named("a")), (0, split(named("b")))]
    assert traffic(client, [client.sharded(TALL)], [], outputs)[1] == {}


def test_only_the_rows_that_leave_when_a_tensor_is_sharded(client):
    ref = client.resident(TALL, device=1)
    reply, moved = traffic(client, [ref], [], [(0, split(named("x")))])
    leaving = [shard for shard in reply.results[0].shards if shard.device != 1]
    assert moved == {(1, shard.device): shard.rows * TALL[0].nbytes for shard in leaving}


@pytest.mark.parametrize("op", REDUCTIONS)
def test_a_reduction_moves_one_state_from_each_other_shard(client, device_count, op):
    array = reduction_operand(seeded(op), op, "float32", (101, 13))
    ref, each_output = client.sharded(array), (device_count - 1) * STATE_BYTES.get(op, 8)
    for axes, expected in (([1], 0), ([0], 13 * each_output), ([], each_output)):
        result, moved = run(client, [ref], reduce_node(op, 0, axes=axes))
        assert_reduction(result, op, array, axes)
        assert moved == expected, axes


@pytest.mark.parametrize("kept", [False, True], ids=["returned", "kept"])
@pytest.mark.parametrize("where", ["sharded", 0, 1])
def test_a_product_brings_the_right_operand_to_each_device(client, device_count, where, kept):
    inputs = [client.sharded(TALL), placed(client, SMALL, where)]
    product, moved = run(client, inputs, matmul_node(0, 1), kept)
    assert_product(product, TALL, SMALL)
    assert moved == (device_count - 1) * SMALL.nbytes


def test_none_to_multiply_by_what_comes_with_the_job(client):
    product, moved = run(client, [client.sharded(TALL), SMALL], matmul_node(0, 1))
    assert_product(product, TALL, SMALL)
    assert moved == 0


def test_a_gram_matrix_moves_one_partial_result_from_each_other_shard(client, device_count):
    gram, moved = run(client, [client.sharded(TALL)], matmul_node(0, 0, transpose_a=True))
    assert_product(gram, TALL, TALL, transpose_a=True)
    assert moved == (device_count - 1) * gram.nbytes
