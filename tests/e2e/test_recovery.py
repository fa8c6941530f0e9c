"""Device faults, hangs, restarts and draining, on the server that tests/faulty embeds."""

import itertools
import json
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from backends import BACKENDS, on_backends
from local_client import LocalClient, Memory, download, shared
from locations import FAULTY_SERVER
from open_pipeline import OpenPipeline, job
from programs import add_node, expecting, leased, named, operand, program
from reference import assert_same
from refusals import assert_refusal, details_of, refused
from server_process import ANY_PORT
from tensors import from_data
from waiting import BRIEF, BRIEF_SECONDS, PATIENCE_SECONDS, wait_for

X = np.arange(1024, dtype=np.float32)
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
MISHAPS = {
    "fault": signal.SIGUSR1,
    "hang": signal.SIGUSR2,
    "block": signal.SIGRTMIN,
    "cure": signal.SIGRTMIN + 1,
}

on_each_kind = on_backends(cpu=BACKENDS["cpu"], cuda=BACKENDS["cuda"])


@pytest.fixture
def start_faulty(start_server):
    return lambda **flags: start_server(program=FAULTY_SERVER, **{"devices": "cpu"} | flags)


def cause(server, mishap):
    before = server.log().count(f"mishap: {mishap}")
    server.process.send_signal(MISHAPS[mishap])
    wait_for(lambda: server.log().count(f"mishap: {mishap}"), before + 1)


def start_hung_job(server, client):
    """A job that has steps on the device, which seem never to finish."""
    assert_same(client.add(X, X), X + X)
    cause(server, "hang")
    running = client.start("Add", a=operand(X), b=operand(X))
    wait_for(lambda: client.status().devices[0].queued_steps > 0, True)
    return running


def fault_under_a_job(server):
    """Returns once the server has noticed."""
    with server.connect() as client:
        running = start_hung_job(server, client)
        server.process.send_signal(MISHAPS["fault"])
        assert_aborted(running)


def assert_aborted(call, *mentions):
    assert call.code() == grpc.StatusCode.ABORTED, call.details()
    assert details_of(call).reason == "DEVICE_FAULT"
    assert all(mention in call.details() for mention in mentions), call.details()


def assert_back(server, restarts):
    with server.connect() as client:
        assert client.status().restarts == restarts
        assert_same(client.add(X, X), X + X)
    assert server.http_get("/healthz").status == 200


def delays(server):
    return [float(each) for each in re.findall(r"restarting in ([\d.]+) s", server.log())]


def watch_health(client):
    watch = client.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", PATIENCE_SECONDS)
    assert next(watch) == SERVING
    return watch


@on_each_kind
def test_a_fault_answers_everything_and_the_server_comes_back(start_faulty, backend, tmp_path):
    server = start_faulty(**backend.flags, data_dir=tmp_path / "data")
    with server.connect() as client:
        instance, lease = client.call("GetStatus").instance, client.open_lease()
        generation = client.put("durable", X, durable=True)
        client.put("plain", X)
        watch, pipeline = watch_health(client), OpenPipeline(client)
        running = start_hung_job(server, client)
        (tag,) = pipeline.send(job([named("plain")], [add_node(0, 0)]))
        queued = client.start("Add", a=operand(expecting(leased(lease, 1), X)), b=operand(X))
        wait_for(lambda: (client.status().jobs, client.status().devices[0].running_jobs), (3, 2))

        server.process.send_signal(MISHAPS["fault"])
        assert_aborted(running, "illegal")
        assert pipeline.replies([tag])[0].error.reason == "DEVICE_FAULT"
        assert_refusal(queued.exception(), "STOPPING", "restarting")
        assert next(watch) == NOT_SERVING

    wait_for(server.starts, 2)
    assert server.process.poll() is None
    assert delays(server) == [0]
    assert_back(server, restarts=1)
    with server.connect() as client:
        assert client.call("GetStatus").instance != instance
        assert client.status().devices[0].backend == backend.kind
        assert client.names() == ["durable"]
        assert_same(client.download(named("durable", generation=generation)), X)
        with refused("LEASE_GONE"):
            client.call("RenewLease", lease=lease)


