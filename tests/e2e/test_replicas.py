"""A tensor in demand gains replicas, which give way to anything else and are never stale."""

import numpy as np
import pytest
from backends import on_several_devices
from placement import devices_of, layout, occupy, traffic
from programs import add_node, expecting, leased, matmul_node, named, program, reduce_node
from reference import assert_same
from samples import random_array, seeded, small_whole_numbers
from tensors import KIB, MIB, from_data
from waiting import in_parallel, wait_for

pytestmark = on_several_devices(host_too=True, small=True)

TABLE = small_whole_numbers(seeded("table"), "float32", (1024, 1024))  # 4 MiB.
NONE = [0, 0, 0, 0]


def column_sums(client, ref, array, device):
    """Checks a job that reads `ref` on `device`, and returns the bytes that it moved."""
    reply = client.job([ref], [reduce_node("sum", 0, axes=[0])], device=device)
    assert_same(from_data(reply.results[0].data), array.sum(axis=0))
    return reply.report.peer_bytes


def replicate(client, ref, array, device):
    before = client.replica_bytes()[device]
    assert [column_sums(client, ref, array, device) for _ in range(2)] == [array.nbytes] * 2
    wait_for(lambda: client.replica_bytes()[device], before + array.nbytes)
    # Its memory is counted from the start of the copy, and jobs use it from the end.
    wait_for(lambda: column_sums(client, ref, array, device), 0)


@pytest.fixture
def table(client):
    """TABLE under a name on device 0, with a replica on device 1."""
    client.execute([TABLE], outputs=[(0, named("table"))], device=0)
    replicate(client, named("table"), TABLE, 1)
    return named("table")


def test_a_replica_saves_the_copy(client, table):
    assert column_sums(client, table, TABLE, 1) == 0
    reply, moved = traffic(client, [table], [reduce_node("max", 0)], device=1)
    assert (reply.report.devices, moved) == ([1], {})
    assert column_sums(client, table, TABLE, 2) == TABLE.nbytes


def test_a_replica_is_used_memory_but_no_shard(client, table):
    assert client.replica_bytes() == [0, TABLE.nbytes, 0, 0]
    used = [TABLE.nbytes, TABLE.nbytes, 0, 0]
    wait_for(lambda: [device.memory_used_bytes for device in client.status().devices], used)
    assert layout(client.info(table)) == [(0, 0, len(TABLE))]


def test_a_sharded_tensor_gains_none(client):
    ref = client.sharded(TABLE)
    assert [column_sums(client, ref, TABLE, 1) for _ in range(5)] == [TABLE.nbytes * 3 // 4] * 5
    assert client.replica_bytes() == NONE


def test_jobs_that_queue_on_one_device_spread_to_idle_ones(client):
    ref, query = client.resident(TABLE, device=0), TABLE[:16]
    nodes = [matmul_node(1, 0), reduce_node("max", 2, axes=[1])]

    def burst():
        """The jobs all wait for one upload, so they become ready together."""
        gate = leased(client.open_lease(), 1)
        search = program([ref, expecting(gate, query)], nodes)
        jobs = [client.start("Execute", program=search) for _ in range(32)]
        wait_for(lambda: client.status().jobs, len(jobs))
        client.upload(gate, query, device=0)
        replies = [job.result() for job in jobs]
        client.delete(gate)
        for reply in replies:
            assert_same(from_data(reply.results[0].data), (query @ TABLE).max(axis=1))
        return {reply.report.device for reply in replies}

    wait_for(lambda: len(burst()) > 1 and max(client.replica_bytes()) >= TABLE.nbytes, True)


def test_a_replica_gives_way_to_an_upload(client, table):
    assert devices_of(client.info(occupy(client, 1, 14 * MIB))) == [1]
    assert client.replica_bytes() == NONE
    assert_same(client.download(table), TABLE)


def test_a_replica_counts_as_room_when_the_server_chooses(client, table):
    for device in (2, 3):
        occupy(client, device, 4 * MIB)
    assert devices_of(client.info(client.resident(np.ones(14 * MIB, np.uint8)))) == [1]
    assert client.replica_bytes() == NONE


def test_a_replica_gives_way_to_a_job(client, table):
    sides = [np.ones((13 * KIB, 1), np.uint8), np.ones(KIB, np.uint8)]
    client.execute(sides, [add_node(0, 1)], [(2, named("twos"))], device=1)
    assert client.replica_bytes() == NONE
    assert_same(client.reduce("sum", named("twos")), np.int64(26 * MIB))
    client.delete(named("twos"))
    assert column_sums(client, table, TABLE, 1) == TABLE.nbytes


def test_replicas_go_with_their_tensor(client, table):
    replicate(client, table, TABLE, 3)
    client.delete(table)
    wait_for(lambda: [device.memory_used_bytes for device in client.status().devices], NONE)
    assert client.replica_bytes() == NONE


def test_a_replica_that_is_kept_becomes_a_tensor(client, table):
    client.execute([table], outputs=[(0, named("copy"))], device=1)
    client.delete(table)
    occupy(client, 1, 11 * MIB)
    wait_for(client.replica_bytes, NONE)
    assert devices_of(client.info(named("copy"))) == [1]
    assert_same(client.download(named("copy")), TABLE)


def test_a_replaced_name_is_not_read_from_the_old_replica(client, table):
    client.execute([TABLE + 1], outputs=[(0, table)], device=0)
    assert column_sums(client, table, TABLE + 1, 1) == TABLE.nbytes
    wait_for(client.replica_bytes, NONE)


def test_readers_on_every_device_race_with_replaces(client):
    """Each value is one number throughout, and a read sees no older one than was last written."""
    written = [0]

    def write(number):
        client.execute([np.full(64 * KIB, number)], outputs=[(0, named("x"))], device=0)
        written[0] = number

    def work(device):
        for turn in range(1, 40):
            if device == 0 and turn % 4 == 0:
                write(turn)
            oldest, nodes = written[0], [reduce_node("min", 0), reduce_node("max", 0)]
            least, most = client.evaluate([named("x")], nodes, [1, 2], device)
            assert oldest <= least == most

    write(0)
    in_parallel(work, range(4))


def test_the_same_bits_on_any_device_with_or_without_a_replica(client):
    array = random_array(seeded("bits"), "float32", (128, 2048))
    ref = client.resident(array, device=0)
    nodes = [matmul_node(0, 0, transpose_b=True), reduce_node("sum", 0), reduce_node("var", 0)]
    outcomes = set()

    def run(device):
        reply = client.job([ref], nodes, [1, 2, 3], device)
        outcomes.add(tuple(result.data.raw for result in reply.results))
        return reply.report.peer_bytes

    devices = client.status().devices
    alike = [device.index for device in devices if device.name == devices[0].name]
    assert [run(device) for device in alike] == [0] + [array.nbytes] * (len(alike) - 1)
    wait_for(lambda: sum(run(device) for device in alike), 0)
    assert len(outcomes) == 1
