"""A client that stalls or asks for too much holds up only itself."""

import grpc
import numpy as np
import pytest
from backends import BACKENDS, on_backends
from local_client import LocalClient, Memory, assert_error, download, shared
from open_pipeline import OpenPipeline, array_of, job, response_of
from programs import add_node, expecting, leased, reduce_node
from reference import assert_same
from refusals import assert_failed, assert_refusal, refused
from rpc_client import OpenUpload, chunks, header
from samples import random_array, seeded
from tensors import KIB, MIB, from_data, type_of
from waiting import BRIEF, wait_for

X = np.arange(4, dtype=np.float32)
MOST_JOBS, MOST_RELEASES = 16384, 65536

pytestmark = on_backends(cpu=BACKENDS["cpu"], cuda=BACKENDS["cuda"])


@pytest.fixture
def pair_with(backend, start_server):
    """Gives a client that may stall and another, of a server whose timeouts outlast the calls."""
    clients = []

    def start(**flags):
        patient = {"transfer_timeout": "600s", "pending_timeout": "600s"}
        server = start_server(**backend.flags | patient | flags)
        clients.extend([server.connect(fixed_window=True), server.connect()])
        return clients[-2:]

    yield start
    for client in clients:
        client.release_everything()
        client.channel.close()


def adding(a, b, **fields):
    return job([a, b], [add_node(0, 1)], **fields)


def assert_jobs_run(client):
    assert_same(client.add(X, X), X + X)
    pipeline = OpenPipeline(client)
    for i, reply in enumerate(pipeline.run(*(adding(X, X + i) for i in range(40)))):
        assert_same(array_of(reply), 2 * X + i)
    pipeline.finish()


def test_readers_that_stop_hold_at_most_half_of_the_pinned_memory(pair_with):
    bad, good = pair_with(pinned_memory="16MiB")
    large, small = (random_array(seeded(n), "uint8", (n * MIB + 1,)) for n in (48, 5))
    large_ref, small_ref = bad.resident(large), good.resident(small)
    runs = {"run_bytes": 2 * MIB, "stride_bytes": 2 * MIB, "chunk_bytes": 2 * MIB}
    stopped = [bad.start_download(large_ref, **runs) for _ in range(12)]
    firsts = [next(call) for call in stopped]
    for _ in range(3):
        assert_same(good.download(small_ref), small)
    wait_for(lambda: 0 < good.memory()[1] <= 8 * MIB, True)
    for i in (0, -1):  # The last came too late for a share, and its chunks are copied.
        assert b"".join(each.data for each in [firsts[i], *stopped[i]]) == large.tobytes()
    bad.release_everything()
    wait_for(lambda: good.memory()[1], 0)


def test_senders_that_stop_hold_no_pinned_memory(pair_with):
    bad, good = pair_with(pinned_memory="8MiB")
    array, lease = random_array(seeded("senders"), "uint8", (4 * MIB,)), bad.open_lease()
    refs = [leased(lease, number) for number in range(1, 9)]
    for ref in refs:
        half = chunks(array.tobytes(), stop=2 * MIB, chunk_bytes=2 * MIB)
        OpenUpload(bad).send(header(ref, type_of(array)), *half)
    wait_for(lambda: {bad.received_bytes(ref) for ref in refs}, {2 * MIB})
    wait_for(lambda: good.memory()[1], 0)
    assert_same(good.download(good.resident(array)), array)


def touch(client, ref, array):
    """Opens an upload, or puts off its stall."""
    client.send(header(ref, type_of(array), partial=True))


def has_stalled(client, ref):
    try:
        client.received_bytes(ref)
    except grpc.RpcError as failure:
        assert_refusal(failure, "UPLOAD_STALLED")
        return True
    return False


