"""Pipeline: the order of jobs, their answers and their errors."""

import numpy as np
import pytest
from open_pipeline import OpenPipeline, array_of, job, response_of
from programs import add_node, expecting, leased, matmul_node, named, reduce_node
from reference import assert_same
from refusals import assert_failed, refused
from samples import random_array, seeded
from tensors import KIB, MIB
from waiting import wait_for

X = np.arange(4, dtype=np.float32)
UNKNOWN_FIELD = b"\xf8\x07\x01"  # Field 127, a varint.


def adding(a, b, destination=None, **fields):
    return job([a, b], [add_node(0, 1)], [(2, destination)], **fields)


def keeping(value, destination, **fields):
    return job([value], outputs=[(0, destination)], **fields)


@pytest.mark.parametrize(("messages", "jobs"), [(1, 1500), (200, 1), (20, 7)])
def test_every_job_gets_its_own_answer(pipeline, messages, jobs):
    numbers = np.arange(messages * jobs, dtype=np.float32).reshape(messages, jobs)
    tags = [tag for row in numbers for tag in pipeline.send(*(adding(X, i) for i in row))]
    for number, reply in zip(numbers.flat, pipeline.replies(tags), strict=True):
        assert_same(array_of(reply), X + number)
    pipeline.finish()


def test_a_lone_job_is_answered_as_execute_would(client, pipeline):
    request = pipeline.request(job([X], [reduce_node("argmax", 0)], [1, 0]))
    request.jobs[0].tag = 2**64 - 1
    pipeline.send_request(request)
    message = next(pipeline.call)
    (reply,) = message.replies
    direct = client.job([X], [reduce_node("argmax", 0)], [1, 0])
    assert (message.instance, reply.tag) == (direct.instance, 2**64 - 1)
    assert list(reply.execute.results) == list(direct.results)
    assert (reply.execute.instance, reply.execute.report.merged_jobs) == ("", 1)


def test_messages_with_no_jobs_get_no_answer(pipeline):
    pipeline.send()
    pipeline.finish()
    assert not pipeline.answered


@pytest.mark.parametrize("together", [True, False], ids=["one-message", "many-messages"])
def test_a_chain_needs_no_round_trips(client, lease, pipeline, together):
    """Each job releases what the one before it read, so they must be accepted in order."""
    refs = [leased(lease, number) for number in range(101)]
    jobs = [keeping(X, refs[0])]
    for i in range(100):
        done_with = [refs[i - 1]["leased"]] if i else []
        jobs.append(adding(expecting(refs[i], X), X, refs[i + 1], release=done_with))
    jobs.append(job([expecting(refs[100], X)]))
    tags = pipeline.send(*jobs) if together else [pipeline.send(each)[0] for each in jobs]
    assert_same(array_of(pipeline.replies(tags)[-1]), 101 * X)
    assert client.status().leased_tensors == 2


def test_a_job_releases_first_and_a_message_last(client, lease, pipeline):
    ref, gate, unknown = leased(lease, 1), leased(lease, 2), leased(lease, 99)
    reading = adding(expecting(ref, X), expecting(gate, X))
    tags = pipeline.send(
        keeping(X, ref),
        reading,
        keeping(X + 10, ref, release=[ref["leased"], unknown["leased"]]),
        reading,
        release=[ref, unknown],
    )
    tags += pipeline.send(keeping(X + 20, ref), reading)
    pipeline.run(keeping(X * 100, gate))
    for i, reply in enumerate(pipeline.replies(tags)[1::2]):
        assert_same(array_of(reply), X * 101 + 10 * i)
    pipeline.send(release=[ref, gate])
    wait_for(lambda: client.status().leased_tensors, 0)


def test_an_id_cannot_be_written_twice(client, lease, pipeline):
    ref = leased(lease, 1)
    first, second = pipeline.run(keeping(X, ref), keeping(X + 1, ref))
    response_of(first)
    assert_failed(second, "ID_IN_USE")
    assert_same(client.download(ref), X)


def test_a_job_reads_a_name_as_it_was_on_acceptance(client, lease, pipeline):
    gate = leased(lease, 1)
    first = response_of(pipeline.run(keeping(X, named("x")))[0]).results[0].generation
    reader = pipeline.send(adding(named("x"), expecting(gate, X)))
    (writer,) = pipeline.run(keeping(X + 10, named("x", if_generation=first)))
    assert response_of(writer).results[0].generation > first
    stale, fresh, _ = pipeline.run(
        keeping(X, named("x", if_generation=first)), job([named("x")]), keeping(X, gate)
    )
    assert_failed(stale, "GENERATION_MISMATCH")
    assert_same(array_of(fresh), X + 10)
    assert_same(array_of(pipeline.replies(reader)[0]), X + X)


def test_a_waiting_job_holds_up_no_other(client, lease, pipeline):
    gate = leased(lease, 1)
    slow, quick = pipeline.send(adding(expecting(gate, X), X), adding(X, 1))
    assert_same(array_of(pipeline.replies([quick])[0]), X + 1)
    assert_same(array_of(pipeline.run(adding(X, 2))[0]), X + 2)
    assert slow not in pipeline.answered
    client.upload(gate, X * 7)
    assert_same(array_of(pipeline.replies([slow])[0]), X * 8)


