"""A real server with the command, variables and mounts of the chart's pod, but no cluster."""

import http.client
import shutil
import ssl
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from certificates import Authority
from charts import ANONYMOUS, IMAGE, Pod
from command_line import CommandLine
from stand_ins import as_in_container
from waiting import PATIENCE_SECONDS, wait_for

PROBES = ("startupProbe", "livenessProbe", "readinessProbe")
SECURE = IMAGE | {
    "auth": {"tokensSecret": "team-tokens"},
    "tls": {"secret": "node", "clientCaSecret": "clients"},
}


class StandIn(Pod):
    """The pod on the CPU, with `root` for its root."""

    def __init__(self, values, root):
        super().__init__(values | {"gpu": {"count": 0}})
        self.root = root
        for place in self.mounts.values():
            (root / place[1:]).mkdir(parents=True)

    def project(self, secret_name, files):
        """Mounts or updates a secret as the kubelet does, by changing one link."""
        (name,) = (
            name
            for name, volume in self.volumes.items()
            if volume.get("secret", {}).get("secretName") == secret_name
        )
        folder = self.root / self.mounts[name][1:]
        version = Path(tempfile.mkdtemp(dir=folder))
        for item in self.volumes[name]["secret"]["items"]:
            shutil.copy(files[item["key"]], version / item["path"])
            if not (folder / item["path"]).is_symlink():
                (folder / item["path"]).symlink_to(f"..data/{item['path']}")
        (folder / "..new").symlink_to(version.name)
        (folder / "..new").replace(folder / "..data")

    def keywords(self):
        (program,) = self.container["command"]
        return as_in_container(self.root, program, self.variables)

    def probe(self, server, name):
        """The kubelet shows no credentials, and checks no certificate."""
        request = self.container[name]["httpGet"]
        assert request["port"] == "http"
        if request["scheme"] == "HTTP":
            return server.http_get(request["path"]).status
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            server.http_address, timeout=PATIENCE_SECONDS, context=context
        )
        with closing(connection):
            connection.request("GET", request["path"])
            return connection.getresponse().status


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


def certificate_of(authority):
    return dict(zip(("tls.crt", "tls.key"), authority.server(), strict=True))


def test_without_a_volume_the_probes_pass_and_nothing_is_promised_to_last(
    start_server, root, tmp_path
):
    pod = StandIn(ANONYMOUS, root)
    server = start_server(**pod.keywords())
    assert [pod.probe(server, name) for name in PROBES] == [200] * 3
    assert "serving shared memory" not in server.log()
    telemat = CommandLine(server.address, tmp_path)
    telemat.save(a=np.arange(4))
    assert "--data-dir" in telemat.complaint("put", "kept", "a.npy", "--durable")


def test_a_durable_tensor_lies_on_the_volume_and_outlives_the_pod(start_server, root, tmp_path):
    pod = StandIn(ANONYMOUS | {"persistence": {"enabled": True}}, root)
    server = start_server(**pod.keywords())
    telemat = CommandLine(server.address, tmp_path)
    telemat.save(a=np.arange(4))
    telemat.run("put", "kept", "a.npy", "--durable")
    assert len(list((root / pod.mounts["data"][1:]).rglob("*.safetensors"))) == 1
    server.restart()
    np.testing.assert_array_equal(telemat.result("get", "kept"), np.arange(4))


def test_with_secrets_the_probes_pass_and_rotation_keeps_the_tensors(
    start_server, tokens, root, tmp_path
):
    pod = StandIn(SECURE, root)
    old, new, clients = (Authority(tmp_path, name) for name in ("old", "new", "clients"))
    old_token = tokens.add("research")
    pod.project("team-tokens", {"tokens.json": tokens.path})
    pod.project("node", certificate_of(old))
    pod.project("clients", {"ca.crt": clients.cert})
    server = start_server(**pod.keywords())
    assert [pod.probe(server, name) for name in PROBES] == [200] * 3

    def telemat(authority, **variables):
        return CommandLine(server.address, tmp_path, {"TELEMAT_TLS_CA": authority.cert} | variables)

    telemat(old).save(a=np.arange(4))
    assert "token" in telemat(old).complaint("ls")
    telemat(old, TELEMAT_TOKEN=old_token).run("put", "resident", "a.npy")

    pod.project("node", certificate_of(new))
    wait_for(lambda: server.log().count('"reloaded"'), 1)
    tokens.run("revoke", "--tenant", "research")
    new_token = tokens.add("research")
    pod.project("team-tokens", {"tokens.json": tokens.path})
    wait_for(lambda: server.log().count('"reloaded"'), 2)

    assert "token" in telemat(new, TELEMAT_TOKEN=old_token).complaint("ls")
    kept = telemat(new, TELEMAT_TOKEN=new_token).result("get", "resident")
    np.testing.assert_array_equal(kept, np.arange(4))


def test_the_shared_memory_socket_lies_in_the_hosts_folder(start_server):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        values = {"sharedMemory": {"hostPath": "/run/telemat", "limit": "64MiB"}}
        pod = StandIn(ANONYMOUS | values, Path(root))
        server = start_server(**pod.keywords())
        assert [path.is_socket() for path in Path(root, "run/telemat").iterdir()] == [True]
        with server.connect() as client:
            assert client.status().limits["max_shared_memory_bytes"] == 64 << 20
