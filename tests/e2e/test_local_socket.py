"""The local socket itself: where it is, whom it admits, and what it refuses."""

import os
import socket
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from backends import BACKENDS, on_backends
from local_client import (
    F_SEAL_GROW,
    F_SEAL_SHRINK,
    F_SEAL_WRITE,
    LARGEST_PACKET_BYTES,
    LocalClient,
    Memory,
    address_of,
    assert_error,
    download,
    shared,
)
from programs import leased
from server_process import run_until_exit
from tensors import KIB
from waiting import BRIEF, wait_for

on_cpu = on_backends(cpu=BACKENDS["cpu"])


@pytest.fixture
def strict_server(start_server):
    return start_server(devices="cpu", transfer_timeout=BRIEF)


def open_files(server):
    """The server's memfds, pipes and sockets."""
    names = []
    for path in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            names.append(os.readlink(path))
    return {name for name in names if name.startswith(("/memfd:", "pipe:", "socket:"))}


def assert_dismissed(local, reason, *mentions):
    assert_error(local.receive(), reason, *mentions)
    assert local.receive() is None


@on_cpu
def test_only_the_ticket_of_a_live_lease_is_answered_with_its_proof(client):
    first, second = client.call("OpenLease"), client.call("OpenLease")
    secrets = {text for o in (first, second) for text in (o.lease, o.local.ticket, o.local.proof)}
    assert [len(secret) for secret in secrets] == [32] * 6
    assert first.local.directory == ""
    client.call("CloseLease", lease=second.lease)

    for wrong in ("", first.lease, first.local.proof, second.local.ticket):
        with LocalClient(first, hello=False) as local:
            local.send(hello={"ticket": wrong})
            assert_dismissed(local, "LEASE_GONE", "ticket")
    with LocalClient(first, hello=False) as local:
        local.send(detach={"region": 1})
        assert_dismissed(local, "BAD_REQUEST", "hello")
    with LocalClient(first, hello=False) as local:
        assert local.do(hello={"ticket": first.local.ticket}).proof == first.local.proof
        assert_error(local.call(hello={"ticket": first.local.ticket}), "BAD_REQUEST", "first")
    client.call("CloseLease", lease=first.lease)


@on_cpu
def test_a_bad_descriptor_is_refused_and_closed(server, client, tmp_path):
    good, unsealed = Memory(KIB), Memory(KIB, seals=F_SEAL_GROW)
    frozen = Memory(KIB, seals=F_SEAL_SHRINK | F_SEAL_WRITE)
    (tmp_path / "plain").write_bytes(bytes(KIB))
    client.status()
    before = open_files(server)
    near, far = socket.socketpair()
    with (
        near,
        far,
        open(tmp_path / "plain", "r+b") as plain,
        open(f"/proc/self/fd/{good.descriptor}", "rb") as read_only,
        LocalClient.of(client) as local,
    ):
        for descriptors, size_bytes, mention in [
            ([unsealed.descriptor], KIB, "F_SEAL_SHRINK"),
            ([good.descriptor], KIB + 1, "has 1024 bytes"),
            ([good.descriptor], 2**64 - 1, "has 1024 bytes"),
            ([good.descriptor], 0, "empty"),
            ([read_only.fileno()], KIB, "not writable"),
            ([frozen.descriptor], KIB, "not writable"),
            ([plain.fileno()], KIB, "MFD_ALLOW_SEALING"),
            ([far.fileno()], KIB, "not a memfd"),
            ([], KIB, "no descriptor"),
            ([good.descriptor] * 2, KIB, "several descriptors"),
            ([good.descriptor] * 50, KIB, "several descriptors"),
        ]:
            reply = local.call(descriptors, attach={"size_bytes": size_bytes})
            assert_error(reply, "BAD_DESCRIPTOR", mention)
        assert_error(local.call([good.descriptor], cancel={}), "BAD_DESCRIPTOR", "only an attach")
        assert client.status().shared_memory_bytes == 0
        local.attach(good)
        assert len(open_files(server) - before) == 1
    with LocalClient.of(client) as local:
        socket.send_fds(local.socket, [b"\xff"], [good.descriptor])
        assert_dismissed(local, "BAD_REQUEST")
    wait_for(lambda: (open_files(server) - before, client.status().shared_memory_bytes), (set(), 0))


@on_cpu
def test_a_connection_may_have_only_so_many_regions(client):
    memory = Memory(1)
    with LocalClient.of(client) as local:
        regions = []
        for _ in range(32):
            tags = [local.send([memory.descriptor], attach={"size_bytes": 1}) for _ in range(32)]
            regions += [local.success(tag).region for tag in tags]
        assert len(set(regions)) == 1024
        refusal = local.call([memory.descriptor], attach={"size_bytes": 1})
        assert_error(refusal, "LIMIT_EXCEEDED", "1024 regions")
        local.do(detach={"region": regions[0]})
        local.attach(memory)
    wait_for(lambda: client.status().shared_memory_bytes, 0)


