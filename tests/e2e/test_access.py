"""Every RPC and route, with no token, with a wrong one, and with another tenant's."""

import base64
import json
import re
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from local_client import LocalClient, Memory, assert_error, download, shared, upload
from open_pipeline import OpenPipeline, job
from programs import add_node, expecting, leased, named, operand, program, reduce_op
from protocol import files
from reference import assert_same
from refusals import assert_failed, refused
from rpc_client import chunks, header
from server_process import ServerProcess
from tenants import TokensFile
from tensors import type_of
from waiting import PATIENCE_SECONDS

X = np.arange(4, dtype=np.float32)
METHODS = {
    method.name: f"/{file.package}.{service.name}/{method.name}"
    for file in files()
    for service in file.service
    for method in service.method
}
REFLECTION = {
    f"Reflection-{version}": f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    for version in ("v1", "v1alpha")
}
LIST_SERVICES = b"\x3a\x00"
WRONG = "tm_" + "5" * 64


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server where `owner` holds one of everything. No test may change that, or log a token."""
    folder = tmp_path_factory.mktemp("site")
    file = TokensFile(folder)
    tokens = {"owner": file.add("owner"), "other": file.add("other")}
    tokens["admin"] = file.add("admin", "--admin")
    flags = {"pending_timeout": "1h", "transfer_timeout": "1h", "log_level": "debug"}
    server = ServerProcess(folder, devices="cpu", tokens=file.path, **flags)
    try:
        clients = {name: server.connect(token=token) for name, token in tokens.items()}
        owner = clients["owner"]
        opened = owner.call("OpenLease", ttl={"seconds": 3600})
        whole, partial, pending = (leased(opened.lease, number) for number in (1, 2, 3))
        generation = owner.put("w", X)
        owner.upload(whole, X)
        owner.send(header(partial, type_of(X), partial=True))
        waits = program([expecting(pending, X)], outputs=[(0, named("later"))])
        owner.call("SubmitJob", id="held", program=waits)
        yield SimpleNamespace(
            **clients, server=server, tokens=tokens, opened=opened, whole=whole, partial=partial
        )

        assert (owner.names(), owner.info(named("w")).generation) == (["w"], generation)
        for ref in (named("w"), whole):
            assert_same(owner.download(ref), X)
        assert owner.received_bytes(partial) == 0
        owner.upload(pending, X + 1)
        assert len(owner.call("WaitJob", id="held").results) == 1
        assert_same(owner.download(named("later")), X + 1)
        for client in clients.values():
            client.channel.close()
    finally:
        server.stop()
    assert " debug " in server.log()
    for token in (*tokens.values(), WRONG):
        assert token[3:] not in server.log()


def raw_call(client, path, authorization, message=b""):
    """Any kind of RPC, as a stream of one message."""
    metadata = [("authorization", value) for value in authorization]
    stub = client.channel.stream_stream(path)
    return list(stub(iter([message]), timeout=PATIENCE_SECONDS, metadata=metadata))


@pytest.mark.parametrize("path", (METHODS | REFLECTION).values(), ids=METHODS | REFLECTION)
def test_every_rpc_needs_a_good_token(site, path):
    good = site.tokens["owner"]
    with refused("NO_CREDENTIALS", "Bearer"):
        raw_call(site.other, path, [])
    for wrong in (
        [f"Bearer {WRONG}"],
        [f"Bearer {good[:-1]}"],
        ["Bearer"],
        [good],
        [f"Basic {good}"],
        [f"Bearer {good}", f"Bearer {site.tokens['other']}"],
    ):
        with refused("BAD_CREDENTIALS"):
            raw_call(site.other, path, wrong)


def test_the_server_has_no_service_beyond_those_tried(site):
    for path in REFLECTION.values():
        (reply,) = raw_call(site.other, path, [f"bearer {site.tokens['other']}"], LIST_SERVICES)
        listed = {name.decode() for name in re.findall(rb"(?:grpc|telemat)\.[\w.]+", reply)}
        tried = {each.split("/")[1] for each in (*METHODS.values(), REFLECTION["Reflection-v1"])}
        assert listed == tried | {"grpc.health.v1.Health"}


def test_a_refusal_comes_before_any_message_and_repeats_no_token(site):
    with site.server.connect(token=WRONG) as stranger:
        call = OpenPipeline(stranger).call
        assert call.code() == grpc.StatusCode.UNAUTHENTICATED
        assert WRONG[3:] not in f"{call.details()} {call.trailing_metadata()}"


@pytest.mark.parametrize("metadata", [[], [("authorization", f"Bearer {WRONG}")]])
def test_health_needs_no_token(site, metadata):
    for method in ("Check", "Watch"):
        stub = site.other.channel.unary_stream(f"/grpc.health.v1.Health/{method}")
        call = stub(b"", timeout=PATIENCE_SECONDS, metadata=metadata)
        assert next(call) == b"\x08\x01"
        call.cancel()


def unreachable(site):
    """References to the owner's tensors, and what anyone else is told of each."""
    return [(named("w"), "NAME_NOT_FOUND"), (site.whole, "LEASE_GONE")]


