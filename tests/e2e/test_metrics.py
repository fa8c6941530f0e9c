"""/metrics, and the counters and recent jobs in the status."""

import json
import re

import numpy as np
import pytest
from local_client import LocalClient, Memory, download, shared, upload
from locations import ROOT
from open_pipeline import OpenPipeline, job
from programs import add_node, expecting, leased, matmul_node, named, program, transpose_node
from refusals import refused
from tenants import TokensFile
from tensors import MIB, type_of
from waiting import wait_for

X = np.arange(256, dtype=np.float32).reshape(16, 16)
STAGES = ("queue", "transfer", "compute")
LABEL = r'(\w+)="((?:[^"\\]|\\.)*)"'
SAMPLE = re.compile(rf"(?P<name>telemat_\w+)(?P<labels>{{(?:{LABEL},?)*}})? (?P<value>\S+)")


class Scrape:
    """One reading of /metrics, every line of which must be a comment or a sample."""

    def __init__(self, server, token=None):
        response = server.http_get("/metrics", token and {"Authorization": f"Bearer {token}"})
        assert response.status == 200
        assert response.getheader("Content-Type").startswith("text/plain")
        self.text = response.body.decode()
        self.types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", self.text, re.MULTILINE))
        self.samples = []
        for line in self.text.splitlines():
            if not line.startswith("#"):
                assert (sample := SAMPLE.fullmatch(line)), line
                labels = dict(re.findall(LABEL, sample["labels"] or ""))
                self.samples.append((sample["name"], labels, float(sample["value"])))

    def by(self, metric, *keys, **where):
        """The metric's values by the labels `keys`, which must tell them apart."""
        found = [
            (tuple(labels[key] for key in keys) if len(keys) != 1 else labels[keys[0]], value)
            for name, labels, value in self.samples
            if name == f"telemat_{metric}" and where.items() <= labels.items()
        ]
        assert len(dict(found)) == len(found), found
        return dict(found)

    def one(self, metric, **where):
        return self.by(metric, **where)[()]

    def tenants(self):
        return {labels["tenant"] for _, labels, _ in self.samples if "tenant" in labels}


@pytest.fixture
def server(backend, start_server):
    """Counters outlast a test, so each has a server of its own."""
    return start_server(**backend.flags)


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client


def end_three_jobs_badly(client):
    """An add that is refused, a take that fails, and an add that is cancelled."""
    with refused("SHAPE_MISMATCH"):
        client.add(X, X[:3])
    with refused("INDEX_OUT_OF_RANGE"):
        client.execute([X, np.array([99])], [{"operands": [0, 1], "take": {"axis": 0}}])
    gate = expecting(leased(client.open_lease(), 1), X)
    waiting = program([gate, X], [add_node(0, 1)], [(2, named("never"))])
    client.call("SubmitJob", program=waiting, id="unwanted")
    client.call("CancelJob", id="unwanted")


def test_jobs_by_operation_and_outcome(server, client):
    assert Scrape(server).by("jobs_total") == {}
    client.add(X, X)
    OpenPipeline(client).run(*[job([X, X], [add_node(0, 1)])] * 20)
    client.matmul(X, X)
    client.execute([X], [transpose_node(0), matmul_node(0, 1)])
    client.execute([X], [add_node(0, 0), matmul_node(0, 1)])
    client.put("x", X)
    client.reduce("sum", X)
    client.call("Execute", **job([X], [add_node(0, 0)], explain=True))
    end_three_jobs_badly(client)
    scrape = Scrape(server)
    assert scrape.by("jobs_total", "operation", "outcome", tenant="default") == {
        ("add", "succeeded"): 21,
        ("matmul", "succeeded"): 2,
        ("program", "succeeded"): 1,
        ("none", "succeeded"): 1,
        ("sum", "succeeded"): 1,
        ("explain", "succeeded"): 1,
        ("add", "refused"): 1,
        ("take", "failed"): 1,
        ("add", "cancelled"): 1,
    }
    reasons = ("SHAPE_MISMATCH", "INDEX_OUT_OF_RANGE", "CANCELLED")
    assert scrape.by("job_errors_total", "reason") == dict.fromkeys(reasons, 1)


