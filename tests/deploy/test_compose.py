"""The Compose files: what Compose makes of them, and a server with the settings that they give."""

import json
import os
import re
import shutil
import subprocess

import grpc
import pytest
from certificates import Authority
from locations import ROOT
from stand_ins import DOCKERFILE, as_in_container
from tenants import TokensFile
from waiting import wait_for

TLS_DIR = {"TLS_DIR": "/srv/certificates"}


def compose(*overlays, **variables):
    command = ["docker-compose", "--env-file", os.devnull]
    for name in ["compose", *(f"compose.{overlay}" for overlay in overlays)]:
        command += ["--file", ROOT / "docker" / f"{name}.yaml"]
    return subprocess.run(
        [*command, "config", "--format", "json"],
        env={"PATH": os.environ["PATH"]} | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def service(*overlays, **variables):
    done = compose(*overlays, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]["server"]


def seconds(text):
    parts = re.findall(r"(\d+)([ms])", text)
    return sum(int(number) * {"m": 60, "s": 1}[unit] for number, unit in parts)


def hosts(server):
    return {port["target"]: port["host_ip"] for port in server["ports"]}


def test_it_reserves_the_gpus_and_publishes_on_loopback_only():
    server = service(PUBLISH_ON="0.0.0.0")
    (devices,) = server["deploy"]["resources"]["reservations"]["devices"]
    assert (devices["driver"], devices["count"]) == ("nvidia", -1)
    assert {"gpu", "utility"} <= set(devices["capabilities"])
    assert len(server["ports"]) == 2
    assert hosts(server) == {50051: "127.0.0.1", 8080: "127.0.0.1"}


def test_the_cpu_file_asks_for_no_gpu():
    assert "deploy" not in service("cpu")


@pytest.mark.parametrize(
    ("overlays", "target"),
    [((), "cuda"), (("cpu",), "cpu"), (("secure",), "cuda"), (("secure", "cpu"), "cpu")],
)
def test_each_combination_builds_its_target_and_is_locked_down(overlays, target):
    server = service(*overlays, **TLS_DIR)
    build, dockerfile = server["build"], DOCKERFILE.read_text()
    assert os.path.join(build["context"], build["dockerfile"]) == str(DOCKERFILE)
    assert (build["target"], server["image"]) == (target, f"telemat:{target}")
    assert f" AS {target}\n" in dockerfile
    assert server["read_only"] and server["cap_drop"] == ["ALL"]
    writable = [volume["target"] for volume in server["volumes"] if not volume.get("read_only")]
    assert writable == json.loads(re.search(r"^VOLUME (.*)", dockerfile, re.MULTILINE)[1])
    waits = (server["environment"][f"TELEMAT_{name}_TIMEOUT"] for name in ("DRAIN", "HANG"))
    assert seconds(server["stop_grace_period"]) > sum(map(seconds, waits))


def test_the_secure_file_needs_the_certificates_folder():
    done = compose("secure")
    assert done.returncode != 0
    assert "TLS_DIR" in done.stderr and "tls.crt" in done.stderr


def test_the_secure_file_publishes_where_it_is_told():
    server = service("secure", PUBLISH_ON="192.0.2.7", **TLS_DIR)
    assert len(server["ports"]) == 2
    assert hosts(server) == {50051: "192.0.2.7", 8080: "192.0.2.7"}


def test_a_server_with_the_plain_settings_serves_anyone(start_server, tmp_path):
    variables = service("cpu")["environment"]
    server = start_server(devices="cpu", **as_in_container(tmp_path, "telemat-server", variables))
    with server.connect() as client:
        assert len(client.status().devices) == 1


def test_a_server_with_the_secure_settings_needs_a_token_and_learns_new_ones(
    start_server, tmp_path
):
    settings = service("secure", "cpu", **TLS_DIR)
    (mount,) = (volume["target"] for volume in settings["volumes"] if volume["type"] == "bind")
    certificates, data = tmp_path / mount[1:], tmp_path / "var/lib/telemat"
    for folder in (certificates, data):
        folder.mkdir(parents=True)
    authority, tokens = Authority(tmp_path), TokensFile(data)
    for file, name in zip(authority.server(), ("tls.crt", "tls.key"), strict=True):
        shutil.copy(file, certificates / name)
    tokens.add("first")
    (program,) = settings["entrypoint"]
    server = start_server(
        devices="cpu", **as_in_container(tmp_path, program, settings["environment"])
    )

    with server.connect(tls_ca=authority.cert) as client, pytest.raises(grpc.RpcError) as refusal:
        client.status()
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

    token = tokens.add("second")
    wait_for(lambda: "reloaded" in server.log(), True)
    with server.connect(tls_ca=authority.cert, token=token) as client:
        assert [tenant.name for tenant in client.status().tenants] == ["second"]
