"""Uploads and downloads: whole, striped, resumed, and gone wrong."""

import subprocess
import sys
from itertools import accumulate

import grpc
import half_upload
import numpy as np
import pytest
from programs import expecting, leased, named, program
from reference import assert_same
from refusals import refused
from rpc_client import OpenUpload, chunks, header
from samples import random_array, seeded
from tensors import DTYPES, KIB, MIB, tensor_type, type_of
from waiting import BRIEF, in_parallel, wait_for


def noise(size_bytes):
    return random_array(seeded(size_bytes), "uint8", (size_bytes,))


def byte_header(ref, size_bytes, partial=False):
    return header(ref, tensor_type("uint8", [size_bytes]), partial)


def gaps(client, ref):
    reply = client.call("GetUpload", tensor=ref["leased"])
    return [(gap.offset, gap.size_bytes) for gap in reply.missing]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (331, 509), (2,) * 8], ids=str)
def test_every_type_makes_the_round_trip(client, shape):
    for dtype in DTYPES:
        array = random_array(seeded(dtype, shape), dtype, shape)
        assert_same(client.download(client.resident(array)), array)


@pytest.mark.parametrize("size_bytes", [MIB - 1, MIB, 4 * MIB + 1, 70 * MIB + 3])
def test_sizes_around_chunks_and_beyond_messages(client, size_bytes):
    array = noise(size_bytes)
    assert_same(client.download(client.resident(array)), array)


def test_the_first_message_may_carry_bytes(client, lease):
    assert client.send(byte_header(leased(lease, 1), 3) | {"data": b"abc"}).complete
    assert client.download(leased(lease, 1)).tobytes() == b"abc"


def test_one_chunk_may_fill_most_of_a_message(client, lease):
    array = noise(15 * MIB)
    assert client.send(
        byte_header(leased(lease, 1), array.size), {"data": array.tobytes()}
    ).complete
    assert_same(client.download(leased(lease, 1)), array)


def test_chunks_may_split_elements_overlap_and_come_in_any_order(client, lease):
    rng = seeded("shuffle")
    array = random_array(rng, "float64", (300, 401))
    raw = array.tobytes()
    messages = chunks(raw, chunk_bytes=4099) + chunks(raw, 1000, 500_000, 30_011) + [{"offset": 5}]
    rng.shuffle(messages)
    reply = client.send(header(leased(lease, 1), type_of(array)), *messages)
    assert (reply.complete, reply.received_bytes) == (True, len(raw))
    assert_same(client.download(leased(lease, 1)), array)


def test_the_first_write_of_a_byte_wins(client, lease):
    ref = leased(lease, 1)
    first = byte_header(ref, 10, partial=True)
    client.send(first, {"offset": 2, "data": b"aa"}, {"offset": 6, "data": b"aa"})
    assert client.send(first, {"data": b"b" * 9}).received_bytes == 9
    assert client.send(first, {"data": b"c" * 10}).complete
    assert client.send(first, {"data": b"d" * 10}).complete  # A retry after a lost reply.
    assert client.download(ref).tobytes() == b"bbaabbaabc"


def test_stripes_over_several_connections(server, client, lease):
    ref, raw = leased(lease, 1), noise(24 * MIB + 5).tobytes()
    messages = chunks(raw)

    def send(stripe):
        with server.connect() as other:
            first = byte_header(ref, len(raw), partial=True)
            return other.send(first, *messages[stripe::4], messages[7]).complete

    def fetch(offset):
        with server.connect() as other:
            size_bytes = min(7 * MIB, len(raw) - offset)
            stream = other.start_download(ref, offset=offset, size_bytes=size_bytes)
            return b"".join(message.data for message in stream)

    assert any(in_parallel(send, range(4)))
    fetched = b"".join(in_parallel(fetch, range(0, len(raw), 7 * MIB)))
    assert_same(np.frombuffer(fetched, np.uint8), np.frombuffer(raw, np.uint8))