def test_stages_are_those_of_the_replies(server, client):
    reports = [client.matmul_reply(X, X).report for _ in range(5)]
    end_three_jobs_badly(client)
    scrape = Scrape(server)
    assert scrape.by("job_stage_seconds_count", "stage") == dict.fromkeys(STAGES, 5)
    sums = scrape.by("job_stage_seconds_sum", "stage")
    assert scrape.by("job_seconds_sum", "tenant")["default"] > sums["queue"]
    assert sums["compute"] > 0
    for stage in STAGES:
        times = [getattr(report, f"{stage}_seconds") for report in reports]
        assert sums[stage] == pytest.approx(sum(times))
        buckets = scrape.by("job_stage_seconds_bucket", "le", stage=stage)
        assert "+Inf" in buckets
        assert buckets == {edge: sum(time <= float(edge) for time in times) for edge in buckets}


def test_bytes_by_every_route(server, client):
    def assert_moved(received, sent):
        def counted():
            return Scrape(server).by("transferred_bytes_total", "direction")

        wait_for(counted, {"upload": received, "download": sent})
        (tenant,) = client.status().tenants
        assert (tenant.uploaded_bytes, tenant.downloaded_bytes) == (received, sent)

    client.add(X, X)
    assert_moved(2 * X.nbytes, X.nbytes)
    large = client.resident(np.ones(3 * MIB, np.uint8))
    assert_moved(2 * X.nbytes + 3 * MIB, X.nbytes)
    client.download(large)
    assert_moved(2 * X.nbytes + 3 * MIB, X.nbytes + 3 * MIB)
    with LocalClient.of(client) as local:
        memory, ref = Memory(X.nbytes), leased(local.lease, 1)
        place = shared(local.attach(memory), 0, X.nbytes)
        local.do(**upload(ref, type_of(X), place))
        local.do(**download(ref, place))
    assert_moved(3 * X.nbytes + 3 * MIB, 2 * X.nbytes + 3 * MIB)


def test_gauges_mirror_the_status(start_server):
    server = start_server(devices="cpu:2")
    with server.connect() as client:
        held = client.resident(X, device=0)
        client.execute([held], [matmul_node(0, 0)], [(1, named("x"))], device=1)
        wait_for(lambda: client.memory()[1], 0)
        scrape, status = Scrape(server), client.status()
    assert scrape.by("build_info", "version") == {status.version: 1}
    assert [scrape.one(name) for name in ("ready", "healthy", "restarts_total")] == [1, 1, 0]
    assert 0 < scrape.one("uptime_seconds") <= status.uptime_seconds
    assert scrape.by("limit", "name") == dict(status.limits)
    assert scrape.by("device_info", "device", "backend") == {("0", "cpu"): 1, ("1", "cpu"): 1}
    for metric in ("memory_limit_bytes", "memory_used_bytes", "queued_jobs", "busy_seconds_total"):
        field = metric.removesuffix("_total")
        expected = {str(device.index): getattr(device, field) for device in status.devices}
        assert scrape.by(f"device_{metric}", "device") == pytest.approx(expected), metric
    for field in ("weight", "leases", "leased_tensors", "named_tensors"):
        assert scrape.by(f"tenant_{field}", "tenant") == {"default": 1}, field
    assert status.devices[1].busy_seconds > 0
    busy = sum(device.busy_seconds for device in status.devices)
    assert scrape.one("tenant_device_seconds_total") == pytest.approx(busy)
    moved = scrape.by("link_moved_bytes_total", "source", "destination")
    assert moved == {("0", "1"): status.links[0].moved_bytes, ("1", "0"): 0}
    assert moved["0", "1"] >= X.nbytes


