"""The client's own sockets: when they are used, and that grpcio takes over where they must stop."""

import concurrent.futures
import signal

import grpc
import numpy as np
import pytest
from loopback_proxy import UP, LoopbackProxy
from python_client import endless, holdings, raises, whole_numbers
from telemat import _connection, _http2, _shortcut
from tenants import TokensFile
from waiting import in_parallel, wait_for

A = whole_numbers(3001, 1301)
SMALL = A[:40, :40]
SHORT_CUT = {"Upload", "Download", "Execute"}


@pytest.fixture
def by_grpcio(monkeypatch):
    """The methods that have been called through grpcio."""
    called, stub = set(), _connection.Link.stub
    monkeypatch.setattr(
        _connection.Link, "stub", lambda link, name: called.add(name) or stub(link, name)
    )
    return called


def finished_jobs(gpu):
    return gpu.status().devices[0].finished_jobs


def work_without_writing(gpu):
    for _ in range(3):
        np.testing.assert_array_equal(x := gpu.asarray(A), A)
        np.testing.assert_array_equal(gpu.asarray(SMALL) @ SMALL, SMALL @ SMALL)
        np.testing.assert_array_equal(x[:10] + 0, A[:10])


def test_transfers_and_reads_need_no_grpcio(gpu, by_grpcio):
    work_without_writing(gpu)
    assert not by_grpcio & SHORT_CUT
    np.testing.assert_array_equal(gpu.borrow(A) + gpu.borrow(A * 2), A * 3)
    assert by_grpcio & SHORT_CUT == {"Execute"}


def test_the_token_goes_along(start_server, connect, tmp_path, by_grpcio):
    tokens = TokensFile(tmp_path)
    token = tokens.add("red")
    work_without_writing(connect(start_server(tokens=tokens.path), token=token))
    assert not by_grpcio & SHORT_CUT


@pytest.mark.parametrize(
    ("size", "length"),
    [(126, "7e"), (127, "7f00"), (254, "7f7f"), (255, "7f8001"), (4103, "7f881f")],
)
def test_the_lengths_of_headers(size, length):
    assert _http2._literal("t" * size) == bytes.fromhex(length) + b"t" * size


def test_an_address_with_a_scheme_is_left_to_grpcio(gpu, server, connect, by_grpcio):
    with connect(f"ipv4:{server.address}") as client:
        work_without_writing(client)
    assert by_grpcio >= SHORT_CUT


def test_the_window_is_opened_again(gpu, monkeypatch, by_grpcio):
    monkeypatch.setattr(_http2, "_OUR_WINDOW", 1 << 20)
    work_without_writing(gpu)
    assert not by_grpcio & SHORT_CUT


def test_sockets_that_have_lain_idle_are_replaced(gpu, monkeypatch, by_grpcio):
    monkeypatch.setattr(_shortcut, "_STALE_SECONDS", 0)
    work_without_writing(gpu)
    assert not by_grpcio & SHORT_CUT


def test_a_peer_with_small_frames_and_windows(start_server, connect, stack, by_grpcio):
    upstream = stack.enter_context(grpc.insecure_channel(start_server().address))

    class Relay(grpc.GenericRpcHandler):
        def service(self, call):
            forward = upstream.stream_stream(call.method)
            return grpc.stream_stream_rpc_method_handler(lambda messages, _: forward(messages))

    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 20_000)]
    relay = grpc.server(concurrent.futures.ThreadPoolExecutor(16), [Relay()], options=options)
    port = relay.add_insecure_port("127.0.0.1:0")
    relay.start()
    stack.callback(relay.stop, None)
    work_without_writing(connect(f"127.0.0.1:{port}"))
    assert not by_grpcio & SHORT_CUT


def test_threads_get_their_own_answers(gpu):
    x = gpu.asarray(A)
    assert in_parallel(lambda row: x[row].sum().item(), range(300)) == list(A[:300].sum(axis=1))


def test_a_job_that_fails_runs_once(start_server, connect):
    gpu = connect(start_server())
    with raises("INDEX_OUT_OF_RANGE"):
        np.take(gpu.asarray(SMALL), gpu.arange(3) + 39, axis=0).get()
    assert finished_jobs(gpu) == 1


def test_a_refused_upload_gives_the_servers_reason(start_server, connect):
    gpu = connect(start_server(device_memory="4MiB"))
    for attempt in (lambda: gpu.asarray(A), lambda: (gpu.borrow(A) + 1).get()):
        with raises("OUT_OF_MEMORY"):
            attempt()
    wait_for(lambda: holdings(gpu), {"jobs": 0, "tensors": 0, "uploads": 0})


def test_a_job_outlasts_a_cut(start_server, connect, stack):
    proxy = stack.enter_context(LoopbackProxy(start_server().address))
    gpu = connect(proxy)
    assert gpu.asarray(SMALL).sum().item() == SMALL.sum()
    proxy.cut(UP, proxy.bytes[UP] + 1000)
    assert gpu.asarray(SMALL).max().item() == SMALL.max()
    assert proxy.cuts == 1


def test_an_answer_from_another_server_is_not_taken(start_server, connect, stack):
    first, second = start_server(), start_server()
    proxy = stack.enter_context(LoopbackProxy(first.address, second.address))
    reports = []
    gpu = connect(proxy, on_job=reports.append)
    for _ in range(3):
        assert gpu.asarray(SMALL).sum().item() == SMALL.sum()
    assert [finished_jobs(connect(it)) for it in (first, second)] == [3, 1]
    assert len(reports) == 3


def test_a_timeout_error_from_a_signal_ends_the_job(start_server, connect):
    def ring(*_):
        raise TimeoutError("timed out")

    gpu = connect(start_server())
    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(TimeoutError, match="timed out"):
            endless(gpu).get()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    wait_for(lambda: holdings(gpu)["jobs"], 0)


def test_a_socket_that_was_not_cleared_up_is_not_used_again(start_server, connect, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    gpu = connect(start_server())
    assert gpu.eye(1).sum().item() == 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_http2.Http2, "next_message", interrupt)
        patch.setattr(_shortcut._Slot, "abort", interrupt)
        gpu.eye(9).sum().item()
    wait_for(lambda: finished_jobs(gpu), 2)
    assert [gpu.eye(n).sum().item() for n in (2, 3, 4)] == [2, 3, 4]


def test_a_restart_is_not_taken_for_another_server(start_server, connect, monkeypatch, by_grpcio):
    monkeypatch.setattr(_shortcut, "_STALE_SECONDS", 0)
    server = start_server()
    gpu = connect(server)
    assert gpu.eye(2).sum().item() == 2
    server.restart()
    assert gpu.eye(3).sum().item() == 3
    assert "Execute" not in by_grpcio


def test_a_listeners_os_error_ends_the_call(gpu, server, connect):
    failures = [BrokenPipeError(32, "once")]

    def listen(progress):
        if progress.received_bytes and failures:
            raise failures.pop()

    with connect(server, on_progress=listen) as client, pytest.raises(BrokenPipeError):
        client.asarray(A).get()
