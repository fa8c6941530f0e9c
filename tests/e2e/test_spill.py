"""Tensors that go to host memory when a device is full, and return."""

import numpy as np
from backends import BACKENDS, on_backends, on_several_devices
from local_client import LocalClient, Memory, download, shared
from programs import add_node, leased, named, reduce_node
from refusals import refused
from tensors import MIB
from waiting import in_parallel, wait_for

on_one_device = on_backends(cpu=BACKENDS["cpu"], cuda=BACKENDS["cuda"])


def noise(mib, seed):
    return np.random.default_rng(seed).integers(-128, 128, (mib * 256, 4096), np.int8)


def column_sums(client, ref):
    return client.reduce("sum", ref, axes=[0])


def spilled(client):
    return client.status().spilled_bytes


@on_one_device
def test_more_tensors_than_fit_are_held_used_and_freed(client_with):
    client = client_with(device_memory="16MiB", spill_memory="64MiB")
    arrays = [noise(6, seed) for seed in range(5)]
    refs = [client.resident(array) for array in arrays]
    assert spilled(client) == 18 * MIB

    assert np.array_equal(client.download(refs[0]), arrays[0])
    client.put("alias", refs[0])
    assert client.finished_jobs() == 1
    assert spilled(client) == 18 * MIB

    def check(number):
        assert np.array_equal(column_sums(client, refs[number % 5]), arrays[number % 5].sum(0))

    in_parallel(check, range(20))
    client.execute([named("alias")], [add_node(0, 0)], [(1, named("doubled"))])
    assert np.array_equal(client.download(named("doubled")), arrays[0] + arrays[0])

    client.release_everything()
    wait_for(lambda: (spilled(client), client.memory()), (0, (0, 0)))


@on_one_device
def test_a_spilled_tensor_is_read_into_shared_memory(client_with):
    client = client_with(device_memory="16MiB", spill_memory="64MiB")
    array = noise(10, 0)
    ref = client.resident(array)
    client.resident(noise(10, 1))
    memory = Memory(array.nbytes)
    with LocalClient.of(client) as local:
        local.do(**download(ref, shared(local.attach(memory), 0, array.nbytes)))
    assert memory.bytes.tobytes() == array.tobytes()
    assert spilled(client) == array.nbytes


@on_one_device
def test_the_bound_is_kept_and_nothing_is_lost(client_with):
    client = client_with(device_memory="16MiB", spill_memory="12MiB")
    array = noise(10, 0)
    first, second = client.resident(array), client.resident(array)
    with refused("OUT_OF_MEMORY", "10 MiB of 12 MiB", "--spill-memory", "release"):
        client.resident(array)
    with refused("OUT_OF_MEMORY", "spilled operands", "--spill-memory"):
        column_sums(client, first)
    assert np.array_equal(client.download(first), array)

    client.delete(second)
    assert np.array_equal(column_sums(client, first), array.sum(0))
    wait_for(lambda: spilled(client), 0)


@on_several_devices(small=True)
def test_a_sharded_tensor_returns_to_its_shards_and_gives_the_same_bits(client_with):
    client = client_with(spill_memory="64MiB")
    ref = client.sharded(np.random.default_rng(0).standard_normal((4096, 1536), np.float32))
    shards = client.info(ref).shards
    [before] = client.evaluate([ref], [reduce_node("sum", 0)])

    client.upload(leased(client.open_lease(), 1), noise(12, 0), device=2)
    assert spilled(client) == 24 * MIB

    [after] = client.evaluate([ref], [reduce_node("sum", 0)])
    assert after.tobytes() == before.tobytes()
    assert client.info(ref).shards == shards
    wait_for(lambda: spilled(client), 12 * MIB)
