"""Pipeline: slow readers, full queues, and clients and servers that leave."""

import grpc
import numpy as np
import pytest
from open_pipeline import OpenPipeline, array_of, job
from programs import add_node, expecting, leased, matmul_node, named, reduce_node
from reference import assert_same
from refusals import assert_failed, assert_refusal, refused
from rpc_client import header
from samples import random_array, seeded
from tensors import KIB, MIB, type_of
from waiting import PATIENCE_SECONDS, wait_for

X = np.arange(4, dtype=np.float32)
WINDOW_JOBS = 1024
WINDOW_MIB = 32


def adding(a, b, destination=None):
    return job([a, b], [add_node(0, 1)], [(2, destination)])


def assert_works(pipeline):
    assert_same(array_of(pipeline.run(adding(X, X))[0]), X + X)


def has_room_for_a_pipeline(client):
    try:
        OpenPipeline(client).finish()
    except grpc.RpcError as failure:
        assert_refusal(failure, "BUSY", "--max-pipelines")
        return False
    return True


def test_a_reader_that_stops_holds_up_only_itself_and_loses_nothing(server, client):
    count, array = 5 * WINDOW_MIB, random_array(seeded("unread"), "uint8", (MIB,))
    ref, before = client.resident(array), client.finished_jobs()
    with server.connect(fixed_window=True) as reader:
        stopped = OpenPipeline(reader)
        tags = stopped.send(*[job([ref])] * count, job([X], outputs=[(0, named("last"))]))
        wait_for(lambda: client.finished_jobs() - before >= WINDOW_MIB - 1, True)
        # One shares the connection, and one does not.
        for other in (OpenPipeline(reader), OpenPipeline(client)):
            for _ in range(10):
                assert_works(other)
        wait_for(lambda: client.status().jobs, 0)
        assert client.finished_jobs() - before < count
        assert client.names() == []
        for tag in tags[:-1]:
            assert_same(array_of(stopped.replies([tag])[0]), array)
            del stopped.answered[tag]
        stopped.finish()
    assert client.names() == ["last"]


def test_a_reader_that_never_resumes_is_cancelled(start_server, backend):
    server = start_server(**backend.flags, transfer_timeout="1s", max_pipelines=1)
    server.settle()
    with server.connect(fixed_window=True) as client:
        ref = leased(client.open_lease(), 1)
        client.execute([np.ones(MIB, np.uint8)], outputs=[(0, ref)])
        held, resident = client.holdings(), server.resident_bytes()
        stopped = OpenPipeline(client)
        assert_works(stopped)
        for _ in range(40):
            stopped.send(*[job([ref])] * 100)
        wait_for(lambda: has_room_for_a_pipeline(client), True)
        wait_for(client.holdings, held)
        # Of the 4,000 MiB that were asked for. Sockets hold some, and a sanitizer keeps more.
        assert client.finished_jobs() < 4 * WINDOW_MIB
        assert server.resident_bytes() - resident < 600 * MIB
        with pytest.raises(grpc.RpcError) as caught:
            stopped.read_to_end()
        assert caught.value.code() == grpc.StatusCode.CANCELLED


def test_only_so_many_jobs_are_taken_unanswered(client, lease, pipeline):
    gate = leased(lease, 1)
    tags = pipeline.send(*[adding(expecting(gate, X), X)] * (WINDOW_JOBS + 50))
    wait_for(lambda: client.status().jobs, WINDOW_JOBS)
    assert_works(OpenPipeline(client))
    assert client.status().jobs == WINDOW_JOBS
    client.execute([X + 1], outputs=[(0, gate)])
    for reply in pipeline.replies(tags):
        assert_same(array_of(reply), 2 * X + 1)


def test_an_idle_stream_outlives_the_transfer_timeout(client_with):
    client = client_with(transfer_timeout="1s")
    lease, unused, used, waiting = client.open_lease(), *(OpenPipeline(client) for _ in range(3))
    assert_works(used)
    tags = waiting.send(adding(expecting(leased(lease, 9), X), X))
    for number in (1, 2):  # Each takes a timeout to fail.
        with refused("UPLOAD_STALLED"):
            client.send(header(leased(lease, number), type_of(X), partial=True))
            client.download(leased(lease, number))
    client.execute([X], outputs=[(0, leased(lease, 9))])
    assert_same(array_of(waiting.replies(tags)[0]), X + X)
    for pipeline in (unused, used, waiting):
        assert_works(pipeline)
        pipeline.finish()


@pytest.mark.parametrize(
    "flags", [{"max_queued_jobs": 2}, {"max_queued_bytes": "256KiB"}], ids=["jobs", "bytes"]
)
def test_a_full_queue_slows_pipelines_and_refuses_nothing(client_with, flags):
    client = client_with(**flags)
    gate, load = leased(client.open_lease(), 1), np.ones(25 * KIB, np.float32)
    numbers = np.arange(45, dtype=np.float32).reshape(3, 15)
    pipelines = [OpenPipeline(client) for _ in numbers]
    products = [[expecting(gate, load), load * i] for i in numbers.flat]
    jobs = [job(inputs, [matmul_node(0, 1)]) for inputs in products]
    tags = [pipeline.send(*jobs[15 * i :][:15]) for i, pipeline in enumerate(pipelines)]
    wait_for(lambda: client.status().jobs, 2)
    with refused("BUSY"):
        client.matmul(load, load)
    client.upload(gate, load)
    for pipeline, its_tags, row in zip(pipelines, tags, numbers, strict=True):
        assert [array_of(reply) for reply in pipeline.replies(its_tags)] == list(row * load.size)
        pipeline.finish()


