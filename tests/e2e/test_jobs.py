"""JobService, and tenants' shares of the queue."""

from contextlib import ExitStack

import numpy as np
import pytest
from open_pipeline import OpenPipeline, array_of, job
from programs import add_node, expecting, leased, matmul_node, named, program
from reference import assert_same
from refusals import assert_failed, assert_refusal, refused
from rpc_client import OpenUpload, chunks, header
from tenants import TokensFile
from tensors import KIB, type_of
from waiting import PATIENCE_SECONDS, wait_for

X = np.arange(4, dtype=np.float32)
QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED = range(1, 6)


def adding(a, destination):
    return program([a, X], [add_node(0, 1)], [(2, destination)])


def gate_of(client):
    """An id that nothing has written yet."""
    return expecting(leased(client.open_lease(), 1), X)


def submit(client, what, **fields):
    return client.call("SubmitJob", program=what, **fields).job


def outcome(client, job_id, **fields):
    return client.call("WaitJob", id=job_id, **fields)


def listed(client, **fields):
    return list(client.call("ListJobs", **fields).jobs)


@pytest.fixture
def client(client_with):
    """Records outlast a test, so each has a server of its own."""
    return client_with()


@pytest.fixture(scope="module")
def roster(tmp_path_factory):
    tokens = TokensFile(tmp_path_factory.mktemp("tokens"))
    return tokens.path, [tokens.add("a"), tokens.add("b"), tokens.add("root", "--admin")]


@pytest.fixture
def tenants(backend, start_server, roster):
    """Starts a server with the given flags, and gives clients for a, b and an admin."""
    path, secrets = roster
    with ExitStack() as stack:

        def start(**flags):
            server = start_server(**backend.flags, tokens=path, **flags)
            return [stack.enter_context(server.connect(token=each)) for each in secrets]

        yield start


def test_a_job_outlives_its_calls(client):
    gate = gate_of(client)
    info = submit(client, adding(gate, named("y")) | {"priority": -3})
    assert (info.state, info.tenant, info.priority) == (QUEUED, "default", -3)
    assert info.summary.startswith("add -> float32")
    assert info.summary.endswith('as "y"')
    for timeout in ({}, {"nanos": 10_000_000}):
        assert outcome(client, info.id, timeout=timeout).job.state == QUEUED
    client.start("WaitJob", id=info.id).cancel()
    waiter = client.start("WaitJob", id=info.id)
    client.upload(gate, X)
    for reply in (waiter.result(), outcome(client, info.id)):
        assert (reply.job.state, reply.job.create_time) == (SUCCEEDED, info.create_time)
        assert reply.job.elapsed_seconds >= 0.01
        (result,) = reply.results
        assert (list(result.data.shape), result.data.raw) == ([4], b"")
        assert result.generation == client.info(named("y")).generation
        assert reply.report.methods
    assert client.call("CancelJob", id=info.id).job.state == SUCCEEDED
    assert_same(client.download(named("y")), X + X)


def test_a_repeated_request_runs_once(client):
    client.put("w", X)
    step = adding(named("w"), named("w"))
    for _ in range(3):
        assert submit(client, step, id="step_1-A").id == "step_1-A"
        assert outcome(client, "step_1-A").job.state == SUCCEEDED
    with refused("JOB_ID_IN_USE", "step_1-A"):
        submit(client, adding(X, named("w")), id="step_1-A")
    assert_same(client.download(named("w")), X + X)
    assert len(listed(client)) == 1


def test_refusals_leave_no_record(client):
    good = adding(X, named("y"))
    for reason, what, fields in [
        ("BAD_REQUEST", adding(X, None), {}),
        ("BAD_REQUEST", good | {"priority": 101}, {}),
        ("BAD_REQUEST", good, {"id": "a.1"}),
        ("BAD_REQUEST", good, {"id": "a" * 65}),
        ("BAD_REQUEST", good, {"timeout": {"seconds": -1}}),
        ("SHAPE_MISMATCH", adding(X[:3], named("y")), {"id": "a"}),
        ("NAME_NOT_FOUND", adding(named("absent"), named("y")), {"id": "a"}),
    ]:
        with refused(reason):
            submit(client, what, **fields)
    for method in ("WaitJob", "CancelJob"):
        for job_id in ("", "a", "0.0"):
            with refused("JOB_NOT_FOUND"):
                client.call(method, id=job_id)
    with refused("BAD_REQUEST", "page token"):
        listed(client, page_token="next")
    assert (listed(client), client.names()) == ([], [])


def test_the_ways_to_end_badly(client):
    gate, lease, brief = gate_of(client), client.open_lease(), client.open_lease()
    submit(client, adding(gate, leased(lease, 1)), id="cancelled")
    submit(client, adding(expecting(leased(lease, 1), X), named("y")), id="reader")
    submit(client, adding(gate, named("y")), id="late", timeout={"nanos": 10_000_000})
    submit(client, adding(gate, leased(brief, 1)), id="unwanted")
    assert client.call("CancelJob", id="cancelled").job.state == CANCELLED
    client.call("CloseLease", lease=brief)
    for job_id, state, reason in [
        ("cancelled", CANCELLED, "CANCELLED"),
        ("reader", FAILED, "CANCELLED"),
        ("late", FAILED, "DEADLINE_EXCEEDED"),
        ("unwanted", FAILED, "LEASE_GONE"),
    ]:
        reply = outcome(client, job_id)
        assert (reply.job.state, reply.job.error.reason, reply.results) == (state, reason, [])
        assert reply.job.error.instance == reply.instance
    client.upload(gate, X)
    assert (client.status().jobs, client.names()) == (0, [])