def cannot_read(read):
    def check(site, client):
        for ref, reason in unreachable(site):
            with refused(reason):
                read(client, ref)

    return check


def cannot_compute(run):
    """`run(client, operand, destination)` neither reads nor writes the owner's tensors."""

    def check(site, client):
        cannot_read(lambda client, ref: run(client, ref, named("stolen")))(site, client)
        with refused("LEASE_GONE"):
            run(client, X, leased(site.opened.lease, 3))
        run(client, X, named("w"))
        client.delete(named("w"))

    return check


def is_told(reason, method, fields):
    def check(site, client):
        with refused(reason):
            client.call(method, **fields(site))

    return check


def binary(method):
    return lambda client, a, to: client.call(method, a=operand(a), b=operand(X), destination=to)


def reduce(client, a, to):
    client.call("Reduce", a=operand(a), op=reduce_op("sum"), destination=to)


def submit(client, a, to):
    submitted = client.call("SubmitJob", program=program([a], outputs=[(0, to)]))
    assert len(client.call("WaitJob", id=submitted.job.id).results) == 1


def check_execute(site, client):
    cannot_compute(lambda client, a, to: client.execute([a], outputs=[(0, to)]))(site, client)
    client.call("Execute", **job([X], release=[site.whole["leased"]]))


def check_pipeline(site, client):
    pipeline = OpenPipeline(client)
    for ref, reason in unreachable(site):
        assert_failed(pipeline.run(job([ref, X], [add_node(0, 1)]))[0], reason)
    write = job([X], outputs=[(0, leased(site.opened.lease, 3))])
    assert_failed(pipeline.run(write, release=[site.whole])[0], "LEASE_GONE")
    pipeline.finish()


def check_open_lease(site, client):
    """Its ticket opens the local socket, for this tenant's tensors only."""
    memory = Memory(4096)
    with LocalClient(site.opened) as owners, LocalClient.of(client) as local:
        owners_region, region = owners.attach(Memory(4096)), local.attach(memory)
        place = shared(region, 0, X.nbytes)
        for ref, reason in unreachable(site):
            assert_error(local.call(**download(ref, place)), reason)
        assert_error(local.call(**upload(site.partial, type_of(X), place)), "LEASE_GONE")
        theft = upload(leased(local.lease, 1), type_of(X), shared(owners_region, 0, X.nbytes))
        assert_error(local.call(**theft), "REGION_NOT_FOUND")
        assert_error(local.call(detach={"region": owners_region}), "REGION_NOT_FOUND")
        owners.do(**download(named("w"), shared(owners_region, 0, X.nbytes)))
    assert not memory.bytes.any()


def check_upload(site, client):
    with refused("LEASE_GONE"):
        client.send(header(site.partial, type_of(X)), *chunks(X.tobytes()))


def check_list_tensors(site, client):
    assert client.names() == []
    if client is site.admin:
        assert [info.name for info in client.call("ListTensors", tenant="owner").tensors] == ["w"]
    else:
        with refused("NOT_ADMIN"):
            client.call("ListTensors", tenant="owner")


def check_list_jobs(site, client):
    assert "owner" not in {each.tenant for each in client.call("ListJobs").jobs}
    if client is site.admin:
        everyones = client.call("ListJobs", all_tenants=True).jobs
        assert ("owner", "held") in {(each.tenant, each.id) for each in everyones}
    else:
        with refused("NOT_ADMIN"):
            client.call("ListJobs", all_tenants=True)


def check_cancel_job(site, client):
    with refused("JOB_NOT_FOUND"):
        client.call("CancelJob", id="held")
    if client is site.admin:
        waits = [expecting(leased(site.opened.lease, 3), X)]
        site.owner.call("SubmitJob", id="spare", program=program(waits, (), [(0, named("no"))]))
        assert client.call("CancelJob", id="spare", tenant="owner").job.error.reason == "CANCELLED"
    else:
        with refused("NOT_ADMIN"):
            client.call("CancelJob", id="held", tenant="owner")


def check_status(site, client, status=None):
    status = status or client.status()
    assert client is site.admin or {job.tenant for job in status.recent_jobs} <= {"other"}
    names = [tenant.name for tenant in status.tenants]
    counts = (status.jobs, status.leases, status.named_tensors, status.uploads)
    if client is site.admin:
        assert (names, counts) == (["admin", "other", "owner"], (1, 1, 1, 1))
    else:
        assert (names, counts, status.leased_tensors) == (["other"], (0, 0, 0, 0), 0)


