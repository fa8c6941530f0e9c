"""The command and the C++ client with three servers."""

import socket
import subprocess

import numpy as np
import pytest
from certificates import Authority
from command_line import CommandLine
from locations import BUILD, clean_environment
from reference import assert_same
from waiting import PATIENCE_SECONDS, wait_for


def finished_jobs(server):
    with server.connect() as client:
        return client.finished_jobs()


@pytest.mark.parametrize(("scheme", "victim"), [("", 0), ("ipv4:", 1)])
def test_no_job_fails_when_one_of_three_servers_is_killed_under_load(start_server, scheme, victim):
    servers = [start_server(devices="cpu") for _ in range(3)]
    addresses = scheme + ",".join(server.address for server in servers)
    with subprocess.Popen(
        [BUILD / "bin" / "telemat-steady-load", addresses],
        env=clean_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as load:
        try:
            for server in servers:
                wait_for(lambda server=server: finished_jobs(server) > 100, True)
            servers.pop(victim).kill()
            for server in servers:
                goal = finished_jobs(server) + 200
                wait_for(lambda server=server, goal=goal: finished_jobs(server) > goal, True)
            report, _ = load.communicate(timeout=PATIENCE_SECONDS)
        finally:
            load.kill()
    assert load.returncode == 0, report
    right, failed = map(int, report.split()[::2])
    assert (right > 700, failed) == (True, 0)


def test_the_command_goes_round_a_dead_address_unless_it_needs_that_server(
    start_server, dead_address, tmp_path
):
    live = start_server(devices="cpu").address
    telemat = CommandLine(f"{dead_address},{live}", tmp_path)
    a = np.arange(200_000, dtype=np.float32)
    telemat.save(a=a)
    assert_same(telemat.result("add", "a.npy", "a.npy"), a + a)
    assert dead_address in telemat.complaint("put", "a", "a.npy")
    nobody = CommandLine(f"{dead_address},{dead_address}", tmp_path)
    assert dead_address in nobody.complaint("add", "a.npy", "a.npy")


def test_a_dns_name_and_one_name_for_all_certificates(start_server, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.server()
    server = start_server(devices="cpu", tls_cert=cert, tls_key=key)
    telemat = CommandLine(f"dns:///{server.address}", tmp_path, {"TELEMAT_TLS_CA": authority.cert})
    job = ("eval", "sum(arange(5))", "--tls-server-name")
    assert telemat.lines(*job, "localhost") == ["10"]
    assert "not trusted" in telemat.complaint(*job, "another")


def test_a_server_that_never_answers_gets_no_job(start_server, tmp_path):
    live = start_server(devices="cpu")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = f"127.0.0.1:{silent.getsockname()[1]},{live.address}"
        telemat = CommandLine(addresses, tmp_path)
        assert [telemat.lines("eval", "sum(arange(5))") for _ in range(3)] == [["10"]] * 3
    assert finished_jobs(live) == 3