@pytest.mark.parametrize(
    ("inputs", "node", "reason"),
    [
        ([X, X[:3]], add_node(0, 1), "SHAPE_MISMATCH"),
        ([X, named("absent")], add_node(0, 1), "NAME_NOT_FOUND"),
        ([X, X], {"operands": [0, 1], "elementwise": 999}, "UNKNOWN_ENUM"),
        ([X, {"data": {"dtype": 9, "shape": [4], "raw": b"x"}}], add_node(0, 1), "SIZE_MISMATCH"),
        ([X, np.array([0, 1, 2, 4])], {"operands": [0, 1], "take": {}}, "INDEX_OUT_OF_RANGE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_job_fails_alone_and_its_ids_hold_the_error(
    client, lease, pipeline, inputs, node, reason
):
    ref = leased(lease, 1)
    before, bad, dependent, after = pipeline.run(
        adding(X, 1), job(inputs, [node], [(2, ref)]), adding(expecting(ref, X), X), adding(X, 2)
    )
    assert_same(array_of(before), X + 1)
    assert_same(array_of(after), X + 2)
    assert_failed(bad, reason)
    assert_failed(dependent, reason)
    with refused(reason):
        client.download(ref)
    pipeline.finish()


@pytest.mark.parametrize(
    "part",
    [lambda x: x, lambda x: x.execute, lambda x: x.execute.program.nodes[0]],
    ids=["job", "execute", "node"],
)
def test_an_unknown_field_in_a_job_fails_that_job(client, lease, pipeline, part):
    request = pipeline.request(adding(X, 1), adding(X, 1, leased(lease, 1)), adding(X, 1))
    part(request.jobs[1]).MergeFromString(UNKNOWN_FIELD)
    before, bad, after = pipeline.replies(pipeline.send_request(request))
    assert_failed(bad, "UNKNOWN_FIELD")
    assert_same(array_of(before), X + 1)
    assert_same(array_of(after), X + 1)
    with refused("UNKNOWN_FIELD"):
        client.download(leased(lease, 1))
    pipeline.finish()


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.release[0]], ids=["request", "release"])
def test_an_unknown_field_in_a_request_ends_the_call(client, lease, pipeline, part):
    (earlier,) = pipeline.send(adding(X, 1))
    request = pipeline.request(keeping(X, named("x")), release=[leased(lease, 1)])
    part(request).MergeFromString(UNKNOWN_FIELD)
    pipeline.send_request(request)
    with refused("UNKNOWN_FIELD"):
        pipeline.read_to_end()
    assert list(pipeline.answered) == [earlier]
    assert_same(array_of(pipeline.answered[earlier]), X + 1)
    assert client.names() == []


def test_bytes_that_are_no_message_end_the_call(client):
    call = client.channel.stream_stream("/telemat.v1.ComputeService/Pipeline")
    with refused("BAD_REQUEST"):
        list(call(iter([b"\x0a\x7f\x01"]), timeout=60))


def test_explain_runs_nothing(client, pipeline):
    m = np.ones((3, 4), np.float32)
    product = [[m, X], [matmul_node(0, 1)]]
    explained, ran = pipeline.run(job(*product, [(2, named("x"))], explain=True), job(*product))
    response = response_of(explained)
    assert response.explanation.kernels
    assert not response.HasField("report")
    assert (response.results[0].data.shape, response.results[0].data.raw) == ([3], b"")
    assert_same(array_of(ran), m @ X)
    assert client.names() == []


def test_after_the_last_request_every_job_is_still_answered(client, lease, pipeline):
    gate = leased(lease, 1)
    tags = pipeline.send(*(adding(expecting(gate, X), i) for i in range(20)))
    pipeline.finish_writing()
    wait_for(lambda: client.status().jobs, 20)
    client.upload(gate, X)
    pipeline.finish()
    for i, reply in enumerate(pipeline.replies(tags)):
        assert_same(array_of(reply), X + i)


def test_no_message_exceeds_a_stock_clients_limit(client, lease, pipeline):
    most = client.status().limits["max_reply_bytes"]
    sizes = [
        most - KIB,
        1,
        most - KIB,
        2 * MIB,
        2 * MIB,
        *[MIB + MIB // 3] * 4,
        100 * KIB,
        most + 1,
    ]
    arrays = {size: random_array(seeded(size), "uint8", (size,)) for size in sizes}
    refs = {size: client.upload(leased(lease, size), array) for size, array in arrays.items()}
    tags = pipeline.send(*(job([refs[size]]) for size in sizes))
    *replies, too_large = pipeline.replies(tags)
    for size, reply in zip(sizes, replies, strict=False):
        assert_same(array_of(reply), arrays[size])
    assert_failed(too_large, "RESULT_TOO_LARGE")


def test_replies_as_numbers_count_at_their_encoded_size(client, pipeline):
    """Each element is two bytes on the device, and eight in the reply."""
    ref = client.resident(np.ones(150 * KIB, np.float16))
    replies = pipeline.run(*[job([ref], outputs=[(0, {"reply": "ENCODING_NUMBERS"})])] * 12)
    assert [len(response_of(x).results[0].data.floats) for x in replies] == [150 * KIB] * 12


def test_an_id_that_never_arrives(client_with):
    client = client_with(pending_timeout="300ms")
    lease, pipeline = client.open_lease(), OpenPipeline(client)
    first, second, other = pipeline.run(
        adding(expecting(leased(lease, 1), X), X, leased(lease, 2)),
        adding(expecting(leased(lease, 2), X), X),
        adding(X, 1),
    )
    assert_failed(first, "ID_NOT_FOUND")
    assert_failed(second, "ID_NOT_FOUND")
    assert_same(array_of(other), X + 1)
    pipeline.finish()
    assert client.status().jobs == 0
