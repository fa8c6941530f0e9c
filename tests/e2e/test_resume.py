"""The command's transfers over connections that break or go astray, and its progress bar."""

import re
from contextlib import ExitStack

import numpy as np
import pytest
from command_line import CommandLine
from loopback_proxy import DOWN, UP, LoopbackProxy

MIB = 1 << 20
SIZE = 48 * MIB
TCP = ["--shared-memory", "off"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("resume")
    np.save(path / "a.npy", np.arange(SIZE // 4, dtype=np.int32).reshape(-1, 1024))
    np.save(path / "row.npy", np.arange(1024, dtype=np.int32))
    return path


@pytest.fixture(scope="module")
def a(folder):
    return np.load(folder / "a.npy")


@pytest.fixture
def through(folder):
    """Gives a proxy to some servers, and the command pointed at it."""
    with ExitStack() as stack:

        def connect(*servers):
            proxy = stack.enter_context(LoopbackProxy(*(each.address for each in servers)))
            return proxy, CommandLine(proxy.address, folder)

        yield connect


@pytest.mark.parametrize("everything", [False, True], ids=["one", "all"])
def test_put_and_get_go_on_from_what_has_arrived(server, client, through, a, everything):
    proxy, telemat = through(server)
    proxy.cut(UP, SIZE * 7 // 8, everything)
    proxy.cut(DOWN, SIZE * 7 // 8, everything)
    telemat.run(*TCP, "put", "resumed", "a.npy")
    assert np.array_equal(telemat.result(*TCP, "get", "resumed"), a)
    telemat.run("rm", "resumed")
    assert proxy.cuts == 2
    # Starting again would cost 42 MiB. At most 4 MiB were under way on each of 8 connections.
    assert SIZE < proxy.bytes[UP] < SIZE + 33 * MIB
    assert SIZE < proxy.bytes[DOWN] < SIZE + 33 * MIB


@pytest.mark.parametrize("everything", [False, True], ids=["one", "all"])
def test_a_streamed_job_outlasts_several_cuts(server, client, through, a, everything):
    proxy, telemat = through(server)
    for direction, quarters in [(UP, 1), (UP, 3), (DOWN, 3)]:
        proxy.cut(direction, SIZE * quarters // 4, everything)
    assert np.array_equal(telemat.result(*TCP, "add", "a.npy", "row.npy"), a + a[0])
    assert proxy.cuts == 3


def test_a_small_reply_is_fetched_after_its_call_broke(server, client, through, a):
    proxy, telemat = through(server)
    proxy.cut(UP, SIZE // 2, everything=True)
    assert np.array_equal(telemat.result(*TCP, "reduce", "max", "a.npy", "--axis", 0), a[-1])
    assert proxy.cuts == 1


def test_a_job_that_writes_a_name_is_not_sent_twice(server, client, through):
    proxy, telemat = through(server)
    proxy.cut(UP, SIZE * 3 // 4, everything=True)
    complaint = telemat.complaint(*TCP, "add", "a.npy", "row.npy", "-o", "@once")
    assert "outcome is unknown" in complaint
    assert telemat.lines("ls", "once") == []


def test_connections_that_reach_another_server_are_given_up(start_server, through, a):
    proxy, telemat = through(start_server(devices="cpu"), start_server(devices="cpu"))
    assert np.array_equal(telemat.result(*TCP, "add", "a.npy", "row.npy"), a + a[0])


def test_an_upload_starts_anew_on_a_server_that_has_restarted(start_server, through, folder, a):
    second = start_server(devices="cpu")
    proxy, telemat = through(start_server(devices="cpu"))
    proxy.cut(UP, SIZE // 2, everything=True, then_serve=second.address)
    telemat.run(*TCP, "put", "moved", "a.npy")
    assert np.array_equal(CommandLine(second.address, folder).result("get", "moved"), a)


def test_a_server_with_few_streams_to_spare_is_enough(start_server, folder, a):
    telemat = CommandLine(start_server(devices="cpu", max_streams=2).address, folder)
    assert np.array_equal(telemat.result(*TCP, "add", "a.npy", "row.npy"), a + a[0])


def test_on_one_host_the_bytes_pass_the_network_by(server, client, through, a):
    proxy, telemat = through(server)
    assert np.array_equal(telemat.result("add", "a.npy", "row.npy"), a + a[0])
    assert sum(proxy.bytes.values()) < MIB


def test_the_bar_is_drawn_when_asked_for_and_then_cleared(server, client, folder):
    telemat = CommandLine(server.address, folder)
    job = ["add", "a.npy", "row.npy", "-o", "sum.npy"]
    before, *bars, blank, after = telemat.run("--progress", "always", *job).stderr.split(b"\r")
    assert before == after == b""
    assert bars
    for bar in bars:
        assert re.fullmatch(rb"\[#*-+\] +\d+%  [\d.]+ \w+ of 96 MiB( +[\d.]+ \w+/s)? *", bar)
    assert blank == b" " * max(map(len, bars))
    assert telemat.run(*job).stderr == b""
    assert "--progress" in telemat.complaint("--progress", "maybe", *job, code=2)