def test_an_upload_resumes_from_its_gaps(server, client, lease):
    ref, array = leased(lease, 1), noise(5 * MIB)
    raw, first = array.tobytes(), byte_header(ref, array.size, partial=True)
    with server.connect() as lost:
        OpenUpload(lost).send(first, *chunks(raw, 100, MIB), *chunks(raw, 2 * MIB, 3 * MIB))
        wait_for(lambda: client.received_bytes(ref), 2 * MIB - 100)
    missing = gaps(client, ref)
    assert missing == [(0, 100), (MIB, MIB), (3 * MIB, 2 * MIB)]
    rest = [chunk for start, size in missing for chunk in chunks(raw, start, start + size)]
    assert client.send(first, *rest).complete
    assert client.call("GetUpload", tensor=ref["leased"]).complete
    assert gaps(client, ref) == []
    assert_same(client.download(ref), array)


def test_only_the_first_1024_gaps_are_listed(client, lease):
    ref = leased(lease, 1)
    islands = [{"offset": offset, "data": b"x"} for offset in range(0, 2200, 2)]
    reply = client.send(byte_header(ref, 2200, partial=True), *islands)
    assert (reply.complete, reply.received_bytes) == (False, 1100)
    assert gaps(client, ref) == [(offset, 1) for offset in range(1, 2048, 2)]


def test_an_upload_reserves_its_memory_and_is_not_named_until_whole(client, lease):
    ref, array, before = leased(lease, 1), noise(8 * MIB), client.memory()[0]
    raw, stream = array.tobytes(), OpenUpload(client)
    stream.send(byte_header(ref, len(raw)))
    wait_for(lambda: client.memory()[0] >= before + len(raw), True)
    job = client.start("Execute", program=program([expecting(ref, array)], [], [(0, named("x"))]))
    stream.send(*chunks(raw, 0, len(raw) - 1))
    wait_for(lambda: (client.received_bytes(ref), client.status().jobs), (len(raw) - 1, 1))
    assert (client.status().uploads, client.names()) == (1, [])
    stream.send(*chunks(raw, len(raw) - 1))
    assert stream.finish().complete
    job.result()
    assert_same(client.download(named("x")), array)


@pytest.mark.parametrize(
    "chunk",
    [
        pytest.param({"offset": 60, "data": bytes(41)}, id="one-byte-over"),
        pytest.param({"offset": 101, "data": bytes(1)}, id="beyond-the-end"),
        pytest.param({"offset": 2**64 - 1, "data": bytes(2)}, id="end-wraps"),
    ],
)
def test_a_chunk_out_of_range_discards_the_upload(client, lease, chunk):
    before = client.memory()
    with refused("SIZE_MISMATCH"):
        client.send(byte_header(leased(lease, 1), 100, partial=True), {"data": bytes(50)}, chunk)
    wait_for(lambda: (client.memory(), client.status().uploads), (before, 0))


def test_an_early_end_discards_the_upload(client, lease):
    before = client.memory()
    with refused("SIZE_MISMATCH"):
        client.send(byte_header(leased(lease, 1), 2 * MIB), {"data": bytes(2 * MIB - 1)})
    wait_for(lambda: (client.memory(), client.status().uploads), (before, 0))
    with refused("SIZE_MISMATCH"):
        client.download(leased(lease, 1))


@pytest.mark.parametrize(
    ("described", "reason"),
    [
        (tensor_type("float32", [-4]), "BAD_SHAPE"),
        (tensor_type("float32", [1] * 9), "BAD_SHAPE"),
        (tensor_type("float32", [2**31, 2**31]), "BAD_SHAPE"),
        ({"dtype": 99, "shape": [4]}, "UNKNOWN_ENUM"),
        ({"shape": [4]}, "BAD_DTYPE"),
    ],
)
def test_a_header_with_a_bad_type(client, lease, described, reason):
    with refused(reason):
        client.send(header(leased(lease, 1), described))


def test_a_stream_has_exactly_one_header(client, lease):
    first = byte_header(leased(lease, 1), 8)
    for messages in ([], [{"data": bytes(8)}], [first, first]):
        with refused("BAD_REQUEST"):
            client.send(*messages)


def test_a_tensor_larger_than_the_node(client, lease):
    size_bytes = sum(device.memory_limit_bytes for device in client.status().devices) + 1
    with refused("OUT_OF_MEMORY"):
        client.send(byte_header(leased(lease, 1), size_bytes))


