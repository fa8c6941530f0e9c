"""How a tensor is split by rows on request, and how its bytes get in and out."""

import itertools

import numpy as np
import pytest
from backends import on_several_devices
from placement import assert_even, devices_of, layout, placed
from programs import add_node, expecting, leased, named, program, reduce_node, split
from reference import assert_same
from rpc_client import OpenUpload, chunks, header
from samples import random_array, seeded
from tensors import DTYPES, KIB, MIB, from_data, type_of
from waiting import in_parallel, wait_for

several = on_several_devices()

X = random_array(seeded("sharding"), "int32", (1001, 67))


def boundaries(client, ref, array):
    """The offsets of the first bytes of all shards but the first."""
    return [shard.first_row * array[0].nbytes for shard in client.info(ref).shards[1:]]


@pytest.mark.parametrize("rows", [2, 3, 4, 5, 7, 64, 1001])
def test_rows_are_split_evenly_whatever_else_the_tensor_is(client, device_count, rows):
    """This also runs on one device, where there is one shard."""
    layouts = []
    for dtype, rest in zip(DTYPES, itertools.cycle([(), (1,), (33,), (2, 1, 5)])):
        array = random_array(seeded(dtype, rows), dtype, (rows, *rest))
        ref = client.sharded(array)
        assert_even(client.info(ref), rows, device_count)
        assert_same(client.download(ref), array)
        layouts.append(layout(client.info(ref)))
    assert layouts == layouts[:1] * len(DTYPES)


@several
@pytest.mark.parametrize(
    ("shape", "rows"), [((), 1), ((1, 7), 1), ((0,), 0), ((0, 5), 0), ((9, 0), 9)], ids=str
)
def test_a_tensor_with_nothing_to_split_has_one_shard(client, shape, rows):
    array = np.ones(shape, np.float32)
    client.execute([array], outputs=[(0, split(named("x")))])
    for ref in (client.sharded(array), named("x")):
        assert [(shard.first_row, shard.rows) for shard in client.info(ref).shards] == [(0, rows)]
        assert_same(client.download(ref), array)


@several
def test_each_device_holds_only_its_rows(client, device_count):
    client.sharded(np.ones((device_count, MIB), np.uint8))
    assert [device.memory_used_bytes for device in client.status().devices] == [MIB] * device_count


@several
def test_every_description_gives_the_shards(client):
    ref = client.sharded(X)
    (result,) = client.execute([ref], outputs=[(0, named("x"))])
    (listed,) = client.call("ListTensors").tensors
    first, *_ = client.start_download(named("x"))
    for described in (result, listed, first.info, client.info(named("x"))):
        assert layout(described) == layout(client.info(ref))
    assert layout(client.execute([ref])[0]) == []


@several
def test_one_chunk_may_span_every_shard(client, lease):
    ref = leased(lease, 1)
    assert client.send(header(ref, type_of(X), shard=True), {"data": X.tobytes()}).complete
    assert_same(client.download(ref), X)


@several
def test_chunks_may_cross_shards_overlap_and_come_in_any_order(client, lease):
    ref, raw = leased(lease, 1), X.tobytes()
    messages = chunks(raw, chunk_bytes=4099) + chunks(raw, 1000, 250_000, 90_011)
    seeded("shuffle").shuffle(messages)
    reply = client.send(header(ref, type_of(X), shard=True), *messages)
    assert (reply.complete, reply.received_bytes) == (True, len(raw))
    assert_same(client.download(ref), X)


@several
def test_an_upload_resumes_from_gaps_that_cross_shards(client, lease):
    ref, raw = leased(lease, 1), X.tobytes()
    gaps = [(offset - 3, 10) for offset in boundaries(client, client.sharded(X), X)]
    edges = [0, *(edge for start, size in gaps for edge in (start, start + size)), len(raw)]
    first = header(ref, type_of(X), partial=True, shard=True)
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        assert not client.send(first, *chunks(raw, start, stop)).complete
    missing = client.call("GetUpload", tensor=ref["leased"]).missing
    assert [(gap.offset, gap.size_bytes) for gap in missing] == gaps
    rest = [  # With wrong bytes on either side, where the first write must win.
        {"offset": start - 2, "data": b"??" + raw[start : start + size] + b"??"}
        for start, size in gaps
    ]
    assert client.send(first, *rest).complete
    assert_same(client.download(ref), X)