@on_cpu
def test_a_bad_request_is_refused_and_the_connection_goes_on(client):
    with LocalClient.of(client) as local:
        whole = shared(local.attach(Memory(KIB)), 0, KIB)
        assert_error(local.call(), "BAD_REQUEST", "no action")
        assert_error(local.call(upload={"source": whole}), "BAD_REQUEST", "header")
        assert_error(local.call(download={"target": whole}), "BAD_REQUEST")
        assert_error(local.call(**download(leased("gone", 1), whole)), "LEASE_GONE")
        local.socket.send(b"\x08\x63\x78\x01")  # Tag 99, and a field 15.
        assert_error(local.reply(99), "UNKNOWN_FIELD", "15")
        local.success(local.send(tag=0, cancel={"tag": 0}))
    wait_for(lambda: client.status().shared_memory_bytes, 0)


@on_cpu
def test_a_packet_that_cannot_be_answered_ends_the_connection(client):
    for packet, mention in [(b"\xff" * 9, "valid"), (b"\x08\x01" * LARGEST_PACKET_BYTES, "4096")]:
        with LocalClient.of(client) as local:
            local.socket.send(packet)
            assert_dismissed(local, "BAD_REQUEST", mention)
    with LocalClient.of(client) as local:
        request = download(leased(local.lease, 1), shared(local.attach(Memory(KIB)), 0, KIB))
        local.send(tag=local.send(**request), **request)
        assert_dismissed(local, "BAD_REQUEST", "tag")
    wait_for(lambda: client.status().shared_memory_bytes, 0)


def test_connections_are_limited_and_a_silent_one_loses_its_place(start_server):
    with start_server(devices="cpu", max_local_clients=2).connect() as client:
        opened = client.call("OpenLease")
        with LocalClient(opened) as local, LocalClient(opened, hello=False) as silent:
            with LocalClient(opened, hello=False) as surplus:
                assert_dismissed(surplus, "BUSY", "--max-local-clients")
            assert_dismissed(silent, "BAD_REQUEST", "no hello")
            LocalClient(opened).close()
            local.catch_up()


def test_a_client_that_never_reads_is_dropped(strict_server):
    with strict_server.connect() as client, LocalClient.of(client) as other:
        with LocalClient.of(client) as deaf:
            deaf.attach(Memory(KIB))
            with pytest.raises(ConnectionError):
                for count in range(100_000):
                    deaf.send(detach={})
                    if count % 100 == 0:
                        other.catch_up()
        wait_for(lambda: client.status().shared_memory_bytes, 0)
        other.catch_up()


def test_a_cancel_behind_more_copies_than_are_read_gets_through(strict_server):
    with strict_server.connect() as client, LocalClient.of(client) as local:
        request = download(leased(local.lease, 1), shared(local.attach(Memory(KIB)), 0, KIB))
        tags = [local.send(**request) for _ in range(1024)]
        local.do(cancel={"tag": tags[0]})
        assert_error(local.reply(tags[0]), "CANCELLED")
        for tag in tags[256:]:
            assert_error(local.reply(tag), "BUSY", "--transfer-timeout")


def test_a_socket_in_a_folder_is_open_to_all_and_removed_at_exit(start_server):
    # Pytest's own folders may be too deep for a socket.
    with tempfile.TemporaryDirectory() as folder:
        server = start_server(devices="cpu", local_socket=os.path.relpath(folder))
        with server.connect() as client:
            opened = client.call("OpenLease")
        with LocalClient(opened) as local:
            assert os.path.isabs(opened.local.directory)
            assert os.listdir(folder) == [f"telemat-{opened.instance}"]
            assert os.stat(address_of(opened)).st_mode == stat.S_IFSOCK | 0o666
            assert f"serving shared memory on {address_of(opened)}" in server.log()
            local.send(**download(leased(local.lease, 1), shared(local.attach(Memory(1)), 0, 1)))
            local.catch_up()
            server.stop()
            assert_dismissed(local, "STOPPING")
        assert os.listdir(folder) == []


def test_a_folder_that_cannot_hold_the_socket_stops_the_server(tmp_path):
    with tempfile.TemporaryDirectory() as folder:
        for path, mention in [(tmp_path / ("x" * 90), "too long"), (f"{folder}/x", "No such file")]:
            result = run_until_exit(local_socket=path)
            assert result.returncode == 1
            assert "--local-socket" in result.stderr
            assert mention in result.stderr


def test_the_socket_can_be_switched_off(start_server):
    with start_server(devices="cpu", local_socket="off").connect() as client:
        opened = client.call("OpenLease")
        assert not opened.HasField("local")
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            assert probe.connect_ex(address_of(opened)) != 0