@on_each_kind
def test_a_hung_step_is_a_fault(start_faulty, backend):
    # It must also come back on the ports that the system picked for it.
    server = start_faulty(**backend.flags, hang_timeout="1s", listen=ANY_PORT, http=ANY_PORT)
    with server.connect() as client:
        assert_same(client.add(X, X), X + X)
        watch = watch_health(client)
        cause(server, "hang")
        assert_aborted(client.start("Add", a=operand(X), b=operand(X)), "--hang-timeout")
        assert next(watch) == NOT_SERVING
    wait_for(server.starts, 2)
    assert_back(server, restarts=1)


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_hung_copy_is_a_fault_though_no_job_waits_for_it(start_faulty, direction):
    server = start_faulty(hang_timeout="1s")
    with server.connect() as client:
        client.put("x", X)
        lease, watch = client.open_lease(), watch_health(client)
        cause(server, "hang")
        with refused("STOPPING", "a copy has hung", "--hang-timeout"):
            client.upload(leased(lease, 1), X) if direction == "upload" else client.download(
                named("x")
            )
        assert next(watch) == NOT_SERVING
    wait_for(server.starts, 2)
    assert_back(server, restarts=1)


@on_each_kind
def test_a_device_call_that_never_returns_is_a_fault(start_faulty, backend):
    server = start_faulty(**backend.flags, hang_timeout="1s")
    with server.connect() as client:
        cause(server, "block")
        assert client.start("Add", a=operand(X), b=operand(X)).code() == grpc.StatusCode.UNAVAILABLE
    wait_for(server.starts, 2)
    assert "stuck for 1 s (--hang-timeout)" in server.log()
    assert_back(server, restarts=1)


@pytest.mark.parametrize("mishap", ["hang", "block"])
def test_time_spent_stopped_is_no_hang(start_faulty, mishap):
    server = start_faulty(hang_timeout=f"{BRIEF_SECONDS + 1}s")
    with server.connect() as client:
        running = start_hung_job(server, client)
        cause(server, mishap)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(BRIEF_SECONDS + 1.1)  # The time is what is tested.
        server.process.send_signal(signal.SIGCONT)
        cause(server, mishap)  # It is still stuck when it has run again.
        cause(server, "cure")
        assert_same(from_data(running.result().result.data), X + X)
    assert_back(server, restarts=0)


def test_restarts_back_off_and_the_server_says_that_it_is_unwell_meanwhile(start_faulty):
    server = start_faulty()
    answers = set()
    for restarts in itertools.count(1):
        fault_under_a_job(server)
        # It may have gone already, or even be back.
        with suppress(OSError, grpc.RpcError), server.connect() as client:
            check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
            seen = (check(b"", PATIENCE_SECONDS), server.http_get("/healthz").status)
            status = client.status()
            if status.restarts < restarts:
                answers.add((*seen, status.ready))
        wait_for(server.starts, restarts + 1)
        if (answers and restarts >= 3) or restarts == 6:
            break
    assert answers == {(NOT_SERVING, 503, False)}
    assert delays(server) == [0, 0.25, 0.5, 1, 2, 4][:restarts]
    assert_back(server, restarts)


def test_it_waits_for_its_gpu_and_does_not_take_the_cpu(start_faulty, tmp_path):
    gpu = tmp_path / "gpu"
    gpu.touch()
    server = start_faulty(devices="auto", env={"FAULTY_GPU_FILE": str(gpu)})
    gpu.unlink()
    fault_under_a_job(server)
    wait_for(lambda: server.log().count("the GPU is unwell") >= 2, True)
    assert server.starts() == 1
    gpu.touch()
    wait_for(server.starts, 2)
    assert delays(server)[:3] == [0, 0.25, 0.5]
    assert_back(server, restarts=len(delays(server)))
    with server.connect() as client:
        assert client.status().devices[0].backend == "cuda"


