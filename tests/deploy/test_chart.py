"""The Helm chart: what it renders, and what it refuses."""

import re

import kubernetes_validate
import pytest
import yaml
from charts import ANONYMOUS, CHART, IMAGE, Pod, helm, render
from images import output_of
from locations import SERVER

DESCRIPTION = yaml.safe_load((CHART / "Chart.yaml").read_text())
OLDEST = re.search(r"\d+\.\d+", DESCRIPTION["kubeVersion"])[0]
NEWEST = kubernetes_validate.latest_version().removesuffix(".0")
EVERYTHING = {
    "replicas": 3,
    "image": {"repository": "example.test/telemat", "tag": 20260131, "pullSecrets": ["pull"]},
    "gpu": {"count": 4},
    "auth": {"tokensSecret": "tokens"},
    "tls": {"secret": "node", "clientCaSecret": "clients"},
    "persistence": {"enabled": True, "storageClass": "fast"},
    "sharedMemory": {"hostPath": "/run/telemat"},
    "flags": {"max-tensors": 20_000_000, "device-memory": "20GiB"},
    "listenHost": "[::]",
    "serviceMonitor": {
        "enabled": True,
        "labels": {"release": "watch"},
        "tokenSecret": "scraper",
        "caSecret": "authority",
    },
    "prometheusRule": {"enabled": True, "labels": {"release": "watch"}},
    "runtimeClassName": "nvidia",
    "priorityClassName": "high",
    "nodeSelector": {"pool": "gpu"},
    "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    "tolerations": [{"key": "reserved", "operator": "Exists"}],
    "podLabels": {"team": "maths", "app.kubernetes.io/name": "other"},
    "podAnnotations": {"note": "a: b # c"},
    "env": [{"name": "CUDA_DEVICE_MAX_CONNECTIONS", "value": "8"}],
}
CLAIMED = {"persistence": {"enabled": True, "existingClaim": "mine"}}
VARIANTS = {
    "least": ANONYMOUS,
    "everything": EVERYTHING,
    "cpu": ANONYMOUS | CLAIMED | {"gpu": {"count": 0}, "resources": {"limits": None}},
}
variants = pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)


@pytest.mark.parametrize("values", [{}, *VARIANTS.values()], ids=["defaults", *VARIANTS])
def test_helm_lint_passes(values):
    done = helm("lint", "--strict", values=values)
    assert done.returncode == 0, done.stdout + done.stderr


@variants
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_the_objects_fit_the_schemas_of_kubernetes(values, version):
    objects = [found for found in render(values).values() if "coreos" not in found["apiVersion"]]
    assert len(objects) >= 2
    for found in objects:
        assert kubernetes_validate.validate(found, version, strict=True) == version