def test_a_client_killed_in_mid_upload(server, client, lease):
    before = client.memory()
    command = [sys.executable, half_upload.__file__, server.address, lease, "1", str(32 * MIB)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as victim:
        try:
            wait_for(lambda: client.status().uploads, 1)
            wait_for(lambda: client.received_bytes(leased(lease, 1)), 16 * MIB)
            assert client.memory()[0] >= before[0] + 32 * MIB
        finally:
            victim.kill()
    wait_for(lambda: (client.memory(), client.status().uploads), (before, 0))
    assert_same(client.download(client.resident(noise(MIB))), noise(MIB))


def test_closing_a_lease_ends_its_open_upload(client, lease):
    before, stream = client.memory(), OpenUpload(client)
    stream.send(byte_header(leased(lease, 1), 2 * MIB), {"data": bytes(MIB)})
    wait_for(lambda: client.received_bytes(leased(lease, 1)), MIB)
    client.call("CloseLease", lease=lease)
    stream.send({"offset": MIB, "data": bytes(MIB)})
    with refused("LEASE_GONE"):
        stream.finish()
    wait_for(client.memory, before)


def test_stalled_uploads_time_out(client_with):
    client = client_with(transfer_timeout=BRIEF)
    before, lease = client.memory(), client.open_lease()
    client.send(byte_header(leased(lease, 1), MIB, partial=True), {"data": bytes(KIB)})
    stream = OpenUpload(client)
    stream.send(byte_header(leased(lease, 2), MIB), {"data": bytes(KIB)})
    wait_for(lambda: client.status().leased_tensors, 2)
    wait_for(lambda: (client.memory(), client.status().uploads), (before, 0))
    stream.send({"offset": KIB, "data": bytes(KIB)})
    with refused("UPLOAD_STALLED"):
        stream.finish()
    with refused("UPLOAD_STALLED"):
        client.download(leased(lease, 1))


def test_a_download_whose_reader_stops_is_cancelled(backend, start_server):
    server = start_server(**backend.flags, transfer_timeout=BRIEF)
    with server.connect(fixed_window=True) as client:
        before = client.memory()
        client.add(np.ones((2 * KIB, 1), np.int64), np.ones(16 * KIB, np.int64), named("x"))
        stream = client.start_download(named("x"))
        next(stream)
        client.delete(named("x"))
        wait_for(client.memory, before)
        with pytest.raises(grpc.RpcError):
            list(stream)


def test_a_cancelled_download_lets_go_of_its_value(server, client):
    before = client.memory()
    client.add(np.ones((KIB, 1), np.int64), np.ones(8 * KIB, np.int64), named("x"))
    with server.connect(fixed_window=True) as reader:
        stream = reader.start_download(named("x"))
        next(stream)
        client.delete(named("x"))
        stream.cancel()
        wait_for(client.memory, before)


@pytest.mark.parametrize(
    ("offset", "size_bytes"), [(0, None), (7, None), (3, 9001), (5, 0), (40_000, None)]
)
def test_a_range_of_a_download(client, offset, size_bytes):
    array = random_array(seeded("range"), "float32", (100, 100))
    fields = {"offset": offset, "size_bytes": size_bytes, "chunk_bytes": 4 * KIB}
    first, *rest = messages = list(client.start_download(client.resident(array), **fields))
    assert b"".join(message.data for message in messages) == array.tobytes()[offset:][:size_bytes]
    starts = accumulate((len(message.data) for message in messages[:-1]), initial=offset)
    assert [message.offset for message in messages] == list(starts)
    assert first.instance
    assert (first.info.size_bytes, first.info.type.shape) == (40_000, [100, 100])
    assert not any(message.instance or message.HasField("info") for message in rest)


@pytest.mark.parametrize(
    ("asked", "least", "most"),
    [(1, 4 * KIB, 4 * KIB), (100_000, 4 * KIB, 100_000), (2**32 - 1, 4 * KIB, 2 * MIB)],
)
def test_the_chunk_size_is_kept_within_limits(client, asked, least, most):
    stream = client.start_download(client.resident(noise(5 * MIB)), chunk_bytes=asked)
    sizes = [len(message.data) for message in stream]
    assert sum(sizes) == 5 * MIB
    assert least <= max(sizes) <= most


@pytest.mark.parametrize(
    ("offset", "size_bytes"), [(101, None), (0, 101), (100, 1), (2**64 - 1, 2), (2, 2**64 - 1)]
)
def test_a_download_out_of_range(client, offset, size_bytes):
    ref = client.resident(noise(100))
    with refused("SIZE_MISMATCH"):
        list(client.start_download(ref, offset=offset, size_bytes=size_bytes))
