"""No tenant can use up one of the server's limits."""

import threading
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from local_client import LocalClient, Memory, assert_error
from open_pipeline import OpenPipeline, job
from programs import leased
from protocol import path_of
from refusals import assert_refusal, refused
from rpc_client import OpenUpload, header
from tenants import TokensFile
from tensors import KIB, type_of
from waiting import PATIENCE_SECONDS, wait_for

X = np.arange(4, dtype=np.float32)


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    file = TokensFile(tmp_path_factory.mktemp("tokens"))
    return file.path, [file.add(name) for name in ("greedy", "modest")]


@pytest.fixture
def stack(start_server):
    """It closes before the servers stop."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def two_tenants(start_server, tokens, stack):
    def start(**flags):
        server = start_server(devices="cpu", tokens=tokens[0], drain_timeout="0s", **flags)
        return [stack.enter_context(server.connect(token=token)) for token in tokens[1]]

    return start


def hold_tensor(client):
    client.resident(X)


def hold_upload(client):
    client.send(header(leased(client.open_lease(), 1), type_of(X), partial=True))


def hold_stream(client):
    ref, stream = leased(client.open_lease(), 1), OpenUpload(client)
    stream.send(header(ref, type_of(X)))
    wait_for(lambda: stream.call.done() or client.received_bytes(ref) == 0, True)
    if stream.call.done():
        stream.call.result()


def hold_pipeline(client):
    OpenPipeline(client).run(job([X]))


@pytest.mark.parametrize(
    ("flag", "hold", "reason"),
    [
        ("max-leases", lambda client: client.open_lease(), "LIMIT_EXCEEDED"),
        ("max-tensors", hold_tensor, "LIMIT_EXCEEDED"),
        ("max-uploads", hold_upload, "BUSY"),
        ("max-streams", hold_stream, "BUSY"),
        ("max-pipelines", hold_pipeline, "BUSY"),
    ],
)
def test_one_tenant_gets_half_and_another_finds_room(two_tenants, flag, hold, reason):
    greedy, modest = two_tenants(**{flag: 4})
    for _ in range(2):
        hold(greedy)
    with refused(reason, f"--{flag}", "half"):
        hold(greedy)
    hold(modest)
    with refused("BUSY", f"--{flag}"):
        hold(modest)

    def has_room():
        try:
            hold(modest)
        except grpc.RpcError:
            return False
        return True

    greedy.release_everything()
    wait_for(has_room, True)


def test_watches_of_health_take_no_tenants_pipelines(two_tenants):
    client, _ = two_tenants(max_pipelines=1)
    stub = client.channel.unary_stream("/grpc.health.v1.Health/Watch")
    watch = stub(b"", timeout=PATIENCE_SECONDS)
    assert next(watch) == b"\x08\x01"
    assert OpenPipeline(client).run(job([X]))[0].HasField("execute")


def test_local_connections_even_among_silent_strangers(two_tenants, stack):
    greedy, modest = (client.call("OpenLease") for client in two_tenants(max_local_clients=4))
    held = [stack.enter_context(LocalClient(greedy)) for _ in range(2)]
    with LocalClient(greedy, hello=False) as third:
        assert_error(third.call(hello={"ticket": greedy.local.ticket}), "BUSY", "half")
        assert third.receive() is None
    strangers = [stack.enter_context(LocalClient(greedy, hello=False)) for _ in range(2)]
    held.append(stack.enter_context(LocalClient(modest)))
    assert_error(strangers[0].receive(), "BUSY", "--max-local-clients")
    for local in held:
        local.catch_up()


def test_shared_memory(two_tenants, stack):
    clients = two_tenants(max_shared_memory="1MiB")
    greedy, modest = (stack.enter_context(LocalClient.of(client)) for client in clients)

    def attach(local, size_bytes):
        memory = Memory(size_bytes)
        return local.call([memory.descriptor], attach={"size_bytes": size_bytes})

    assert_error(attach(greedy, 516 * KIB), "LIMIT_EXCEEDED", "--max-shared-memory", "half")
    region = greedy.attach(Memory(512 * KIB))
    assert_error(attach(greedy, 4 * KIB), "LIMIT_EXCEEDED", "half")
    modest.attach(Memory(256 * KIB))
    assert_error(attach(modest, 256 * KIB), "BUSY")
    greedy.do(detach={"region": region})
    modest.attach(Memory(256 * KIB))


def test_slow_requests_are_bounded_and_shared(two_tenants, stack):
    greedy, modest = two_tenants(max_streams=8)
    go = threading.Event()
    stack.callback(go.set)

    def late_request():
        go.wait()
        yield b""

    def start(client):
        stub = client.channel.stream_unary(path_of("GetStatus"))
        return stub.future(late_request(), timeout=PATIENCE_SECONDS, metadata=client.metadata)

    patient, calls = start(modest), [start(greedy) for _ in range(12)]
    wait_for(lambda: sum(call.done() for call in calls) >= 8, True)
    assert greedy.status().ready
    go.set()
    assert patient.code() == grpc.StatusCode.OK
    shed = [call for call in calls if call.code() != grpc.StatusCode.OK]
    assert len(shed) in (8, 9)
    assert {call.code() for call in shed} == {grpc.StatusCode.UNAVAILABLE}
    assert "--max-streams" in shed[0].details()


def test_lookups_that_wait_are_bounded_and_shared(start_server, tokens, stack):
    server = start_server(devices="cpu", tokens=tokens[0], drain_timeout="0s", pending_timeout="1h")
    *greedy, modest = (
        stack.enter_context(server.connect(token=tokens[1][tenant])) for tenant in (0, 0, 0, 1)
    )
    unseen = leased(greedy[0].open_lease(), 1)
    calls = [client.start("GetTensor", tensor=unseen) for client in greedy for _ in range(683)]
    wait_for(lambda: sum(call.done() for call in calls), len(calls) - 2048)
    assert_refusal(next(call for call in calls if call.done()).exception(), "BUSY", "GetTensor")
    assert list(modest.info(modest.resident(X)).type.shape) == [4]
