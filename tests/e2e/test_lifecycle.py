"""The server's flags, start, logs and stop."""

import json
import re
import resource
import signal
import socket
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from programs import add_node, expecting, leased, matmul_node, operand, program, reduce_node
from reference import assert_same
from refusals import refused
from rpc_client import OpenUpload, RpcClient, header
from server_process import ANY_PORT, run_until_exit
from tensors import MIB, from_data, type_of
from waiting import PATIENCE_SECONDS, wait_for

X = np.arange(4, dtype=np.float32)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    "flags",
    [
        {"no_such_flag": 1},
        {"devices": "abacus"},
        {"devices": "cpu:0"},
        {"device_memory": "lots"},
        {"peer_access": "maybe"},
        {"drain_timeout": "soon"},
        {"log_format": "xml"},
        {"log_level": "loud"},
        {"max_nodes": "many"},
        {"spill_memory": "-1"},
        {"hang_timeout": "0s"},
        {"data_dir": ""},
    ],
    ids=lambda flags: next(iter(flags)),
)
def test_a_bad_flag_exits_2(flags):
    done = run_until_exit(**flags)
    assert done.returncode == 2, done.stderr
    assert done.stderr


@pytest.mark.parametrize("flag", ["listen", "http"])
def test_a_port_that_another_program_holds(flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        done = run_until_exit(**{flag: address})
    assert done.returncode == 1, done.stderr
    assert address in done.stderr
    assert "in use" in done.stderr


@pytest.mark.parametrize("flag", ["listen", "http"])
def test_two_servers_do_not_share_a_port(start_server, flag):
    """With SO_REUSEPORT, which the libraries set by default, the second would start."""
    first = start_server(devices="cpu")
    address = first.address if flag == "listen" else first.http_address
    done = run_until_exit(**{flag: address})
    assert done.returncode == 1, done.stderr
    assert address in done.stderr
    assert "in use" in done.stderr
    with first.connect() as client:
        assert_same(client.add(X, X), X + X)


def test_listening_beyond_loopback_needs_consent():
    done = run_until_exit(listen="0.0.0.0:0")
    assert done.returncode == 1, done.stderr
    assert "--allow-anonymous" in done.stderr
    assert "serving gRPC" not in done.stderr


def test_a_required_gpu_that_is_missing_exits_1():
    done = run_until_exit(env=NO_GPU, devices="cuda")
    assert done.returncode == 1, done.stderr
    assert done.stderr


def test_with_no_gpu_the_processor_stands_in_and_the_status_says_why(start_server):
    with start_server(env=NO_GPU).connect() as client:
        status = client.status()
        assert {device.backend for device in status.devices} == {"cpu"}
        assert status.note
        assert_same(client.add(X, X), X + X)


def test_several_listeners_and_no_http(start_server):
    server = start_server(devices="cpu", listen=[ANY_PORT, ANY_PORT], http="off")
    assert server.http_address is None
    assert len(set(server.addresses)) == 2
    with RpcClient(server.addresses[0]) as first, RpcClient(server.addresses[1]) as second:
        assert_same(second.download(first.resident(X)), X)


def test_the_environment_sets_flags_and_the_command_line_wins(start_server):
    env = {"TELEMAT_DEVICES": "cpu:3", "TELEMAT_MAX_NODES": "1", "TELEMAT_MAX_LEASES": "1"}
    with start_server(env=env, max_nodes=2).connect() as client:
        assert len(client.status().devices) == 3
        assert_same(client.evaluate([X], [add_node(0, 0), add_node(1, 0)])[0], 3 * X)
        client.open_lease()
        with refused("LIMIT_EXCEEDED"):
            client.open_lease()


def test_one_rpc_thread_is_enough_for_a_job_that_waits(client_with):
    client = client_with(rpc_threads=1)
    ref = leased(client.open_lease(), 1)
    job = client.start("Add", a=operand(expecting(ref, X)), b=operand(X))
    wait_for(lambda: client.status().jobs, 1)
    client.upload(ref, X)
    assert_same(from_data(job.result().result.data), X + X)


def test_another_server_is_another_instance(client, lease, client_with):
    other = client_with()
    assert other.call("GetStatus").instance != client.call("GetStatus").instance
    with refused("LEASE_GONE"):
        other.call("RenewLease", lease=lease)


def test_json_logs(start_server, backend):
    server = start_server(devices=backend.devices, log_format="json", log_level="debug")
    with server.connect() as client:
        client.put('a "quoted" \\ name', X)
        with refused("BAD_NAME"):
            client.put('two\nlines"}', X)
    server.stop()
    records = [json.loads(line) for line in server.log().splitlines()]
    assert all(record.keys() >= {"time", "level", "message"} for record in records)
    start = [f"serving gRPC on {server.address}", f"serving HTTP on {server.http_address}", "ready"]
    assert [record["message"] for record in records if record["message"] in start] == start


def test_spilling_may_use_as_much_as_the_devices_have_up_to_a_quarter_of_the_host(start_server):
    for each in (MIB, 1 << 45):
        server = start_server(devices="cpu:3", device_memory=each, spill_memory=None)
        with server.connect() as client:
            status = client.status()
        quarter = status.devices[0].memory_total_bytes // 4
        assert status.limits["spill_memory_bytes"] == min(3 * each, quarter)


def test_sighup_with_nothing_to_reload_is_harmless(start_server):
    server = start_server(devices="cpu")
    with server.connect() as client:
        ref = client.resident(X)
        server.hang_up()
        assert_same(client.download(ref), X)


def test_it_may_open_as_many_files_as_the_hard_limit_allows(start_server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        server = start_server(devices="cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)


def test_the_help_mentions_the_token_command():
    done = run_until_exit(help=True)
    assert done.returncode == 0
    assert "telemat-server token --help" in done.stdout


def test_sigterm_finishes_accepted_jobs(start_server, backend):
    # The products keep a processor busy; a GPU is held up by compiling the kernels.
    server = start_server(devices=backend.devices, kernel_cache="off", drain_timeout="100s")
    shift = np.roll(np.eye(512, dtype=np.float32), 1, axis=1)
    nodes = [matmul_node(i, 0) for i in range(60)] + [reduce_node("argmax", 60, axes=[1])]
    with server.connect() as client:
        job = client.start("Execute", program=program([shift], nodes))
        wait_for(lambda: client.status().jobs > 0 or job.done(), True)
        server.stop()
        assert_same(from_data(job.result().results[0].data), (np.arange(512) + 61) % 512)


def test_sigterm_does_not_wait_for_ever_on_idle_clients(start_server, backend):
    flags = {"drain_timeout": "500ms", "pending_timeout": "600s", "transfer_timeout": "600s"}
    server = start_server(devices=backend.devices, **flags)
    with server.connect() as client:
        lease, stream = client.open_lease(), OpenUpload(client)
        client.put("kept", X)
        stream.send(header(leased(lease, 1), type_of(X)))
        job = client.start("Add", a=operand(expecting(leased(lease, 2), X)), b=operand(X))
        wait_for(lambda: (client.status().jobs, client.status().uploads), (1, 1))
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()
        for call in (job, stream.call):
            assert call.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def test_no_library_thread_can_take_a_stop_signal(server):
    """The kernel compiler has handlers of its own, which would end the process."""
    wanted = sum(1 << (each - 1) for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
    masks = []
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        if task.name != str(server.process.pid):
            with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
                masks.append(re.search(r"SigBlk:\s*(\w+)", (task / "status").read_text())[1])
    assert masks
    assert all(int(mask, 16) & wanted == wanted for mask in masks)


@pytest.mark.parametrize("attempt", range(3))
def test_sigterm_while_kernels_compile(backend, start_server, attempt):
    server = start_server(devices=backend.devices, kernel_cache="off")
    server.stop()
    assert "stopped" in server.log()
