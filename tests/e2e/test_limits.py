"""Each limit refuses what exceeds it, and lets work through again once there is room."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import grpc
import numpy as np
import pytest
from programs import add_node, expecting, leased, matmul_node, named, operand, reduce_node
from reference import assert_same
from refusals import assert_refusal, refused
from rpc_client import OpenUpload, header
from tensors import KIB, MIB, from_data, tensor_type, type_of
from waiting import in_parallel, wait_for

X = np.arange(4, dtype=np.float32)


def sides(rows, columns, dtype):
    """Two small operands whose sum is a matrix of ones."""
    return [np.ones((rows, 1), dtype), np.zeros(columns, dtype)]


def test_device_memory(client_with, device_count):
    client = client_with(device_memory="256MiB")
    assert {device.memory_limit_bytes for device in client.status().devices} == {256 * MIB}
    before, lease = client.memory(), client.open_lease()
    with refused("OUT_OF_MEMORY"):
        client.send(
            header(leased(lease, 1), tensor_type("uint8", [(256 * device_count + 1) * MIB]))
        )
    with refused("OUT_OF_MEMORY"):
        client.add(*sides(16 * KIB * device_count, 16 * KIB, np.float32), leased(lease, 2))
    with refused("OUT_OF_MEMORY"):
        client.download(leased(lease, 2))
    wait_for(client.memory, before)
    assert_same(client.add(X, X), X + X)


def test_jobs_that_do_not_fit_together_take_turns(client_with, device_count):
    client = client_with(device_memory="128MiB")
    # A product needs its operand in memory, where a reduction would fuse with the addition.
    inputs = [*sides(2048, 3072, np.int64), np.ones(3072, np.int64)]
    nodes = [add_node(0, 1), matmul_node(3, 2)]

    def check(_):
        assert_same(client.evaluate(inputs, nodes)[0], np.full(2048, 3072))

    in_parallel(check, range(8 * device_count), threads=8 * device_count)


def test_message_size(client_with):
    client = client_with(max_message="4MiB")
    with pytest.raises(grpc.RpcError) as caught:
        client.reduce("sum", np.ones(5 * MIB, np.uint8))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert_same(client.reduce("sum", np.ones(MIB, np.uint8)), np.int64(MIB))


def test_the_default_message_size_is_16_mib(client):
    assert_same(client.reduce("sum", np.ones(15 * MIB, np.uint8)), np.int64(15 * MIB))
    with pytest.raises(grpc.RpcError) as caught:
        client.reduce("sum", np.ones(17 * MIB, np.uint8))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_nodes(client_with):
    client = client_with(max_nodes=37)
    assert 37 in client.status().limits.values()
    with refused("LIMIT_EXCEEDED", "37"):
        client.evaluate([X], [add_node(0, 0)] * 38)
    assert_same(client.evaluate([X], [add_node(0, 0)] * 37)[0], X + X)


def test_job_time(client_with):
    client = client_with(max_job_time="5ms")
    nodes = [add_node(0, 1), matmul_node(2, 2), reduce_node("max", 3)]
    with refused("LIMIT_EXCEEDED"):
        client.evaluate(sides(8192, 8192, np.int16), nodes)
    assert_same(client.evaluate(sides(8, 8, np.int16), nodes)[0], np.int16(8))


def test_leases(client_with):
    client = client_with(max_leases=2)
    first, _ = client.open_lease(), client.open_lease()
    with refused("LIMIT_EXCEEDED"):
        client.open_lease()
    client.call("CloseLease", lease=first)
    assert client.open_lease() != first


def test_tensors(client_with):
    client = client_with(max_tensors=2)
    lease = client.open_lease()
    refs = [client.upload(leased(lease, number), X) for number in (1, 2)]
    with refused("LIMIT_EXCEEDED"):
        client.upload(leased(lease, 3), X)
    with refused("LIMIT_EXCEEDED"):
        client.add(X, X, leased(lease, 4))
    client.delete(refs[0])
    assert_same(client.download(client.upload(leased(lease, 5), X)), X)


def test_names_count_as_tensors(client_with):
    client = client_with(max_tensors=2)
    client.put("a", X)
    with refused("LIMIT_EXCEEDED"):
        client.execute([X], outputs=[(0, named("b")), (0, named("c"))])
    assert client.names() == ["a"]


@pytest.mark.parametrize(
    "flags", [{"max_queued_jobs": 2}, {"max_queued_bytes": "2MiB"}], ids=["jobs", "bytes"]
)
def test_the_queue(client_with, flags):
    client = client_with(**flags)
    gate, load = leased(client.open_lease(), 1), np.ones(200 * KIB, np.float32)
    pending = operand(expecting(gate, load))
    jobs = [client.start("MatMul", a=pending, b=operand(load)) for _ in range(2)]
    wait_for(lambda: client.status().jobs, 2)
    with refused("BUSY"):
        client.matmul(load, load)
    client.upload(gate, load)
    assert [from_data(job.result().result.data) for job in jobs] == [load.size] * 2
    wait_for(lambda: client.status().jobs, 0)
    assert_same(client.add(X, X), X + X)


def test_uploads(client_with):
    client = client_with(max_uploads=2)
    lease = client.open_lease()
    for number in (1, 2):
        client.send(header(leased(lease, number), type_of(X), partial=True))
    with refused("BUSY"):
        client.upload(leased(lease, 3), X)
    client.upload(leased(lease, 1), X)  # Joining an open upload needs no new place.
    assert_same(client.download(client.upload(leased(lease, 4), X)), X)


def test_streams(client_with):
    client = client_with(max_streams=2)
    lease = client.open_lease()
    client.put("x", X)
    streams = [OpenUpload(client), OpenUpload(client)]
    for number, stream in enumerate(streams):
        stream.send(header(leased(lease, number), type_of(X)))
    wait_for(lambda: client.status().uploads, 2)
    with refused("BUSY"):
        client.download(named("x"))
    with refused("BUSY"):
        client.upload(leased(lease, 2), X)
    client.call("RenewLease", lease=lease)  # Renewals do not queue behind bulk data.
    for stream in streams:
        stream.send({"data": X.tobytes()})
        assert stream.finish().complete
    wait_for(lambda: has_a_free_stream(client), True)


def has_a_free_stream(client):
    """A stream's place is freed just after its answer has left."""
    try:
        assert_same(client.download(named("x")), X)
    except grpc.RpcError as failure:
        assert_refusal(failure, "BUSY", "--max-streams")
        return False
    return True


def test_a_download_that_is_cancelled_as_it_waits_frees_its_stream(client_with):
    client = client_with(max_streams=1, pending_timeout="1h")
    gate = leased(client.open_lease(), 1)
    client.add(X, np.zeros_like(X), named("x"))
    rivals = [client.start_download(gate) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        try:
            ended, _ = wait([pool.submit(list, each) for each in rivals], None, FIRST_COMPLETED)
            assert_refusal(ended.pop().exception(), "BUSY", "--max-streams")
            assert not has_a_free_stream(client)
        finally:
            for each in rivals:
                each.cancel()
    wait_for(lambda: has_a_free_stream(client), True)
