"""Striped transfers, their progress, broken connections and several servers."""

import itertools

import numpy as np
import pytest
import telemat
from loopback_proxy import DOWN, UP, LoopbackProxy
from python_client import holdings, raises, whole_numbers
from waiting import PATIENCE_SECONDS, in_parallel, wait_for

A = whole_numbers(5003, 1301)
B = whole_numbers(1301, 700, seed=1)
MIB = 1 << 20


@pytest.fixture(params=["", "ipv4:"], ids=["shortcut", "grpcio"])
def through(request, stack, connect):
    """A new proxy to the servers, and a client of it. Only grpcio knows of schemes."""

    def make(*servers, **options):
        proxy = stack.enter_context(LoopbackProxy(*(it.address for it in servers)))
        return proxy, connect(
            request.param + proxy.address, resume_timeout=PATIENCE_SECONDS, **options
        )

    return make


@pytest.mark.parametrize("connections", [1, 3, 8])
def test_any_number_of_stripes(gpu, server, connect, connections):
    with connect(server, connections=connections) as client:
        np.testing.assert_array_equal(client.asarray(A), A)
        np.testing.assert_array_equal(client.borrow(A) @ client.borrow(B), A @ B)


def test_a_lease_is_closed_though_its_connection_breaks(gpu, server, through):
    before = holdings(gpu)
    proxy, client = through(server)
    kept = client.asarray(B)
    np.testing.assert_array_equal(kept, B)
    proxy.lose_request("CloseLease")
    client.close()
    assert proxy.cuts == 1
    wait_for(lambda: holdings(gpu), before)


def test_progress_grows_to_its_totals(gpu, server, connect):
    seen = []
    with connect(server, on_progress=seen.append) as client:
        product = (client.borrow(A) @ client.borrow(B)).get()
    sent = A.nbytes + B.nbytes
    assert seen[-1] == telemat.Progress(sent, sent, product.nbytes, product.nbytes)
    assert len(seen) > 10
    for before, after in itertools.pairwise(seen):
        assert before.sent_bytes <= after.sent_bytes
        assert before.received_bytes <= after.received_bytes


@pytest.mark.parametrize("field", ["sent_bytes", "received_bytes"])
def test_a_callback_that_raises_ends_the_call(gpu, server, connect, field):
    def listen(progress):
        if getattr(progress, field) > MIB:
            raise ZeroDivisionError

    with connect(server, on_progress=listen) as client:
        with pytest.raises(ZeroDivisionError):
            (client.borrow(A) + 1).get()
        wait_for(lambda: holdings(gpu), {"jobs": 0, "tensors": 0, "uploads": 0})


@pytest.mark.parametrize("everything", [False, True])
def test_a_transfer_resumes_from_what_has_arrived(gpu, server, through, everything):
    proxy, client = through(server)
    with client:
        proxy.cut(UP, A.nbytes * 3 // 4, everything)
        x = client.asarray(A)
        proxy.cut(DOWN, A.nbytes * 3 // 4, everything)
        np.testing.assert_array_equal(x, A)
    assert proxy.cuts == 2
    assert max(proxy.bytes.values()) < A.nbytes * 7 // 4


@pytest.mark.parametrize("direction", [UP, DOWN])
def test_a_streamed_job_outlasts_cuts(gpu, server, through, direction):
    proxy, client = through(server)
    with client:
        for after in (2, 9, 17):
            proxy.cut(direction, after * MIB, everything=after > 2)
        operand = A.copy()
        (client.borrow(operand) * 2).get(out=operand)
    np.testing.assert_array_equal(operand, A * 2)
    assert proxy.cuts == 3


def test_a_job_moves_to_a_server_that_takes_over(start_server, through):
    first, second = start_server(), start_server()
    proxy, gpu = through(first)
    proxy.cut(UP, 9 * MIB, everything=True, then_serve=second.address)
    np.testing.assert_array_equal(gpu.borrow(A) @ gpu.borrow(B), A @ B)
    assert proxy.cuts == 1


def test_transfers_that_land_on_another_server_fall_back(start_server, through):
    _, gpu = through(start_server(), start_server())
    x = gpu.asarray(A)
    np.testing.assert_array_equal(x @ gpu.borrow(B), A @ B)


def test_a_busy_server_gets_one_stream_at_a_time(start_server, connect):
    gpu = connect(start_server(max_streams=1), resume_timeout=PATIENCE_SECONDS)
    np.testing.assert_array_equal(gpu.borrow(A) + 1, A + 1)


def test_a_write_whose_answer_is_lost_is_not_repeated(gpu, server, through):
    proxy, client = through(server)
    with client:
        first = client.put("count", np.int64(1))
        count = client.named("count")
        proxy.lose_reply(lambda: gpu.info("count") != first)
        with raises("OUTCOME_UNKNOWN", "'count'"):
            client.put("count", count + 1)
        assert client.named("count").item() == 2
        proxy.lose_reply(lambda: not gpu.list())
        with raises("OUTCOME_UNKNOWN", "'count'"):
            client.remove("count")


def test_a_submission_whose_answer_is_lost_is_found(start_server, connect, through):
    server = start_server()
    watcher, (proxy, gpu) = connect(server), through(server)
    proxy.lose_reply(watcher.jobs)
    job = gpu.submit("a", gpu.arange(4))
    assert (proxy.cuts, [it.id for it in watcher.jobs()]) == (1, [job.id])


def test_a_server_that_stays_away(start_server, connect):
    server = start_server()
    gpu = connect(server, resume_timeout=0.2)
    x = gpu.asarray(B)
    server.kill()
    for call in (x.get, x.sum().get, gpu.status, lambda: gpu.asarray(B)):
        with raises("NO_CONNECTION", server.address, kind=telemat.UnavailableError):
            call()


def test_several_servers_share_jobs_and_outlast_a_loss(start_server, connect):
    servers = [start_server() for _ in range(3)]
    watchers = [connect(it) for it in servers]
    gpu = connect([it.address for it in servers])
    a = B[:200, :200]

    def job(number):
        if number == 60:
            servers[2].kill()
        return (gpu.borrow(a) * number).sum().item()

    assert [job(it) for it in range(9)] == [a.sum() * it for it in range(9)]
    assert [it.status().devices[0].finished_jobs for it in watchers] == [3, 3, 3]
    assert in_parallel(job, range(120)) == [a.sum() * it for it in range(120)]

    gpu.put("a", gpu.asarray(B) + 1)
    assert [len(it.list()) for it in watchers[:2]] == [1, 0]
    wait_for(lambda: holdings(watchers[0])["tensors"], 0)