ROW = np.zeros((1, 4096), np.uint8)
NEEDY = np.ones(48 * MIB // 8, np.int64)


def tie_up_memory(client, row_ref):
    """Starts a job that leaves too little for NEEDY until ROW arrives."""
    column = client.resident(np.zeros((6144, 1), np.uint8))
    touch(client, row_ref, ROW)
    # The reshape makes it store the sum.
    nodes = [add_node(0, 1), {"operands": [2], "reshape": {"shape": [-1]}}, reduce_node("max", 3)]
    call = client.start("Execute", **job([row_ref, column], nodes))

    def has_started():
        touch(client, row_ref, ROW)
        return client.memory()[0] >= 24 * MIB

    wait_for(has_started, True)
    return call


def test_an_upload_does_not_stall_while_another_of_its_lease_awaits_memory(client_with):
    client = client_with(device_memory="64MiB", transfer_timeout=BRIEF)
    payload = chunks(NEEDY.tobytes())  # Making it takes time, which would count as a stall.
    lease, row, clock = client.open_lease(), *(leased(client.open_lease(), 1) for _ in range(2))
    placed, needy = leased(lease, 1), leased(lease, 2)
    holder = tie_up_memory(client, row)
    for ref, array in [(placed, X), (needy, NEEDY), (clock, X)]:
        touch(client, ref, array)
    reader = client.start("Execute", **job([placed, needy], [reduce_node("sum", 1)]))
    wait_for(lambda: touch(client, row, ROW) or has_stalled(client, clock), True)
    client.upload(row, ROW)
    holder.result()
    assert_same(client.download(client.upload(placed, X)), X)
    assert client.send(header(needy, type_of(NEEDY)), *payload).complete
    assert_same(from_data(reader.result().results[0].data), NEEDY.sum())


def test_an_upload_that_keeps_memory_from_another_of_its_lease_does_stall(client_with):
    client = client_with(device_memory="64MiB", transfer_timeout=BRIEF)
    lease = client.open_lease()
    holder = tie_up_memory(client, leased(lease, 1))
    client.upload(leased(lease, 2), NEEDY)
    assert_refusal(holder.exception(), "UPLOAD_STALLED")


@pytest.mark.parametrize("opened", [False, True], ids=["unseen", "arriving"])
def test_cancelled_copies_leave_those_that_still_wait(client, opened):
    memory = Memory(4 * KIB)
    with LocalClient.of(client) as local:
        ref, region, kept = leased(local.lease, 1), local.attach(memory), []
        if opened:
            touch(client, ref, X)
        for i in range(200):
            tag = local.send(**download(ref, shared(region, X.nbytes * len(kept), X.nbytes)))
            if i % 10 == 0:
                kept.append(tag)
                continue
            local.do(cancel={"tag": tag})
            assert_error(local.reply(tag), "CANCELLED")
        client.upload(ref, X)
        for tag in kept:
            local.success(tag)
    assert memory.bytes.tobytes() == (X.tobytes() * len(kept)).ljust(4 * KIB, b"\0")


def test_jobs_on_an_unfinished_upload_leave_room_for_large_inline_jobs(pair_with):
    bad, good = pair_with()
    array, ref = random_array(seeded("half"), "uint8", (4_000_000,)), leased(bad.open_lease(), 1)
    bad.send(header(ref, type_of(array), partial=True), *chunks(array.tobytes(), stop=2 * MIB))
    pipeline = OpenPipeline(bad)
    tags = pipeline.send(*(adding(ref, np.uint8(i)) for i in range(8)))
    pipeline.wait_until_accepted()
    load = random_array(seeded("load"), "int32", (500_000,))
    assert_same(good.add(load, load), load + load)
    assert good.status().jobs == 8
    bad.upload(ref, array)
    for i, reply in enumerate(pipeline.replies(tags)):
        assert_same(array_of(reply), array + np.uint8(i))


@pytest.mark.parametrize("whole", [True, False], ids=["finished", "abandoned"])
def test_only_a_few_jobs_start_on_an_unfinished_upload(client, lease, whole):
    ref, pipelines = leased(lease, 1), [OpenPipeline(client) for _ in range(6)]
    touch(client, ref, X)
    tags = [each.send(*(adding(ref, X * i) for i in range(50))) for each in pipelines]
    wait_for(lambda: client.status().jobs, 300)
    assert sum(each.queued_jobs + each.running_jobs for each in client.status().devices) <= 32
    assert_jobs_run(client)
    if whole:
        client.upload(ref, X)
    else:
        with refused("SIZE_MISMATCH"):
            client.send(header(ref, type_of(X)))
    for pipeline, its_tags in zip(pipelines, tags, strict=True):
        for i, reply in enumerate(pipeline.replies(its_tags)):
            if whole:
                assert_same(array_of(reply), X + X * i)
            else:
                assert_failed(reply, "SIZE_MISMATCH")


@pytest.mark.parametrize(
    ("flags", "load", "least", "most"),
    [
        ({"max_queued_jobs": 128}, X, 96, 96),
        ({"max_queued_bytes": "8MiB"}, np.ones(16 * KIB, np.float32), 88, 96),
    ],
    ids=["jobs", "bytes"],
)
def test_jobs_that_wait_for_an_id_cannot_fill_the_queue(pair_with, flags, load, least, most):
    bad, good = pair_with(**flags)
    gate, pipelines = leased(bad.open_lease(), 1), [OpenPipeline(bad) for _ in range(2)]
    waiting = job([expecting(gate, X[1]), load], [add_node(0, 1), reduce_node("max", 2)])
    tags = [pipelines[0].send(*[waiting] * 100)]
    wait_for(lambda: good.status().jobs >= least, True)
    tags.append(pipelines[1].send(*[waiting] * 100))
    wait_for(lambda: good.status().jobs >= least + 16, True)
    assert_jobs_run(good)
    assert good.status().jobs <= most + 16
    bad.upload(gate, X[1])
    for pipeline, its_tags in zip(pipelines, tags, strict=True):
        assert [array_of(reply) for reply in pipeline.replies(its_tags)] == [load.max() + 1] * 100


def test_a_message_may_have_only_so_many_jobs_and_releases(client, lease):
    ref = client.upload(leased(lease, 1), X)
    unused = [{"leased": {}}] * MOST_RELEASES
    for jobs, release in [([{}] * (MOST_JOBS + 1), []), ([], [ref, *unused])]:
        pipeline = OpenPipeline(client)
        pipeline.send(*jobs, release=release)
        with refused("LIMIT_EXCEEDED"):
            pipeline.read_to_end()
        assert not pipeline.answered
    too_many = adding(X, X, release=[each["leased"] for each in [ref, *unused]])
    with refused("LIMIT_EXCEEDED"):
        client.call("Execute", **too_many)
    pipeline = OpenPipeline(client)
    bad, good = pipeline.run(too_many, adding(ref, X))
    assert_failed(bad, "LIMIT_EXCEEDED")
    assert_same(array_of(good), X + X)

    pipeline.send(*[{}] * MOST_JOBS, release=[ref, *unused[1:]])
    pipeline.finish()
    assert client.status().leased_tensors == 0


def test_unread_replies_are_bounded_over_all_pipelines(pair_with):
    bad, good = pair_with(max_queued_bytes="4MiB")
    array = random_array(seeded("unread"), "uint8", (MIB,))
    ref, stopped = bad.resident(array), [OpenPipeline(bad) for _ in range(6)]
    tags = [each.send(*[job([ref])] * 40) for each in stopped]
    reading = OpenPipeline(good)
    for reply in reading.run(*[job([ref])] * 40):
        assert_same(array_of(reply), array)
    assert_jobs_run(good)
    # Their own windows would let each have 32.
    assert good.finished_jobs() - 81 < 32 * len(stopped) * 2 // 3
    for reply in stopped[0].replies(tags[0]):
        assert_same(array_of(reply), array)


def test_a_bad_job_leaves_most_of_its_batch_merged(lease, pipeline):
    gate, table = leased(lease, 1), np.arange(10, dtype=np.float32)
    indices = np.arange(32) % 10
    indices[13] = 10
    take = {"operands": [0, 1], "take": {}}
    jobs = [job([expecting(gate, table), np.array([i])], [take]) for i in indices]
    *replies, _ = pipeline.run(*jobs, job([table], outputs=[(0, gate)]))
    assert_failed(replies.pop(13), "INDEX_OUT_OF_RANGE")
    assert [array_of(reply)[0] for reply in replies] == list(np.delete(indices, 13))
    assert sum(response_of(reply).report.merged_jobs > 1 for reply in replies) == 30