def test_jobs_of_other_calls_are_listed_awaited_and_cancelled(client):
    gate, pipeline = gate_of(client), OpenPipeline(client)
    unary = client.start("Execute", program=adding(gate, None))
    wait_for(lambda: len(listed(client)), 1)
    tags = pipeline.send(*[{"program": adding(gate, None)}] * 2)
    pipeline.wait_until_accepted()
    first, second, third = (each.id for each in listed(client))
    for job_id in (first, second):
        assert client.call("CancelJob", id=job_id).job.state == CANCELLED
    assert_refusal(unary.exception(), "CANCELLED", first)
    assert_failed(pipeline.replies(tags[:1])[0], "CANCELLED", second)
    assert outcome(client, third, timeout={}).job.state == QUEUED
    client.upload(gate, X)
    assert_same(array_of(pipeline.replies(tags)[1]), X + X)
    assert listed(client) == []
    with refused("JOB_NOT_FOUND"):
        outcome(client, third)


def test_pages_are_oldest_first_and_records_are_bounded(client_with):
    client = client_with(max_job_records=7)
    gate = gate_of(client)
    ids = [submit(client, adding(gate if i % 2 else X, named(f"y{i}"))).id for i in range(7)]
    with refused("BUSY", "--max-job-records"):
        submit(client, adding(X, named("y")))
    pages, token = [], ""
    while not pages or token:
        page = client.call("ListJobs", page_size=3, page_token=token)
        pages.append([each.id for each in page.jobs])
        token = page.next_page_token
    assert pages == [ids[:3], ids[3:6], ids[6:]]
    assert not client.call("ListJobs", page_size=7).next_page_token


def test_an_id_means_nothing_to_another_instance(client, client_with):
    other = client_with()
    submit(other, adding(X, named("y")))
    with refused("JOB_NOT_FOUND"):
        outcome(other, submit(client, adding(X, named("y"))).id)


def test_sigterm_waits_for_a_submitted_job(backend, start_server, tmp_path):
    server = start_server(**backend.flags, data_dir=tmp_path / "data", kernel_cache="off")
    shift = np.roll(np.eye(512, dtype=np.float32), 1, axis=1)
    nodes = [matmul_node(i, 0) for i in range(60)]
    with server.connect() as client:
        info = submit(client, program([shift], nodes, [(60, named("y", durable=True))]))
        assert info.state in (QUEUED, RUNNING)
    server.restart()
    with server.connect() as client:
        assert_same(client.download(named("y")), np.roll(shift, 60, axis=1))


def test_a_waiter_hears_the_outcome_during_a_drain(backend, start_server):
    server = start_server(**backend.flags, drain_timeout="600s")
    with server.connect() as client:
        source, upload = leased(client.open_lease(), 1), OpenUpload(client)
        upload.send(header(source, type_of(X)))
        wait_for(lambda: client.received_bytes(source), 0)
        waiter = client.start("WaitJob", id=submit(client, adding(source, named("y"))).id)
        server.process.terminate()
        wait_for(lambda: client.status().ready, False)
        upload.send(*chunks(X.tobytes()))
        upload.finish()
        assert waiter.result().job.state == SUCCEEDED
        assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()


def test_tenants_see_only_their_own_jobs_and_an_admin_all(tenants):
    a, b, admin = tenants()
    gate = gate_of(a)
    ids = [submit(a, adding(gate, named("y")), id=each).id for each in ("same", "")]
    for job_id in ids:
        for method in ("WaitJob", "CancelJob"):
            with refused("JOB_NOT_FOUND"):
                b.call(method, id=job_id)
    with refused("NOT_ADMIN"):
        b.call("CancelJob", id="same", tenant="a")
    with refused("NOT_ADMIN"):
        listed(b, all_tenants=True)
    assert listed(b) == listed(admin) == []
    submit(b, adding(X, named("y")), id="same")
    everything = listed(admin, all_tenants=True)
    assert [(x.tenant, x.id) for x in everything] == [("a", ids[0]), ("a", ids[1]), ("b", "same")]
    assert admin.call("CancelJob", id="same", tenant="a").job.state == CANCELLED
    assert "admin" in outcome(a, "same").job.error.message
    assert outcome(b, "same").job.state == SUCCEEDED


@pytest.mark.parametrize(
    ("flags", "half"),
    [({"max_queued_jobs": 8}, 4), ({"max_queued_bytes": "640KiB"}, 3)],
    ids=["jobs", "bytes"],
)
def test_one_tenants_flood_leaves_room_for_another(tenants, flags, half):
    a, b, _ = tenants(**flags)
    gate, load = gate_of(a), np.ones((25 * KIB // 4, 4), np.float32)
    flood = job([gate, load], [matmul_node(1, 0)], [(2, named("y"))])
    pipelines = [OpenPipeline(a) for _ in range(6)]
    for pipeline in pipelines:
        pipeline.send(*[flood] * 3)
    wait_for(lambda: a.status().jobs, half)
    with refused("BUSY", "half"):
        a.call("Execute", **flood)
    assert_same(b.add(load, X), load + X)
    assert_same(array_of(OpenPipeline(b).run(job([load]))[0]), load)
    a.upload(gate, X)
    for pipeline in pipelines:
        pipeline.finish()
        assert not any(reply.HasField("error") for reply in pipeline.answered.values())


def test_one_tenants_records_leave_room_for_another(tenants):
    a, b, _ = tenants(max_job_records=4)
    for _ in range(2):
        submit(a, adding(X, named("y")))
    with refused("BUSY", "--max-job-records"):
        submit(a, adding(X, named("y")))
    assert outcome(b, submit(b, adding(X, named("y"))).id).job.state == SUCCEEDED
