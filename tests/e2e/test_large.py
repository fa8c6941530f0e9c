"""Sizes and indices beyond 32 bits."""

import filecmp
import itertools
import subprocess

import numpy as np
import pytest
from locations import COMMAND
from programs import leased
from reference import assert_same
from rpc_client import header
from samples import random_array, seeded, small_whole_numbers
from tensors import GIB, MIB, tensor_type
from waiting import in_parallel, wait_for

pytestmark = pytest.mark.large

STRIPES = 4


@pytest.fixture
def roomy_server(backend, device_count, start_server):
    """Several devices are each too small for these tensors, which are therefore sharded."""
    memory = "10GiB" if device_count == 1 else "3GiB"
    return start_server(devices=backend.devices, device_memory=memory, max_job_time="600s")


def test_a_round_trip_of_5_gib(roomy_server, backend):
    size_bytes, stripe_bytes = 5 * GIB, 5 * GIB // STRIPES
    pattern = random_array(seeded("pattern"), "int64", (MIB // 8,))
    resident_bytes = []

    def block(offset):
        """The mebibyte at `offset`; no two are alike. Also samples the server's memory."""
        resident_bytes.append(roomy_server.resident_bytes())
        return (pattern + offset).tobytes()

    def send(start):
        first = header(ref, tensor_type("int64", [size_bytes // 8]), partial=True)
        offsets = range(start, start + stripe_bytes, MIB)
        blocks = ({"offset": offset, "data": block(offset)} for offset in offsets)
        with roomy_server.connect() as connection:
            return connection.start_upload(itertools.chain([first], blocks)).result().complete

    def fetch(start):
        offset, held = start, b""
        with roomy_server.connect() as connection:
            for message in connection.start_download(ref, offset=start, size_bytes=stripe_bytes):
                assert message.offset == offset + len(held)
                held += message.data
                while len(held) >= MIB:
                    same = held[:MIB] == block(offset)
                    assert same, f"the block at {offset} differs"
                    offset, held = offset + MIB, held[MIB:]
        assert (offset, len(held)) == (start + stripe_bytes, 0)

    roomy_server.settle()
    with roomy_server.connect() as client:
        before, resident_before = client.memory(), roomy_server.resident_bytes()
        ref = leased(client.open_lease(), 1)
        assert any(in_parallel(send, range(0, size_bytes, stripe_bytes)))
        in_parallel(fetch, range(0, size_bytes, stripe_bytes))
        client.delete(ref)
        wait_for(client.memory, before)
    if backend.kind == "cuda":
        assert max(resident_bytes) - resident_before < 256 * MIB


def test_a_round_trip_of_5_gib_by_the_command(roomy_server, backend, tmp_path):
    """The C++ client is faster than Python's, so the server has more buffers in use at once."""
    sent, received = tmp_path / "sent.npy", tmp_path / "received.npy"
    values = np.lib.format.open_memmap(sent, "w+", np.int64, (5 * GIB // 8,))
    values[::511] = np.arange(0, values.size, 511)
    del values
    roomy_server.settle()
    roomy_server.forget_peak_memory()
    before = roomy_server.resident_bytes()
    for words in (["put", "x", sent], ["get", "x", "-o", received]):
        subprocess.run([COMMAND, "--server", roomy_server.address, *words], check=True, timeout=600)
    if backend.kind == "cuda":
        assert roomy_server.resident_bytes("VmHWM") - before < 256 * MIB
    same = filecmp.cmp(sent, received, shallow=False)
    sent.unlink()
    received.unlink()
    assert same


def test_over_2_to_the_32_elements_through_add_sum_and_argmax(roomy_server):
    side = 2**16 + 1
    rng = seeded("large")
    column, row = (small_whole_numbers(rng, "int8", shape) for shape in ((side, 1), (side,)))
    column[-1], row[12345] = 20, 30
    peak = (side - 1) * side + 12345
    assert peak > 2**32
    total = side * (column.sum(dtype=np.int64) + row.sum(dtype=np.int64))

    with roomy_server.connect() as client:
        lease = client.open_lease(ttl={"seconds": 600})
        once, twice = leased(lease, 1), leased(lease, 2)
        client.add(column, row, once)
        client.add(once, once, twice)
        client.delete(once)
        assert client.info(twice).size_bytes == side**2
        assert_same(client.reduce("sum", twice), 2 * total)
        assert_same(client.reduce("argmax", twice), np.int64(peak))
        assert_same(client.reduce("max", twice, axes=[1]), 2 * (column[:, 0] + row.max()))
        tail = b"".join(m.data for m in client.start_download(twice, offset=(side - 2) * side))
        assert_same(np.frombuffer(tail, np.int8).reshape(2, side), 2 * (column[-2:] + row))
