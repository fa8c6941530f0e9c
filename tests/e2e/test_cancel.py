"""Jobs that are cancelled, run out of time or lose their client are really dropped."""

import grpc
import numpy as np
import pytest
from open_pipeline import OpenPipeline, array_of, job
from programs import add_node, expecting, leased, matmul_node, named, operand, program
from protocol import message_class, path_of
from reference import assert_same
from refusals import assert_failed, refused
from tensors import MIB, type_of
from waiting import wait_for

X = np.arange(4, dtype=np.float32)


def waiting_for(gate, destination=None):
    return job([expecting(gate, X), X], [add_node(0, 1)], [(2, destination)])


def jobs_of(client):
    return client.status().jobs


@pytest.mark.parametrize("how", ["cancel", "deadline", "disconnect"])
@pytest.mark.parametrize("method", ["Add", "Execute"])
def test_a_unary_call_that_ends_drops_its_job(server, client, lease, method, how):
    gate, large = leased(lease, 1), np.ones((MIB // 16, 4), np.float32)
    before, held = client.memory(), client.upload(leased(lease, 2), large)
    inputs = [expecting(gate, X), held]
    fields = {"program": program(inputs, [add_node(0, 1)], [(2, named("y"))])}
    if method == "Add":
        fields = {"a": operand(inputs[0]), "b": operand(held), "destination": named("y")}
    request = message_class(f"{method}Request")(**fields).SerializeToString()
    with server.connect() as caller:
        caller.status()
        stub = caller.channel.unary_unary(path_of(method))
        if how == "deadline":
            with pytest.raises(grpc.RpcError) as caught:
                stub(request, timeout=0.2)
            assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        else:
            call = stub.future(request)
            wait_for(lambda: jobs_of(client), 1)
        client.delete(held)
        if how == "cancel":
            call.cancel()
        if how == "disconnect":
            caller.channel.close()
        wait_for(lambda: (jobs_of(client), client.memory()), (0, before))
    client.upload(gate, X)
    assert (jobs_of(client), client.names()) == (0, [])


def test_a_long_job_stops_early(client):
    # Its estimate is within --max-job-time, and it would take far longer than the test waits.
    on_gpu = client.status().devices[0].backend == "cuda"
    side, steps = 8192 if on_gpu else 1024, 4000
    eye = {"eye": {"type": type_of(np.broadcast_to(np.float64(0), (side, side)))}}
    nodes = [eye] + [matmul_node(i, 0) for i in range(steps)]
    before = client.holdings()
    call = client.start("Execute", program=program([], nodes, [(steps, named("y"))], device=0))
    wait_for(lambda: client.status().devices[0].queued_steps > 0, True)
    assert client.holdings()["memory"] != before["memory"]
    call.cancel()
    wait_for(client.holdings, before)


def test_a_pipeline_cancels_by_tag_and_goes_on(client, lease, pipeline):
    gate, kept = leased(lease, 1), leased(lease, 2)
    (done,) = pipeline.send(job([X]))
    pipeline.replies([done])
    writer, namer, other = pipeline.send(
        waiting_for(gate, kept), waiting_for(gate, named("y")), waiting_for(gate)
    )
    (reader,) = pipeline.send(waiting_for(kept))
    pipeline.cancel(writer, namer, namer, done, 999)
    for reply in pipeline.replies([writer, namer, reader]):
        assert_failed(reply, "CANCELLED")
    with refused("CANCELLED"):
        client.download(kept)
    client.upload(gate, X)
    assert_same(array_of(pipeline.replies([other])[0]), X + X)
    pipeline.finish()
    assert client.names() == []


def test_a_cancel_does_not_touch_the_jobs_of_its_own_message(client, lease, pipeline):
    request = pipeline.request(waiting_for(leased(lease, 1)))
    request.cancel.append(request.jobs[0].tag)
    tags = pipeline.send_request(request)
    pipeline.run(job([X], outputs=[(0, leased(lease, 1))]))
    assert_same(array_of(pipeline.replies(tags)[0]), X + X)


def test_a_cancel_is_read_while_the_window_is_full(client, lease, pipeline):
    tags = pipeline.send(*[waiting_for(leased(lease, 1))] * 1024)
    wait_for(lambda: jobs_of(client), 1024)
    pipeline.cancel(*tags)
    for reply in pipeline.replies(tags):
        assert_failed(reply, "CANCELLED")


def test_timeouts_on_a_pipeline(client, lease, pipeline):
    gate = leased(lease, 1)
    ready = job([X], outputs=[(0, named("y"))])
    request = pipeline.request(ready, waiting_for(gate, named("y")), ready, waiting_for(gate))
    zero, short, negative, huge = (each.timeout for each in request.jobs)
    zero.SetInParent()
    short.nanos, negative.seconds, huge.seconds = 20_000_000, -1, 2**62
    *tags, patient = pipeline.send_request(request)
    reasons = ["DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED", "BAD_REQUEST"]
    for reply, reason in zip(pipeline.replies(tags), reasons, strict=True):
        assert_failed(reply, reason)
    client.upload(gate, X)
    assert_same(array_of(pipeline.replies([patient])[0]), X + X)
    assert client.names() == []


def test_a_half_close_is_not_a_cancel(client, lease, pipeline):
    gate = leased(lease, 1)
    pipeline.send(waiting_for(gate, named("y")))
    pipeline.finish_writing()
    wait_for(lambda: jobs_of(client), 1)
    client.upload(gate, X)
    pipeline.finish()
    assert_same(client.download(named("y")), X + X)


def test_a_cancelled_pipeline_keeps_only_what_writes_to_an_open_lease(client, lease, pipeline):
    gate, kept, brief = leased(lease, 1), leased(lease, 2), client.open_lease()
    pipeline.send(*(waiting_for(gate, to) for to in (None, named("y"), kept, leased(brief, 1))))
    pipeline.wait_until_accepted()
    pipeline.call.cancel()
    wait_for(lambda: jobs_of(client), 2)
    client.call("CloseLease", lease=brief)
    wait_for(lambda: jobs_of(client), 1)
    client.upload(gate, X)
    assert_same(client.download(kept), X + X)
    assert client.names() == []


def test_a_pipeline_that_is_held_back_can_be_cancelled(client, lease):
    held = OpenPipeline(client)
    held.send(*[waiting_for(leased(lease, 1))] * 1100)
    wait_for(lambda: jobs_of(client), 1024)
    held.call.cancel()
    wait_for(lambda: jobs_of(client), 0)
