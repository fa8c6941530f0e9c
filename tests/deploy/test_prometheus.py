"""The metrics and the alert rules, as Prometheus and promtool take them."""

import json
import re
import subprocess
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
import yaml
from certificates import Authority
from locations import ROOT, clean_environment
from refusals import refused
from waiting import PATIENCE_SECONDS, wait_for

RULES = ROOT / "docker" / "helm" / "telemat" / "files" / "alerts.yaml"
RULE_TESTS = ROOT / "tests" / "deploy" / "alerts_test.yaml"
MANUAL = ROOT / "docs" / "monitoring.md"
X = np.arange(4, dtype=np.float32)
SCRAPE_SECONDS = 120  # Prometheus takes 5 s or more to find its targets.


def promtool(*arguments, stdin=b""):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, timeout=120)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def work(server, **options):
    """One job that succeeds, and one that is refused."""
    with server.connect(**options) as client:
        client.add(X, X)
        with refused("SHAPE_MISMATCH"):
            client.add(X, X[:3])


@pytest.fixture
def metrics(start_server, tokens):
    token = tokens.add("a", "--memory-quota", "1GiB", "--disk-quota", "1GiB")
    server = start_server(devices="cpu:2", tokens=tokens.path)
    work(server, token=token)
    response = server.http_get("/metrics", {"Authorization": f"Bearer {token}"})
    assert response.status == 200
    return response.body


class Prometheus:
    def __init__(self, folder, jobs):
        config, self._log = folder / "prometheus.yaml", folder / "prometheus.log"
        intervals = {"scrape_interval": "2s", "evaluation_interval": "500ms"}
        settings = {"global": intervals, "rule_files": [str(RULES)], "scrape_configs": jobs}
        config.write_text(yaml.safe_dump(settings))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'series'}"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"],
                env=clean_environment(),
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self._log.read_text())

    def wait_until_ready(self):
        wait_for(lambda: "ready to receive web requests" in self._log.read_text(), True)
        self._port = listening_port(self.process.pid)

    def get(self, path, **query):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
            return json.load(connection.getresponse())["data"]
        finally:
            connection.close()

    def values(self, expression, *labels):
        """The values of an expression, by those labels."""
        found = self.get("query", query=expression)["result"]
        return {tuple(map(each["metric"].get, labels)): float(each["value"][1]) for each in found}


def listening_port(pid):
    """Older releases of Prometheus do not log the port that the system gave them."""
    process = Path(f"/proc/{pid}")
    files = set()
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            files.add(str(descriptor.readlink()))
    sockets = [line.split() for line in (process / "net" / "tcp").read_text().splitlines()[1:]]
    (address,) = [s[1] for s in sockets if s[3] == "0A" and f"socket:[{s[9]}]" in files]
    return int(address.split(":")[1], 16)


def test_promtool_accepts_the_metrics(metrics):
    assert b"telemat_job_stage_seconds_bucket" in metrics
    promtool("check", "metrics", stdin=metrics)


def test_the_rules_pass_their_unit_tests():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULE_TESTS)


def test_each_alert_is_tested_and_documented():
    alerts = {rule["alert"] for rule in rules()}
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == alerts
    assert set(re.findall(r"^\| `(Telemat\w+)`", MANUAL.read_text(), re.MULTILINE)) == alerts


def test_the_rules_use_metrics_that_exist(metrics):
    used = {name for rule in rules() for name in re.findall(r"telemat_\w+", rule["expr"])}
    served = set(re.findall(r"^telemat_\w+", metrics.decode(), re.MULTILINE))
    on_gpus = set(re.findall(r"^\| `(telemat_\w+)`.*GPU only", MANUAL.read_text(), re.MULTILINE))
    assert used & served
    assert used - served <= on_gpus


def test_prometheus_scrapes_servers(start_server, tokens, tmp_path):
    """The job with TLS and an admin's token is the manual's."""
    secrets = {"a": tokens.add("a"), "b": tokens.add("b"), "root": tokens.add("root", "--admin")}
    authority = Authority(tmp_path)
    cert, key = authority.server()
    plain = start_server(devices="cpu")
    guarded = start_server(devices="cpu", tokens=tokens.path, tls_cert=cert, tls_key=key)
    work(plain)
    for name in ("a", "b"):
        work(guarded, token=secrets[name], tls_ca=authority.cert)

    example = re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    (job,) = yaml.safe_load(example.replace("gpu-node:8080", guarded.http_address))[
        "scrape_configs"
    ]
    (tmp_path / job["authorization"]["credentials_file"]).write_text(secrets["root"] + "\n")
    (tmp_path / job["tls_config"]["ca_file"]).write_bytes(authority.cert.read_bytes())
    jobs = [
        job,
        job | {"job_name": "telemat-a", "authorization": {"credentials": secrets["a"]}},
        job | {"job_name": "telemat-wrong", "authorization": {"credentials": "tm_wrong"}},
        {"job_name": "telemat-open", "static_configs": [{"targets": [plain.http_address]}]},
    ]
    with Prometheus(tmp_path, jobs) as prometheus:
        prometheus.wait_until_ready()
        up = {("telemat",): 1, ("telemat-a",): 1, ("telemat-wrong",): 0, ("telemat-open",): 1}
        wait_for(lambda: prometheus.values("up", "job"), up, SCRAPE_SECONDS)
        views = [
            ("telemat", "a"),
            ("telemat", "b"),
            ("telemat-a", "a"),
            ("telemat-open", "default"),
        ]
        for expression in (
            'telemat_jobs_total{operation="add", outcome="succeeded"}',
            'telemat_job_errors_total{reason="SHAPE_MISMATCH"}',
            "sgn(histogram_quantile(0.5, telemat_job_seconds_bucket) > 0)",
        ):
            found = partial(prometheus.values, expression, "job", "tenant")
            wait_for(found, dict.fromkeys(views, 1))
        alerts = partial(prometheus.values, "ALERTS", "alertname", "job")
        wait_for(alerts, {("TelematDown", "telemat-wrong"): 1})
        (group,) = prometheus.get("rules")["groups"]
        assert [rule.get("lastError") for rule in group["rules"]] == [None] * len(rules())