def test_sigterm_ends_a_back_off(start_faulty, tmp_path):
    gpu = tmp_path / "gpu"
    gpu.touch()
    server = start_faulty(devices="cuda", env={"FAULTY_GPU_FILE": str(gpu)})
    gpu.unlink()
    fault_under_a_job(server)
    wait_for(lambda: len(delays(server)) >= 2, True)
    server.stop()
    assert server.starts() == 1


@pytest.mark.parametrize("order", [("fault", "stop"), ("stop", "fault"), ("stop", "block")])
def test_sigterm_beside_a_fault_ends_the_process(start_faulty, order):
    server = start_faulty(drain_timeout="1h", hang_timeout=BRIEF if "block" in order else "1h")
    with server.connect() as client:
        running = start_hung_job(server, client)
        for step in order:
            server.process.send_signal(MISHAPS.get(step, signal.SIGTERM))
        assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()
        assert running.code() in (grpc.StatusCode.ABORTED, grpc.StatusCode.UNAVAILABLE)
    assert server.log().endswith("stopped\n")


def test_sigterm_does_not_wait_for_ever_on_a_hung_device(start_faulty):
    server = start_faulty(drain_timeout="0s", hang_timeout="1s")
    cause(server, "hang")
    server.stop()
    assert "abandoned" in server.log()


@on_each_kind
def test_shared_memory_is_not_given_back_while_a_device_may_write_it(start_faulty, backend):
    server = start_faulty(**backend.flags)
    with server.connect() as client, LocalClient(client.call("OpenLease")) as local:
        client.put("x", X)
        region = local.attach(Memory(X.nbytes))
        running = start_hung_job(server, client)
        local.send(**download(named("x"), shared(region, 0, X.nbytes)))
        wait_for(lambda: client.status().devices[0].queued_copies, 1)
        server.process.send_signal(MISHAPS["fault"])
        assert_aborted(running)
        assert local.receive() is None
        # The connection has outlived the image whose device had the copy.
        environment = Path(f"/proc/{server.process.pid}/environ").read_bytes()
        assert re.search(rb'TELEMAT_HANDOVER=.*"connections":\[\d+\]', environment)
    wait_for(server.starts, 2)


def test_a_restart_leaves_no_descriptor_or_socket_behind(start_faulty, tmp_path_factory):
    sockets = tmp_path_factory.mktemp("s")
    server = start_faulty(local_socket=sockets, http="off")

    def descriptors():
        return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))

    before = descriptors()
    with server.connect() as client, LocalClient(client.call("OpenLease")):
        fault_under_a_job(server)
        wait_for(server.starts, 2)
    wait_for(lambda: descriptors() <= before, True)
    assert len(list(sockets.iterdir())) == 1


def test_another_process_does_not_heed_an_inherited_handover(start_server):
    handover = json.dumps({"pid": 1, "restarts": 5, "stop": True, "connections": [2]})
    assert_back(start_server(devices="cpu", env={"TELEMAT_HANDOVER": handover}), restarts=0)


@on_each_kind
def test_sigterm_finishes_a_submitted_job_and_its_durable_write(start_faulty, backend, tmp_path):
    server = start_faulty(**backend.flags, data_dir=tmp_path / "data", drain_timeout="1h")
    with server.connect() as client:
        cause(server, "hang")
        outputs = [(1, named("doubled", durable=True))]
        client.call("SubmitJob", program=program([X], [add_node(0, 0)], outputs))
    server.process.terminate()
    wait_for(lambda: server.http_get("/readyz").status, 503)
    with server.connect() as client:
        with refused("STOPPING"):
            client.add(X, X)
        assert client.status().jobs == 1
    cause(server, "cure")
    server.restart()
    with server.connect() as client:
        assert_same(client.download(named("doubled")), X + X)
