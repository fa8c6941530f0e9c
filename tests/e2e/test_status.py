"""Status over gRPC and HTTP, health checks and reflection."""

import itertools
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from programs import expecting, leased, operand
from protocol import SERVICES
from reference import REDUCTIONS
from reference_elementwise import BINARY, UNARY
from rpc_client import DEADLINE_SECONDS, header
from tensors import MIB, type_of
from waiting import PATIENCE_SECONDS, wait_for

X = np.ones(MIB, np.uint8)


def test_the_server_describes_itself(client, backend):
    status = client.status()
    assert (status.ready, status.note) == (True, "")
    assert re.match(r"\d+\.\d+", status.version)
    assert set(status.operations) == {
        *(*UNARY, *BINARY, "where", "astype", *REDUCTIONS, "matmul", "topk", "segment_sum"),
        *("transpose", "reshape", "slice", "broadcast_to", "concatenate"),
        *("take", "take_along_axis", "full", "eye", "arange", "uniform", "normal"),
    }
    assert {16 * MIB, 4096} <= set(status.limits.values())
    assert client.status().uptime_seconds >= status.uptime_seconds > 0
    assert status.devices
    for index, device in enumerate(status.devices):
        assert (device.index, device.backend) == (index, backend.kind)
        assert device.name
        assert device.multiprocessors > 0
        assert device.memory_used_bytes < device.memory_limit_bytes <= device.memory_total_bytes


def test_a_link_for_each_ordered_pair_of_devices(client, device_count):
    pairs = [(link.source, link.destination) for link in client.status().links]
    assert pairs == list(itertools.permutations(range(device_count), 2))


def test_hardware_figures(client, backend):
    device = client.status().devices[0]
    if backend.kind == "cpu":
        assert not device.HasField("temperature_celsius")
        assert not device.HasField("ecc_corrected_errors")
        assert device.compute_capability == ""
        return
    assert re.fullmatch(r"(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", device.uuid)
    assert re.fullmatch(r"(?i)[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.\d", device.pci_id)
    for version in ("compute_capability", "driver_cuda_version", "runtime_version"):
        assert re.match(r"\d+\.\d+", getattr(device, version)), version
    for figure in ("clock_mhz", "memory_clock_mhz"):
        assert 100 < getattr(device, figure) < 100_000, figure
    for figure in ("memory_bus_bits", "l2_cache_bytes", "copy_engines"):
        assert getattr(device, figure) > 0, figure


def test_live_readings(client):
    device = client.status().devices[0]
    if not device.HasField("temperature_celsius"):
        pytest.skip("this device has no NVML readings")
    assert re.match(r"\d+\.\d+", device.driver_version)
    assert 0 < device.temperature_celsius < 120
    assert device.utilization_percent <= 100
    for figure in ("power_watts", "power_limit_watts"):
        assert not device.HasField(figure) or 1 < getattr(device, figure) < 5000


def test_counts_follow_the_work(client, lease):
    def finished_jobs():
        return sum(device.finished_jobs for device in client.status().devices)

    client.put("x", X)
    client.send(header(leased(lease, 1), type_of(X), partial=True))
    finished = finished_jobs()
    job = client.start("Add", a=operand(expecting(leased(lease, 1), X)), b=operand(1))
    wait_for(lambda: client.status().jobs, 1)
    status = client.status()
    assert (status.leases, status.leased_tensors, status.named_tensors) == (1, 1, 1)
    assert status.uploads == 1
    assert client.memory()[0] >= 2 * MIB
    client.upload(leased(lease, 1), X)
    job.result()
    wait_for(lambda: finished_jobs() > finished, True)
    queues = ("queued_jobs", "running_jobs", "queued_steps", "queued_copies")
    wait_for(lambda: sum(getattr(d, q) for d in client.status().devices for q in queues), 0)


@pytest.mark.parametrize(
    ("path", "code"), [("/healthz", 200), ("/readyz", 200), ("/no/such/page", 404)]
)
def test_http_probes(server, path, code):
    assert server.http_get(path).status == code


@contextmanager
def slow_http_peers(server, count):
    enough, begun = threading.Event(), []

    def drip():
        address = server.http_address.rsplit(":", 1)
        with socket.create_connection(address, PATIENCE_SECONDS) as peer:
            peer.sendall(b"GET /readyz HTTP/1.1\r\nHost: a")
            begun.append(peer)
            while not enough.wait(0.2):
                peer.sendall(b"a")

    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count):
                pool.submit(drip)
            wait_for(lambda: len(begun), count)
            yield
        finally:
            enough.set()


def test_slow_http_peers_keep_no_probe_waiting(server):
    with slow_http_peers(server, 64):
        assert server.http_get("/healthz").status == 200


def test_slow_http_peers_do_not_hold_up_a_stop(start_server):
    server = start_server(hang_timeout="1h")
    with slow_http_peers(server, 2):
        assert server.http_get("/healthz").status == 200  # So the peers have been accepted.
        server.stop()
    assert "stopped" in server.log()


def assert_mirrors(document, message, skipped):
    """Each scalar field is in `document`, with the same value unless it changes by itself."""
    for field in message.DESCRIPTOR.fields:
        if field.name in skipped:
            continue
        actual, expected = document[field.name], getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            assert actual is None, field.name
        elif field.has_presence or field.name == "uptime_seconds":
            assert type(actual) in (int, float), field.name
        else:
            assert (actual, type(actual)) == (expected, type(expected)), field.name


def test_http_status_mirrors_the_rpc(server, client):
    response = server.http_get("/v1/status")
    assert response.status == 200
    assert response.getheader("Content-Type").startswith("application/json")
    document, reply = json.loads(response.body), client.call("GetStatus")
    assert document["instance"] == reply.instance
    assert document["limits"] == dict(reply.status.limits)
    assert document["operations"] == list(reply.status.operations)
    assert document["damaged_files"] == list(reply.status.damaged_files)
    lists = {"devices", "links", "tenants", "limits", "operations", "damaged_files"}
    assert_mirrors(document, reply.status, lists | {"recent_jobs"})
    for entry, job in zip(document["recent_jobs"], reply.status.recent_jobs, strict=True):
        assert_mirrors(entry, job, ("state", "age_seconds"))
        assert entry["state"] == {3: "succeeded", 4: "failed", 5: "cancelled"}[job.state]
    for entry, tenant in zip(document["tenants"], reply.status.tenants, strict=True):
        assert_mirrors(entry, tenant, ())
    for entry, device in zip(document["devices"], reply.status.devices, strict=True):
        assert_mirrors(entry, device, ())
    for entry, link in zip(document["links"], reply.status.links, strict=True):
        assert_mirrors(entry, link, ())


def test_grpc_health(client):
    check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert check(b"", timeout=DEADLINE_SECONDS) == b"\x08\x01"  # status: SERVING


def test_reflection(client):
    ask = client.channel.stream_stream(
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    )
    symbol = SERVICES[0].encode()
    list_services, file_containing_symbol = b"\x3a\x00", bytes([0x22, len(symbol)]) + symbol
    listing, file = ask(iter([list_services, file_containing_symbol]), timeout=DEADLINE_SECONDS)
    for service in SERVICES:
        assert service.encode() in listing
    assert b"MatMulRequest" in file