def test_recent_jobs(server, client):
    report = client.job([X], [matmul_node(0, 0)], [(1, named("y"))]).report
    end_three_jobs_badly(client)
    cancelled, failed, done = json.loads(server.http_get("/v1/status").body)["recent_jobs"]
    assert (cancelled["id"], cancelled["state"]) == ("unwanted", "cancelled")
    assert (failed["state"], failed["error_reason"]) == ("failed", "INDEX_OUT_OF_RANGE")
    assert [failed["device"], *(failed[f"{stage}_seconds"] for stage in STAGES)] == [None, 0, 0, 0]
    assert (done["state"], done["error_reason"], done["tenant"]) == ("succeeded", "", "default")
    assert re.fullmatch(r'matmul -> float32.* as "y"', done["summary"])
    assert done["device"] == report.device
    for stage in STAGES:
        assert done[f"{stage}_seconds"] == getattr(report, f"{stage}_seconds")
    assert done["total_seconds"] > done["queue_seconds"]
    assert 0 <= cancelled["age_seconds"] <= failed["age_seconds"] <= done["age_seconds"]

    for number in range(40):
        client.put(f"n{number}", X)
    names = [each.summary.split('"')[1] for each in client.status().recent_jobs]
    assert names == [f"n{number}" for number in range(39, 7, -1)]


@pytest.fixture
def shared_server(start_server, tmp_path):
    """A server and the tokens of its tenants, of which `a` has run one job and `b` forty."""
    tokens = TokensFile(tmp_path)
    secrets = {
        "a": tokens.add("a", "--memory-quota", "8MiB", "--disk-quota", "1MiB"),
        "b": tokens.add("b"),
        "root": tokens.add("root", "--admin"),
    }
    server = start_server(devices="cpu:2", tokens=tokens.path)
    for name, count in [("a", 1), ("b", 40)]:
        with server.connect(token=secrets[name]) as client:
            for _ in range(count):
                client.add(X, X)
            with refused("SHAPE_MISMATCH"):
                client.add(X, X[:3])
    return server, secrets


def test_a_tenant_sees_only_its_own(shared_server):
    server, secrets = shared_server
    for headers in ({}, {"Authorization": "Bearer tm_wrong"}):
        assert server.http_get("/metrics", headers).status == 401
    for name, visible, jobs, recent in [
        ("a", {"a"}, {"a": 1}, ["a"]),
        ("b", {"b"}, {"b": 40}, ["b"] * 32),
        ("root", {"a", "b", "root"}, {"a": 1, "b": 40}, ["b"] * 32),
    ]:
        scrape = Scrape(server, secrets[name])
        assert scrape.tenants() == visible
        assert scrape.by("jobs_total", "tenant", outcome="succeeded") == jobs
        quotas = {"a": 8 * MIB} if "a" in visible else {}
        assert scrape.by("tenant_memory_quota_bytes", "tenant") == quotas
        with server.connect(token=secrets[name]) as client:
            assert [each.tenant for each in client.status().recent_jobs] == recent


def test_names_add_no_labels_and_no_samples(start_server, tmp_path):
    tenant, name = "A.b_c-d@e", '<script>x"} 1 \\n telemat_forged{a="\\'
    tokens = TokensFile(tmp_path)
    token = tokens.add(tenant)
    server = start_server(devices="cpu", tokens=tokens.path)
    with server.connect(token=token) as client:
        client.put(name, X)
        with refused("NAME_NOT_FOUND"):
            client.add(named(name + "?"), X)
        with refused("BAD_NAME"):
            client.put("x\ntelemat_forged 1\n", X)
        assert "<script>" in client.status().recent_jobs[-1].summary
    scrape = Scrape(server, token)
    assert scrape.tenants() == {tenant}
    assert sum(scrape.by("jobs_total", "operation", "outcome").values()) == 3
    assert "forged" not in scrape.text


def test_the_manual_lists_every_metric(shared_server):
    server, secrets = shared_server
    scrape = Scrape(server, secrets["root"])
    manual = (ROOT / "docs" / "monitoring.md").read_text("utf-8")
    rows = re.findall(r"^\| `(telemat_\w+)` \| (\w+) \|(.*?)\|(.*)\|$", manual, re.MULTILINE)
    documented = {
        name: (kind, set(re.findall(r"\w+", labels)))
        for name, kind, labels, meaning in rows
        if "GPU only" not in meaning
    }
    served = {}
    for name, labels, _ in scrape.samples:
        family = name if name in scrape.types else re.sub("_(bucket|sum|count)$", "", name)
        served[family] = (scrape.types[family], labels.keys() - {"le"})
    assert served == documented
    assert scrape.types.keys() <= {name for name, *_ in rows}
