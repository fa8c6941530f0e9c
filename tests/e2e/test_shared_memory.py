"""Copies through memory that a client shares on the local socket."""

import mmap
import socket
import subprocess
import sys

import local_holder
import numpy as np
import pytest
from backends import BACKENDS, on_backends
from local_client import LocalClient, Memory, assert_error, download, shared, upload
from programs import expecting, leased, matmul_node, named
from tensors import KIB, MIB, tensor_type, type_of
from waiting import wait_for

LARGEST = 2**64 - 1
BYTES = tensor_type("uint8", [KIB])


@pytest.fixture
def local(client):
    with LocalClient.of(client) as local:
        yield local
    wait_for(lambda: client.status().shared_memory_bytes, 0)


def noise(size):
    return np.random.default_rng(size).integers(0, 256, size, np.uint8)


def test_a_product_goes_in_and_out(client, local):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 8, shape).astype("float32") for shape in [(700, 500), (500, 600)])
    expected = a @ b
    memory = Memory(a.nbytes + b.nbytes + expected.nbytes)
    memory.bytes[: -expected.nbytes] = np.frombuffer(a.tobytes() + b.tobytes(), np.uint8)
    region = local.attach(memory)
    left, right, result = (leased(local.lease, number) for number in (1, 2, 3))

    fetch = local.send(**download(result, shared(region, a.nbytes + b.nbytes, expected.nbytes)))
    sends = [
        local.send(**upload(left, type_of(a), shared(region, 0, a.nbytes))),
        local.send(**upload(right, type_of(b), shared(region, a.nbytes, b.nbytes))),
    ]
    client.execute([expecting(left, a), expecting(right, b)], [matmul_node(0, 1)], [(2, result)])

    assert [local.success(tag).complete for tag in sends] == [True, True]
    local.success(fetch)
    assert memory.bytes[-expected.nbytes :].tobytes() == expected.tobytes()


@pytest.mark.parametrize("shard", [False, True])
def test_an_upload_may_come_in_pieces_in_any_order(client, local, shard):
    data = noise(3 * MIB + 5)
    memory = Memory(data.size)
    memory.bytes[:] = data
    region, ref, cut = local.attach(memory), leased(local.lease, 1), MIB + 3

    def send(start, stop):
        source = shared(region, start, stop - start)
        return local.do(**upload(ref, type_of(data), source, start, shard=shard)).complete

    assert [send(cut, data.size), send(0, cut)] == [False, True]
    memory.bytes[:] = 0
    assert np.array_equal(client.download(ref), data)


def test_a_download_touches_only_its_range(client, local):
    data = noise(10_000)
    client.put("table", data)
    memory = Memory(20_000)
    memory.bytes[:] = 7
    local.do(**download(named("table"), shared(local.attach(memory), 4099, 5001), offset=13))
    expected = np.full(20_000, 7, np.uint8)
    expected[4099:9100] = data[13:5014]
    assert np.array_equal(memory.bytes, expected)


def test_a_range_must_fit_its_region_and_its_tensor(client, local):
    memory = Memory(4 * KIB)
    region = local.do([memory.descriptor], attach={"size_bytes": 2 * KIB}).region
    source, target = client.resident(noise(KIB)), leased(local.lease, 1)

    for offset, size in [
        (2 * KIB, 1),
        (KIB + 1, KIB),
        (2 * KIB + 1, 0),
        (LARGEST, 2),
        (2, LARGEST),
    ]:
        outside = shared(region, offset, size)
        for request in (upload(target, BYTES, outside), download(source, outside)):
            assert_error(local.call(**request), "SIZE_MISMATCH", "2048 bytes")
    for offset, size in [(0, KIB + 1), (KIB, 1), (LARGEST, 2)]:
        inside = shared(region, 0, size)
        for request in (upload(target, BYTES, inside, offset), download(source, inside, offset)):
            assert_error(local.call(**request), "SIZE_MISMATCH", "1024 bytes")
    assert not memory.bytes.any()


def test_a_region_is_known_only_to_its_connection_and_until_it_is_detached(client, local):
    memory = Memory(KIB)
    region, tensor = local.attach(memory), client.resident(noise(KIB))
    requests = [
        download(tensor, shared(region, 0, KIB)),
        upload(leased(local.lease, 1), BYTES, shared(region, 0, KIB)),
        {"detach": {"region": region}},
    ]
    with LocalClient.of(client) as other:
        other.attach(Memory(KIB))
        for request in requests:
            assert_error(other.call(**request), "REGION_NOT_FOUND")
    local.do(detach={"region": region})
    for request in requests:
        assert_error(local.call(**request), "REGION_NOT_FOUND")
    assert not memory.bytes.any()