def check_watch_status(site, client):
    watch = client.call("WatchStatus")
    check_status(site, client, next(watch).status)
    watch.cancel()


ACROSS_TENANTS = {
    "Add": cannot_compute(binary("Add")),
    "MatMul": cannot_compute(binary("MatMul")),
    "Reduce": cannot_compute(reduce),
    "Execute": check_execute,
    "Pipeline": check_pipeline,
    "SubmitJob": cannot_compute(submit),
    "WaitJob": is_told("JOB_NOT_FOUND", "WaitJob", lambda _: {"id": "held"}),
    "CancelJob": check_cancel_job,
    "ListJobs": check_list_jobs,
    "OpenLease": check_open_lease,
    "RenewLease": is_told(
        "LEASE_GONE", "RenewLease", lambda site: {"lease": site.opened.lease, "release": [1]}
    ),
    "CloseLease": is_told("LEASE_GONE", "CloseLease", lambda site: {"lease": site.opened.lease}),
    "Upload": check_upload,
    "GetUpload": is_told(
        "LEASE_GONE", "GetUpload", lambda site: {"tensor": site.partial["leased"]}
    ),
    "Download": cannot_read(lambda client, ref: client.download(ref)),
    "GetTensor": cannot_read(lambda client, ref: client.info(ref)),
    "ListTensors": check_list_tensors,
    "DeleteTensor": cannot_read(lambda client, ref: client.delete(ref)),
    "GetStatus": check_status,
    "WatchStatus": check_watch_status,
}


@pytest.mark.parametrize("caller", ["other", "admin"])
@pytest.mark.parametrize("method", METHODS)
def test_no_rpc_reaches_another_tenant(site, method, caller):
    assert method in ACROSS_TENANTS, "a new RPC needs a check here"
    ACROSS_TENANTS[method](site, getattr(site, caller))


def test_the_local_socket_does_nothing_without_a_ticket(site):
    for request, reason in (
        ({"hello": {"ticket": site.opened.lease}}, "LEASE_GONE"),
        ({"hello": {"ticket": site.tokens["owner"]}}, "LEASE_GONE"),
        (download(named("w"), shared(1, 0, X.nbytes)), "BAD_REQUEST"),
    ):
        with LocalClient(site.opened, hello=False) as local:
            assert_error(local.call(**request), reason)
            assert local.receive() is None


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


@pytest.mark.parametrize("authorization", [None, f"Bearer {WRONG}", basic(WRONG), "Basic !", "x"])
def test_http_without_a_good_token_shows_only_health(site, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    for route in ("/healthz", "/readyz"):
        assert site.server.http_get(route, headers).body == b"ok\n"
    response = site.server.http_get("/v1/status", headers)
    assert response.status == 401
    assert 'Basic realm="telemat"' in response.getheader("WWW-Authenticate")
    assert WRONG.encode() not in response.body
    assert b"devices" not in response.body
    for route in ("/", "/metrics"):
        assert site.server.http_get(route, headers).status == 401
    for route in ("/metrics/", "/v1/status/", "//v1/status"):
        assert site.server.http_get(route, headers).status in (401, 404)


@pytest.mark.parametrize(
    "scheme", [lambda token: f"Bearer {token}", basic], ids=["bearer", "basic"]
)
def test_http_shows_each_caller_its_own_view(site, scheme):
    def view(caller):
        headers = {"Authorization": scheme(site.tokens[caller])}
        status = json.loads(site.server.http_get("/v1/status", headers).body)
        return [tenant["name"] for tenant in status["tenants"]], status["named_tensors"]

    assert view("owner") == (["owner"], 1)
    assert view("other") == (["other"], 0)
    assert view("admin") == (["admin", "other", "owner"], 1)


def test_anonymous_callers_are_a_tenant_of_their_own_and_never_admins(start_server, tmp_path):
    tokens = TokensFile(tmp_path)
    token = tokens.add("a")
    tokens.run("set", "--tenant", "default", "--weight", 0.5, "--admin")
    server = start_server(devices="cpu", tokens=tokens.path, allow_anonymous=True)
    with server.connect(token=token) as client, server.connect() as anonymous:
        client.put("w", X)
        assert anonymous.names() == []
        assert [(t.name, t.weight) for t in anonymous.status().tenants] == [("default", 0.5)]
    with server.connect(token=WRONG) as stranger, refused("BAD_CREDENTIALS"):
        stranger.names()
    assert server.http_get("/v1/status").status == 200
    assert server.http_get("/v1/status", {"Authorization": basic(WRONG)}).status == 401


def test_a_server_without_tokens_refuses_one(start_server):
    server = start_server(devices="cpu")
    with server.connect(token=WRONG) as client, refused("BAD_CREDENTIALS", "without --tokens"):
        client.put("w", X)
