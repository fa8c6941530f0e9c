"""Jobs start on the first rows of an operand, and their results flow back while the rest arrive."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import grpc
import numpy as np
import pytest
from programs import add_node, expecting, leased, matmul_node, named, program
from reference import assert_same
from refusals import details_of, refused
from rpc_client import OpenUpload, chunks, header
from samples import seeded
from tensors import KIB, MIB, type_of
from waiting import BRIEF, wait_for

# The left operand has room for three pieces. With each node, the shape of the right one.
LEFT_SHAPE = (12 * KIB, 256)
OPERATIONS = {"product": (matmul_node(0, 1), (256, KIB)), "sum": (add_node(0, 1), (256,))}
each_operation = pytest.mark.parametrize("operation", OPERATIONS)


@cache
def matrix(shape):
    return seeded("streaming", shape).standard_normal(shape, np.float32)


class Streamed:
    """A job that has been accepted, whose left operand has an open upload and no bytes yet."""

    def __init__(self, client, operation="sum"):
        self.client, lease = client, client.open_lease()
        self.left, self.result, self.right = (leased(lease, number) for number in (1, 2, 3))
        self.node, right_shape = OPERATIONS[operation]
        self.raw = matrix(LEFT_SHAPE).tobytes()
        self.half = len(self.raw) // 2
        client.execute([matrix(right_shape)], outputs=[(0, self.right)])
        inputs = [expecting(self.left, matrix(LEFT_SHAPE)), self.right]
        outputs = [(2, self.result), (2, named("result"))]
        self.job = client.start("Execute", program=program(inputs, [self.node], outputs))
        wait_for(lambda: client.status().jobs, 1)
        self.upload = OpenUpload(client)
        self.upload.send(header(self.left, type_of(matrix(LEFT_SHAPE))))

    def send(self, start, stop=None):
        self.upload.send(*chunks(self.raw, start, stop))

    def finish(self):
        assert self.upload.finish().complete
        self.job.result()

    def start_download(self, **fields):
        return self.client.start_download(self.result, **fields)


def first_rows(download):
    return next(message.data for message in download if message.data)


def rest_of(download):
    return b"".join(message.data for message in download)


def assert_bytes(actual, expected):
    assert_same(np.frombuffer(actual, np.uint32), np.frombuffer(expected, np.uint32))


def the_sum():
    return (matrix(LEFT_SHAPE) + matrix((256,))).tobytes()


@each_operation
def test_rows_come_back_before_the_operand_is_whole(client, operation):
    streamed = Streamed(client, operation)
    download = streamed.start_download()
    streamed.send(0, streamed.half)
    first = first_rows(download)
    assert not streamed.job.done()
    assert client.names() == []
    streamed.send(streamed.half)
    streamed.finish()
    raw = first + rest_of(download)

    client.execute([streamed.left, streamed.right], [streamed.node], [(2, named("resident"))])
    assert_bytes(raw, client.download(named("resident")).tobytes())
    right = matrix(OPERATIONS[operation][1])
    rows = matrix(LEFT_SHAPE)[::101]
    actual = np.frombuffer(raw, np.float32).reshape(LEFT_SHAPE[0], -1)[::101]
    assert np.allclose(actual, rows + right if operation == "sum" else rows @ right, atol=1e-3)


def test_a_download_that_starts_late_gets_the_rows_that_are_ready(client):
    streamed = Streamed(client)
    streamed.send(0, streamed.half)
    first_rows(streamed.start_download())
    assert_bytes(first_rows(streamed.start_download(offset=KIB))[:KIB], the_sum()[KIB : 2 * KIB])


def test_even_a_range_that_is_ready_counts_only_once_the_job_has_succeeded(client):
    streamed = Streamed(client)
    download = streamed.start_download(size_bytes=64 * KIB, chunk_bytes=4 * KIB)
    streamed.send(0, streamed.half)
    first_rows(download)
    with refused("SIZE_MISMATCH"):
        streamed.upload.finish()
    with refused("SIZE_MISMATCH"):
        rest_of(download)


def test_downloads_take_turns_along_a_result_that_is_still_growing(client):
    streamed, run = Streamed(client), 300 * KIB + 4
    downloads = [
        streamed.start_download(offset=i * run, run_bytes=run, stride_bytes=3 * run)
        for i in range(3)
    ]
    streamed.send(0, streamed.half)
    messages = [next(message for message in each if message.data) for each in downloads]
    streamed.send(streamed.half)
    streamed.finish()
    messages += [message for each in downloads for message in each]
    assert_bytes(rest_of(sorted(messages, key=lambda message: message.offset)), the_sum())


def test_rows_beyond_a_missing_chunk_wait_for_it(client):
    streamed = Streamed(client)
    download, hole = streamed.start_download(), streamed.half + 1001
    streamed.send(hole + 1)
    streamed.send(0, hole)
    first = first_rows(download)
    wait_for(lambda: client.received_bytes(streamed.left), len(streamed.raw) - 1)
    assert not streamed.job.done()
    streamed.send(hole, hole + 1)
    streamed.finish()
    assert_bytes(first + rest_of(download), the_sum())


def test_chunks_for_rows_that_have_been_used_are_ignored(client):
    streamed = Streamed(client)
    download = streamed.start_download()
    streamed.send(0, streamed.half)
    first = first_rows(download)
    streamed.upload.send(*chunks(bytes(streamed.half)))
    streamed.send(streamed.half)
    streamed.finish()
    assert_bytes(first + rest_of(download), the_sum())
    assert_bytes(client.download(streamed.left).tobytes(), streamed.raw)


def assert_fails_everywhere(streamed, download, reason):
    with refused(reason):
        rest_of(download)
    with refused(reason):
        streamed.job.result()
    with refused(reason):
        first_rows(streamed.start_download())
    assert streamed.client.names() == []


@pytest.mark.parametrize(
    ("operation", "fault"),
    [("sum", "early-end"), ("sum", "out-of-range"), ("product", "early-end")],
)
def test_a_failed_upload_ends_the_download_with_its_error(client, operation, fault):
    streamed = Streamed(client, operation)
    download = streamed.start_download()
    streamed.send(0, streamed.half)
    first_rows(download)
    if fault == "out-of-range":
        streamed.upload.send({"offset": len(streamed.raw) - 1, "data": bytes(2)})
    with refused("SIZE_MISMATCH"):
        streamed.upload.finish()
    assert_fails_everywhere(streamed, download, "SIZE_MISMATCH")


def test_a_cancelled_upload_ends_the_download(client):
    streamed = Streamed(client)
    download = streamed.start_download()
    streamed.send(0, streamed.half)
    first_rows(download)
    streamed.upload.call.cancel()
    with pytest.raises(grpc.RpcError) as caught:
        rest_of(download)
    assert details_of(caught.value).reason == details_of(streamed.job.exception()).reason
    assert client.names() == []


def test_a_stalled_upload_ends_the_download(client_with):
    client = client_with(transfer_timeout=BRIEF)
    before, streamed = client.holdings(), Streamed(client)
    download, offsets = streamed.start_download(), iter(range(streamed.half, len(streamed.raw)))
    streamed.send(0, streamed.half)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(first_rows, download)

        def trickle():  # So that it stalls only after rows have come, however long they take.
            streamed.send(offset := next(offsets), offset + 1)
            return first.done()

        wait_for(trickle, True)
    assert the_sum().startswith(first.result())
    assert_fails_everywhere(streamed, download, "UPLOAD_STALLED")
    client.release_everything()
    wait_for(client.holdings, before)


def test_a_cancelled_download_leaves_the_job_alone(client):
    streamed = Streamed(client)
    download = streamed.start_download()
    streamed.send(0, streamed.half)
    first_rows(download)
    download.cancel()
    streamed.send(streamed.half)
    streamed.finish()
    assert_bytes(client.download(named("result")).tobytes(), the_sum())


def test_no_chunk_changes_a_finished_tensor(client, lease):
    array = matrix((MIB // 4,))
    uploaded, computed = client.upload(leased(lease, 1), array), leased(lease, 2)
    client.add(uploaded, 0, computed)
    assert client.send(header(uploaded, type_of(array)), {"data": bytes(KIB)}).complete
    with refused("SIZE_MISMATCH"):
        client.send(header(uploaded, type_of(array)), {"offset": MIB, "data": bytes(1)})
    with refused("ID_IN_USE"):
        client.send(header(computed, type_of(array)), {"data": bytes(KIB)})
    for ref in (uploaded, computed):
        assert_same(client.download(ref), array)
