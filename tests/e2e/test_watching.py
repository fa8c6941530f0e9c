"""WatchStatus, `status --watch`, `telemat-server health` and the ranges that a profiler sees."""

import json
import os
import pty
import re
import subprocess
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from certificates import Authority
from locations import BUILD, COMMAND, SERVER, clean_environment
from refusals import refused
from tenants import TokensFile
from waiting import PATIENCE_SECONDS, wait_for

X = np.arange(4, dtype=np.float32)


def test_a_watch_follows_the_server_until_it_stops(start_server):
    server = start_server(devices="cpu")
    with server.connect() as client:
        watch = client.call("WatchStatus", interval={"nanos": 10**8})
        first = next(watch)
        assert first.instance == client.call("GetStatus").instance
        assert not first.status.recent_jobs
        client.add(X, X)
        (job,) = next(reading.status.recent_jobs for reading in watch if reading.status.recent_jobs)
        assert job.summary == "add -> float32[4]"

        hourly = client.call("WatchStatus", interval={"seconds": 3600})
        next(hourly)
        server.stop()
        for each in (watch, hourly):
            with refused("STOPPING"):
                list(each)


def test_a_watch_needs_a_fair_interval_and_gives_its_place_back(start_server):
    with start_server(devices="cpu", max_pipelines=1).connect() as client:

        def opened():
            watch = client.call("WatchStatus", interval={"seconds": 3600})
            try:
                next(watch)
            except grpc.RpcError:
                return False
            with refused("BUSY"):
                next(client.call("WatchStatus"))
            return watch.cancel()

        wait_for(opened, True)
        wait_for(opened, True)
    with start_server(devices="cpu").connect() as client:
        for interval in ({"nanos": 99 * 10**6}, {"seconds": 3601}, {"seconds": -1}, {}):
            with refused("BAD_VALUE", "interval"):
                next(client.call("WatchStatus", interval=interval))


def test_a_watch_loses_an_admins_view_with_the_admins_right(start_server, tmp_path):
    tokens = TokensFile(tmp_path)
    token, _ = tokens.add("ops", "--admin"), tokens.add("other")
    server = start_server(devices="cpu", tokens=tokens.path)
    with server.connect(token=token) as client:
        watch = client.call("WatchStatus", interval={"nanos": 10**8})
        assert len(next(watch).status.tenants) == 2
        tokens.run("set", "--tenant", "ops", "--no-admin")
        server.hang_up()
        client.put("w", X)
        later = next(reading.status for reading in watch if reading.status.recent_jobs)
        assert [tenant.name for tenant in later.tenants] == ["ops"]


@contextmanager
def watching(server, *flags, stdout=subprocess.PIPE):
    words = [COMMAND, "--server", server.address, "status", "--watch", "--interval=100ms", *flags]
    with subprocess.Popen(words, env=clean_environment(), stdout=stdout) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_command_prints_a_line_of_json_for_each_reading(start_server):
    server = start_server(devices="cpu")
    with watching(server, "--json") as command:
        readings = map(json.loads, command.stdout)
        first, second = next(readings), next(readings)
        assert first["uptime_seconds"] < second["uptime_seconds"]
        with server.connect() as client:
            client.put("w", X)
        assert any(reading["named_tensors"] == 1 for reading in readings)


def test_the_command_redraws_a_terminal_and_names_stay_text(start_server):
    server = start_server(devices="cpu")
    with server.connect() as client:
        client.put("<b>", X)
    ours, theirs = pty.openpty()
    shown = b""
    with open(ours, "rb", buffering=0) as screen, watching(server, stdout=theirs):
        os.close(theirs)
        while shown.count(b"\x1b[J") < 2:
            shown += screen.read(4096)
    frame = shown.split(b"\x1b[H")[2].decode()
    assert re.search(r"load of device 0: +\d+%, \d+ jobs a second", frame)
    assert re.search(r'succeeded .* ms .* as "<b>"', frame)


def health(*arguments, **variables):
    return subprocess.run(
        [SERVER, "health", *map(str, arguments)],
        env=clean_environment(variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def test_the_health_command(start_server, dead_address):
    address = start_server(devices="cpu").http_address
    assert health("--http", address).returncode == 0
    assert health("--ready", TELEMAT_HTTP=address).returncode == 0
    for done in (health("--http", dead_address), health("--http", "off")):
        assert done.returncode == 1
        assert "telemat-server health" in done.stderr


def test_the_health_command_speaks_tls(start_server, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.server()
    server = start_server(devices="cpu", tls_cert=cert, tls_key=key, tls_client_ca=authority.cert)
    assert (
        health("--http", server.http_address, "--tls-cert", cert, "--tls-key", key).returncode == 0
    )
    assert health("--http", server.http_address).returncode == 1


def test_a_profiler_sees_a_range_for_each_job(start_server):
    listener = BUILD / "bin" / "telemat-nvtx-listener.so"
    if not listener.exists():
        pytest.skip("this build has no NVTX")
    server = start_server(devices="cpu", env={"NVTX_INJECTION64_PATH": str(listener)})
    with server.connect() as client:
        client.add(X, X)
        client.put("w", X)
        older, newer = reversed(client.status().recent_jobs)
    assert re.findall(r"^nvtx (.*)", server.log(), re.MULTILINE) == [
        "domain telemat",
        f"start 1 {older.id} add -> float32[4]",
        "end 1",
        f'start 2 {newer.id} no operation -> float32[4] as "w"',
        "end 2",
    ]
