"""Downloads in runs, and downloads that start before their job has ended."""

from functools import partial

import pytest
from programs import add_node, expecting, leased, program
from refusals import refused
from rpc_client import OpenUpload, chunks, header
from samples import random_array, seeded
from tensors import KIB, type_of

SIZE = 600 * KIB


@pytest.fixture
def stored(client):
    array = random_array(seeded("runs"), "uint8", (SIZE,))
    return client.resident(array), array.tobytes()


@pytest.mark.parametrize(
    ("offset", "size_bytes", "run", "stride", "chunk"),
    [
        (0, SIZE, 4 * KIB, 100 * KIB, 0),
        (7, 250_000, 10_001, 60_000, 4 * KIB),
        (7, 130_001, 10_001, 60_000, 0),
        (0, SIZE, 256 * KIB, 256 * KIB, 0),
        (5, SIZE - 5, 4 * KIB, 2**64 - 1, 0),
        (5, SIZE - 5, 2**64 - 1, 2**64 - 1, 0),
    ],
)
def test_runs_come_in_order_and_at_full_size(
    client, stored, offset, size_bytes, run, stride, chunk
):
    ref, raw = stored
    end, expected = offset + size_bytes, []
    for start in range(offset, end, stride):
        stop, step = min(start + run, end), chunk or SIZE
        expected += [(at, raw[at : min(at + step, stop)]) for at in range(start, stop, step)]
    fields = {"run_bytes": run, "stride_bytes": stride, "chunk_bytes": chunk}
    stream = client.start_download(ref, offset=offset, size_bytes=size_bytes, **fields)
    assert [(message.offset, message.data) for message in stream] == expected


def test_runs_of_an_empty_range(client, stored):
    (only,) = client.start_download(stored[0], offset=SIZE, run_bytes=SIZE, stride_bytes=SIZE)
    assert (only.offset, only.data, only.info.size_bytes) == (SIZE, b"", SIZE)


@pytest.mark.parametrize(("run", "stride"), [(4095, 8192), (8192, 8191), (8192, 0), (0, 8192)])
def test_bad_runs_are_refused(client, stored, run, stride):
    with refused("BAD_REQUEST"):
        list(client.start_download(stored[0], run_bytes=run, stride_bytes=stride))


@pytest.mark.parametrize("finished", [True, False])
def test_first_rows_come_early_but_the_call_ends_as_the_job_does(client, lease, finished):
    array = random_array(seeded("early"), "int32", (3 * KIB, KIB))
    raw, source, result = array.tobytes(), leased(lease, 1), leased(lease, 2)
    upload = OpenUpload(client)
    upload.send(header(source, type_of(array)), *chunks(raw, 0, len(raw) - 1))
    doubled = program([expecting(source, array)], [add_node(0, 0)], [(1, result)])
    job = client.start("Execute", program=doubled)
    head = client.start_download(result, size_bytes=4 * KIB)
    nothing = client.start_download(result, size_bytes=0)
    everything = client.start_download(result)
    assert next(head).data == (array[0] * 2).tobytes()
    first = next(everything)
    if finished:
        upload.send(*chunks(raw, len(raw) - 1))
        assert upload.finish().complete
        job.result()
        assert (len(list(head)), len(list(nothing))) == (0, 1)
        assert b"".join(message.data for message in [first, *everything]) == (array * 2).tobytes()
        return
    for ending in (
        upload.finish,
        job.result,
        *(partial(list, s) for s in (head, nothing, everything)),
    ):
        with refused("SIZE_MISMATCH"):
            ending()