@several
def test_stripes_over_several_connections(server, client, lease, device_count):
    ref, array = leased(lease, 1), random_array(seeded("stripes"), "int64", (1531, 1021))
    messages = chunks(array.tobytes())

    def send(stripe):
        with server.connect() as other:
            first = header(ref, type_of(array), partial=True, shard=True)
            return other.send(first, *messages[stripe::3]).complete

    assert any(in_parallel(send, range(3)))
    assert_even(client.info(ref), len(array), device_count)
    assert_same(client.download(ref), array)


@several
def test_download_ranges_around_the_boundaries(client):
    ref, raw = client.sharded(X), X.tobytes()
    ranges = [(5, len(raw) - 9), (len(raw), 0)]
    for edge in boundaries(client, ref, X):
        ranges += [(edge - 1, 2), (edge - 7, 7), (edge, 7), (edge, 0), (edge - 5001, 9001)]
    for offset, size_bytes in ranges:
        fields = {"offset": offset, "size_bytes": size_bytes, "chunk_bytes": 4 * KIB}
        messages = list(client.start_download(ref, **fields))
        assert b"".join(message.data for message in messages) == raw[offset:][:size_bytes]
        starts = itertools.accumulate((len(each.data) for each in messages[:-1]), initial=offset)
        assert [message.offset for message in messages] == list(starts)


@several
def test_a_job_waits_for_every_shard(client, lease):
    ref, raw, stream = leased(lease, 1), X.tobytes(), OpenUpload(client)
    nodes = [add_node(0, 0), reduce_node("sum", 0, axes=[0])]
    job = client.start("Execute", program=program([expecting(ref, X)], nodes, [1, 2]))
    wait_for(lambda: client.status().jobs, 1)
    stream.send(header(ref, type_of(X), shard=True), *chunks(raw, 1))
    wait_for(lambda: client.received_bytes(ref), len(raw) - 1)
    assert not job.done()
    stream.send(*chunks(raw, 0, 1))
    assert stream.finish().complete
    twice, sums = (from_data(result.data) for result in job.result().results)
    assert_same(twice, X + X)
    assert_same(sums, X.sum(axis=0, dtype=np.int64))


@on_several_devices(host_too=True)
@pytest.mark.parametrize("where", ["inline", "sharded", 1])
def test_a_destination_splits_an_input_or_a_result(client, lease, device_count, where):
    outputs = [(0, split(named("input"))), (1, split(leased(lease, 1)))]
    results = client.execute([placed(client, X, where)], [add_node(0, 0)], outputs)
    uploaded = client.info(client.sharded(X))
    assert_even(uploaded, len(X), device_count)
    assert [layout(result) for result in results] == [layout(uploaded)] * 2
    assert_same(client.download(named("input")), X)
    assert_same(client.download(leased(lease, 1)), X + X)


@several
def test_a_name_can_be_sharded_in_place(client, device_count):
    client.put("x", X)
    client.execute([named("x")], outputs=[(0, split(named("x")))])
    assert_even(client.info(named("x")), len(X), device_count)
    assert_same(client.download(named("x")), X)
    wait_for(lambda: client.memory()[0] < 1.5 * X.nbytes, True)


@several
@pytest.mark.parametrize("rows", [40, 40_000], ids=["small", "larger-than-a-message"])
def test_the_command_shards_a_file_or_a_name(telemat, client, device_count, rows):
    array = random_array(seeded(rows), "float32", (rows, 129))
    telemat.save(a=array)
    telemat.run("put", "--shard", "from-file", "a.npy")
    telemat.run("put", "whole", "a.npy")
    telemat.run("put", "--shard", "from-name", "@whole")
    (home,) = devices_of(client.info(named("whole")))
    everywhere = ",".join(map(str, range(device_count)))
    listed = [line.split("\t")[4] for line in telemat.lines("ls")]
    assert listed == [everywhere, everywhere, str(home)]
    assert_same(telemat.result("get", "from-file"), array)
    assert_same(telemat.result("add", "@from-file", "@from-name"), array + array)
