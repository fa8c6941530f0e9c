"""Programs of several nodes give the same results wherever their operands are."""

import numpy as np
from backends import on_several_devices
from placement import assert_covers, placed
from programs import add_node, leased, matmul_node, named, reduce_node, split, transpose_node
from random_programs import random_program
from reference import assert_same
from samples import pick, random_array, seeded
from tensors import from_data
from waiting import in_parallel

pytestmark = on_several_devices(host_too=True)


def test_random_programs_with_random_places(client, device_count):
    def check(seed):
        rng = seeded("placed", seed)
        # Few types, since a GPU compiles each mixture.
        inputs, nodes, numbers, values = random_program(rng, ("int32", "int32", "float32"))
        operands = [
            placed(client, array, pick(rng, ("sharded", "sharded", "sharded", "inline", device)))
            for array, device in zip(
                inputs, rng.integers(device_count, size=3).tolist(), strict=True
            )
        ]
        lease = client.open_lease()
        refs = [leased(lease, i) for i in range(len(numbers))]
        places = [pick(rng, (None, ref, split(ref))) for ref in refs]
        device = int(rng.integers(device_count)) if rng.random() < 0.15 else None
        results = client.execute(operands, nodes, list(zip(numbers, places, strict=True)), device)
        for number, ref, place, result in zip(numbers, refs, places, results, strict=True):
            assert_same(client.download(ref) if place else from_data(result.data), values[number])
            if place:
                assert_covers(result, len(np.atleast_1d(values[number])))

    in_parallel(check, range(120))


def test_a_transpose_is_returned_or_kept(client):
    array = random_array(seeded("transpose"), "float32", (301, 67))
    outputs = [1, (1, named("kept")), (1, split(named("split")))]
    returned, *_ = client.execute([client.sharded(array)], [transpose_node(0)], outputs)
    assert_same(from_data(returned.data), array.T)
    for name in ("kept", "split"):
        assert_same(client.download(named(name)), array.T)


def test_a_combined_result_goes_back_to_every_shard(client):
    array = random_array(seeded("back"), "int32", (301, 67))
    nodes = [reduce_node("min", 0, axes=[0]), add_node(0, 1), matmul_node(2, 2, transpose_a=True)]
    nodes.append(matmul_node(0, 3))
    shifted = array + array.min(axis=0)
    assert_same(client.evaluate([client.sharded(array)], nodes)[0], array @ (shifted.T @ shifted))


def test_a_nearest_neighbour_search_of_a_sharded_table(client):
    rng = seeded("search")
    table = random_array(rng, "float32", (3001, 256))
    wanted = rng.integers(len(table), size=16)
    nodes = [transpose_node(1), matmul_node(0, 2), reduce_node("argmax", 3, axes=[1])]
    assert_same(client.evaluate([table[wanted], client.sharded(table)], nodes)[0], wanted)


def test_the_same_bits_alone_and_under_load(client):
    rng = seeded("repeat")
    inputs = [client.sharded(random_array(rng, "float32", (5003, 96))) for _ in range(2)]
    nodes = [
        matmul_node(0, 1, transpose_a=True),
        reduce_node("sum", 0),
        reduce_node("sum", 0, axes=[0]),
        reduce_node("var", 1, axes=[0]),
    ]

    def run(_):
        return tuple(result.data.raw for result in client.execute(inputs, nodes, [2, 3, 4, 5]))

    assert len({run(0), *in_parallel(run, range(16))}) == 1