def test_the_schemas_notice_a_misspelt_field():
    faulty = render(ANONYMOUS)["StatefulSet"]
    faulty["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(faulty, OLDEST, strict=True)


def test_the_charts_version_is_the_servers():
    assert output_of(SERVER, "--version") == DESCRIPTION["appVersion"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"auth": {"allowAnonymous": True}}, "image.repository"),
        (IMAGE, "auth.tokensSecret"),
        (IMAGE | {"tls": {"secret": "node"}}, "say who may call"),
        (IMAGE | {"tls": {"clientCaSecret": "clients"}}, "needs tls.secret"),
        (ANONYMOUS | CLAIMED | {"replicas": 2}, "cannot share a data folder"),
        (ANONYMOUS | {"persistence": {"existingClaim": "mine"}}, "persistence.enabled"),
        (ANONYMOUS | {"persistence": {"accessMode": "ReadWriteMany"}}, "accessMode"),
        (ANONYMOUS | {"flags": {"drain-timeout": "1h"}}, "flags.drain-timeout"),
        (ANONYMOUS | {"replicaCount": 2}, "replicaCount"),
        (IMAGE | {"auth": {"allowAnonymous": "false"}}, "allowAnonymous"),
        (IMAGE | {"auth": {"tokensSecret": "t"}, "serviceMonitor": {"enabled": True}}, "an admin"),
        (ANONYMOUS | {"serviceMonitor": {"enabled": True, "tokenSecret": "t"}}, "refuses one"),
        (ANONYMOUS | {"serviceMonitor": {"enabled": True, "clientCertSecret": "c"}}, "clientCa"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_that_cannot_work_are_refused(values, complaint):
    done = helm("template", "telemat", values=values)
    assert done.returncode == 1
    assert complaint in done.stderr


@pytest.mark.parametrize(("count", "backend"), [(0, "cpu"), (4, "cuda")])
def test_the_gpu_count_sets_the_limit_the_image_and_the_backend(count, backend):
    pod = Pod(ANONYMOUS | {"gpu": {"count": count}})
    assert pod.container["resources"]["limits"].get("nvidia.com/gpu", 0) == count
    assert pod.container["image"].endswith(f":{DESCRIPTION['appVersion']}-{backend}")
    assert pod.variables["TELEMAT_DEVICES"] == backend
    assert ("tolerations" in pod.spec) == bool(count)


@pytest.mark.parametrize(("drain", "hang"), [(0, 1), (600, 45)])
def test_the_grace_period_outlasts_the_longest_stop(drain, hang):
    pod = Pod(ANONYMOUS | {"timeouts": {"drainSeconds": drain, "hangSeconds": hang}})
    assert pod.variables["TELEMAT_DRAIN_TIMEOUT"] == f"{drain}s"
    assert pod.variables["TELEMAT_HANG_TIMEOUT"] == f"{hang}s"
    assert pod.spec["terminationGracePeriodSeconds"] > drain + hang


@pytest.mark.parametrize("seconds", [1, 901])
def test_a_slow_start_is_waited_for(seconds):
    probe = Pod(ANONYMOUS | {"timeouts": {"startSeconds": seconds}}).container["startupProbe"]
    assert seconds <= probe["periodSeconds"] * probe["failureThreshold"] < seconds + 10


def test_each_server_has_its_own_volume_and_its_own_name():
    objects = render(EVERYTHING)
    servers, service = objects["StatefulSet"]["spec"], objects["Service"]
    assert [claim["metadata"]["name"] for claim in servers["volumeClaimTemplates"]] == ["data"]
    assert service["spec"]["clusterIP"] == "None"
    assert servers["serviceName"] == service["metadata"]["name"]


def test_every_selector_finds_its_object():
    objects = render(EVERYTHING)
    pod_labels = objects["StatefulSet"]["spec"]["template"]["metadata"]["labels"].items()
    assert objects["Service"]["spec"]["selector"].items() <= pod_labels
    for kind in ("StatefulSet", "PodDisruptionBudget"):
        assert objects[kind]["spec"]["selector"]["matchLabels"].items() <= pod_labels
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


@variants
def test_the_pod_has_no_privileges_and_every_mount_has_its_volume(values):
    pod = Pod(values)
    assert pod.spec["securityContext"]["runAsNonRoot"]
    assert pod.spec["automountServiceAccountToken"] is False
    assert pod.container["securityContext"] == {
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    claims = render(values)["StatefulSet"]["spec"].get("volumeClaimTemplates", [])
    assert set(pod.mounts) == set(pod.volumes) | {claim["metadata"]["name"] for claim in claims}


def test_secrets_are_readable_by_the_servers_group_alone():
    pod = Pod(EVERYTHING)
    secrets = [volume["secret"] for volume in pod.volumes.values() if "secret" in volume]
    assert [secret["defaultMode"] for secret in secrets] == [0o440] * 3
    assert "fsGroup" in pod.spec["securityContext"]


def test_large_numbers_stay_in_digits():
    pod = Pod(EVERYTHING)
    assert pod.variables["TELEMAT_MAX_TENSORS"] == "20000000"
    assert pod.container["image"] == "example.test/telemat:20260131"


@pytest.mark.parametrize("release", ["telemat", "a" * 53, "2026", "with.dots"])
def test_any_release_gets_a_name_that_kubernetes_allows(release):
    objects = render(ANONYMOUS, release)
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,51}", objects["StatefulSet"]["metadata"]["name"])
    assert objects["Service"]["spec"]["selector"]["app.kubernetes.io/instance"] == release


def test_the_monitor_scrapes_with_the_token_over_tls():
    (endpoint,) = render(EVERYTHING)["ServiceMonitor"]["spec"]["endpoints"]
    assert endpoint["scheme"] == "https"
    assert endpoint["authorization"]["credentials"] == {"name": "scraper", "key": "token"}
    assert endpoint["tlsConfig"] == {
        "serverName": "telemat.maths.svc",
        "ca": {"secret": {"name": "authority", "key": "ca.crt"}},
    }


def test_the_rule_holds_the_alerts_unchanged():
    rule = render(EVERYTHING)["PrometheusRule"]
    assert rule["spec"] == yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    assert rule["metadata"]["labels"]["release"] == "watch"


def test_the_notes_give_the_address_and_warn_of_open_access():
    done = helm("install", "--dry-run=client", "telemat", values=ANONYMOUS | {"replicas": 2})
    assert done.returncode == 0, done.stderr
    notes = done.stdout.split("NOTES:")[1]
    assert "=telemat-0.telemat.maths.svc:50051,dns:///telemat.maths.svc:50051\n" in notes
    assert "WARNING" in notes