def test_the_messages_that_wait_are_bounded(client_with):
    client = client_with(max_queued_jobs=1, max_queued_bytes="4MiB", max_message="4MiB")
    lease, load = client.open_lease(), np.ones((72 * KIB, 4), np.float32)
    gate = expecting(leased(lease, 0), X)
    blocker = client.start("Execute", **adding(gate, X))
    wait_for(lambda: client.status().jobs, 1)
    # Nine messages of 3,456 KiB may wait in eight times --max-message.
    pipelines = [OpenPipeline(client) for _ in range(10)]
    for i, pipeline in enumerate(pipelines):
        pipeline.send(*(adding(gate, load, leased(lease, 3 * i + j)) for j in (1, 2, 3)))
        pipeline.finish_writing()
    wait_for(lambda: client.status().leased_tensors, 4)  # The refused jobs' ids hold the error.
    client.upload(gate, X)
    blocker.result()
    for pipeline in pipelines:
        pipeline.finish()
    failed = [x for each in pipelines for x in each.answered.values() if x.HasField("error")]
    assert len(failed) == 3
    for reply in failed:
        assert_failed(reply, "BUSY", "--max-queued-bytes")


def test_the_number_of_pipelines(client_with):
    client = client_with(max_pipelines=2, max_streams=1)
    assert client.status().limits["max_pipelines"] == 2
    first, second = OpenPipeline(client), OpenPipeline(client)
    assert_works(first)
    assert_works(second)
    assert not has_room_for_a_pipeline(client)
    assert_same(client.add(client.resident(X), X), X + X)  # Other calls have limits of their own.
    first.finish()
    wait_for(lambda: has_room_for_a_pipeline(client), True)
    assert_works(second)


def test_only_the_leased_writes_of_a_client_that_vanishes_run_on(start_server, backend):
    server = start_server(**backend.flags, max_pipelines=1)
    with server.connect() as client:
        before, lease = client.holdings(), client.open_lease()
        gate, kept = leased(lease, 1), leased(lease, 2)
        with server.connect() as lost:
            pipeline = OpenPipeline(lost)
            pipeline.send(adding(expecting(gate, X), 1, kept))
            pipeline.send(*[adding(expecting(kept, X), X)] * 50)
            pipeline.wait_until_accepted()
            assert client.status().jobs == 51
        wait_for(lambda: client.status().jobs, 1)
        client.upload(gate, X)
        assert_same(client.download(kept), X + 1)
        wait_for(lambda: has_room_for_a_pipeline(client), True)
        client.release_everything()
        wait_for(client.holdings, before)


def test_a_client_that_vanishes_while_it_waits_for_the_queue(start_server, backend):
    server = start_server(**backend.flags, max_pipelines=1, max_queued_jobs=2)
    with server.connect() as client:
        before, gate = client.holdings(), leased(client.open_lease(), 1)
        with server.connect() as lost:
            OpenPipeline(lost).send(*[adding(expecting(gate, X), X)] * 10)
            wait_for(lambda: client.status().jobs, 2)
        wait_for(lambda: has_room_for_a_pipeline(client), True)
        client.release_everything()
        wait_for(client.holdings, before)


def test_sigterm_ends_idle_streams_at_once(start_server, backend):
    server = start_server(**backend.flags, drain_timeout="600s", transfer_timeout="600s")
    with server.connect() as client:
        pipelines = [OpenPipeline(client) for _ in range(3)]
        for pipeline in pipelines:
            assert_works(pipeline)
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()
        for pipeline in pipelines:
            with refused("STOPPING"):
                pipeline.read_to_end()


def test_sigterm_answers_what_a_stream_has_had_accepted(start_server, backend):
    # The products keep a processor busy; a GPU is held up by compiling the kernels.
    server = start_server(**backend.flags, kernel_cache="off", drain_timeout="100s")
    shift = np.roll(np.eye(512, dtype=np.float32), 1, axis=1)
    nodes = [matmul_node(i, 0) for i in range(60)] + [reduce_node("argmax", 60, axes=[1])]
    with server.connect() as client:
        kept, pipeline = leased(client.open_lease(), 1), OpenPipeline(client)
        pipeline.send(job([shift], nodes, [(61, kept)]))
        moved = (np.arange(512) + 61) % 512
        tags = pipeline.send(*(adding(expecting(kept, moved), np.int64(i)) for i in range(20)))
        pipeline.wait_until_accepted()
        server.process.terminate()
        with refused("STOPPING"):
            pipeline.read_to_end()
        for i, tag in enumerate(tags):
            assert_same(array_of(pipeline.answered[tag]), moved + i)
        assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()