def test_memory_counts_in_pages_against_the_limit_until_it_is_detached(client_with):
    client = client_with(max_shared_memory="1MiB")
    with LocalClient.of(client) as first, LocalClient.of(client) as second:
        region, byte = first.attach(Memory(MIB - mmap.PAGESIZE + 1)), Memory(1)
        assert client.status().shared_memory_bytes == MIB
        refusal = second.call([byte.descriptor], attach={"size_bytes": 1})
        assert_error(refusal, "LIMIT_EXCEEDED", "--max-shared-memory")
        first.do(detach={"region": region})
        assert client.status().shared_memory_bytes == 0
        second.attach(byte)
        assert client.status().shared_memory_bytes == mmap.PAGESIZE


def test_a_detach_waits_for_the_copies_of_its_region(client, local):
    memory, data, ref = Memory(KIB), noise(KIB), leased(local.lease, 1)
    region = local.attach(memory)
    copy = local.send(**download(ref, shared(region, 0, KIB)))
    detach = local.send(detach={"region": region})
    local.catch_up()
    assert client.status().shared_memory_bytes == mmap.PAGESIZE
    client.upload(ref, data)
    local.success(detach)
    assert np.array_equal(memory.bytes, data)
    local.success(copy)


def test_a_cancel_is_answered_after_its_copy_which_then_writes_nothing(client, local):
    memory, data, ref = Memory(2 * KIB), noise(KIB), leased(local.lease, 1)
    region = local.attach(memory)
    stopped, kept = (local.send(**download(ref, shared(region, at, KIB))) for at in (0, KIB))
    cancel = local.send(cancel={"tag": stopped})
    first, second = local.receive(), local.receive()
    assert (first.tag, second.tag, second.HasField("error")) == (stopped, cancel, False)
    assert_error(first, "CANCELLED")

    client.upload(ref, data)
    local.success(kept)
    local.do(cancel={"tag": kept})
    assert memory.bytes.tobytes() == bytes(KIB) + data.tobytes()


def test_a_cancel_passes_the_copies_that_wait_for_their_turn(client, local):
    data, ref = noise(600) | 1, leased(local.lease, 1)
    memory = Memory(data.size)
    region = local.attach(memory)
    tags = [local.send(**download(ref, shared(region, at, 1), at)) for at in range(data.size)]
    for at in (599, 0):
        local.do(cancel={"tag": tags[at]})
        assert_error(local.reply(tags.pop(at)), "CANCELLED")

    client.upload(ref, data)
    for tag in tags:
        local.success(tag)
    assert memory.bytes.tolist() == [0, *data[1:-1], 0]


def test_a_connection_ends_once_its_copies_have_stopped(client, local):
    memory, ref = Memory(KIB), leased(local.lease, 1)
    local.send(**download(ref, shared(local.attach(memory), 0, KIB)))
    local.catch_up()
    local.socket.shutdown(socket.SHUT_WR)
    assert local.receive() is None
    client.download(client.upload(ref, noise(KIB)))
    assert not memory.bytes.any()


@on_backends(cpu=BACKENDS["cpu"], cuda=BACKENDS["cuda"])
def test_a_killed_client_leaves_no_memory_mapped(server, client, local):
    memory, numbers = Memory(2 * KIB), iter(range(1, 10))
    region = local.attach(memory)

    def works():
        ref = leased(local.lease, number := next(numbers))
        memory.bytes[:KIB] = number
        local.send(**upload(ref, BYTES, shared(region, 0, KIB)))
        local.do(**download(ref, shared(region, KIB, KIB)))
        return set(memory.bytes) == {number}

    command = [sys.executable, local_holder.__file__, server.address, str(8 * MIB), "300"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        lease = holder.stdout.readline().decode().strip()
        assert client.status().shared_memory_bytes == 8 * MIB + mmap.PAGESIZE
        assert works()
        holder.kill()
        assert works()
    wait_for(lambda: client.status().shared_memory_bytes, mmap.PAGESIZE)
    assert works()
    client.call("CloseLease", lease=lease)
