"""The command's detached jobs, cancels, durable names and lost replies."""

import json
import signal

import numpy as np
import pytest
from command_line import SLOW, CommandLine
from locations import FAULTY_SERVER
from loopback_proxy import LoopbackProxy
from programs import named
from server_process import ServerProcess
from waiting import BRIEF, PATIENCE_SECONDS, wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    started = ServerProcess(folder, devices="cpu")
    yield started
    started.stop()


def listed(telemat, job):
    [entry] = [e for e in json.loads(telemat.run("jobs", "--json").stdout) if e["id"] == job]
    return entry


def test_a_detached_job_has_its_operands_when_the_command_ends(telemat):
    a = np.arange(1 << 19, dtype=np.float32)
    telemat.save(a=a)
    [job] = telemat.lines("add", "a.npy", "a.npy", "-o", "@sum", "--detach")
    assert telemat.lines("wait", job) == []
    assert np.array_equal(telemat.result("get", "sum"), 2 * a)
    assert listed(telemat, job)["state"] == "succeeded"
    assert "too late" in telemat.complaint("cancel", job)


def test_a_detached_job_is_listed_waited_for_and_cancelled(telemat):
    [job] = telemat.lines("eval", "--priority", -5, SLOW, "-o", "@slow", "--detach")
    assert "is still" in telemat.complaint("wait", job, "--timeout", "10ms")
    telemat.run("cancel", job)
    [row] = [line.split("\t") for line in telemat.lines("jobs") if line.startswith(job)]
    assert row[:4] == [job, "default", "cancelled", "-5"]
    assert "was cancelled" in telemat.complaint("wait", job)
    assert telemat.lines("ls") == []
    assert "absent" in telemat.complaint("cancel", "absent")


def test_a_timeout_ends_the_job(telemat, client):
    assert "deadline" in telemat.complaint("--timeout", "300ms", "eval", SLOW).lower()
    wait_for(lambda: client.status().jobs, 0)
    [job] = telemat.lines("--timeout", BRIEF, "eval", SLOW, "-o", "@slow", "--detach")
    assert "failed" in telemat.complaint("wait", job)
    assert listed(telemat, job)["error"]["reason"] == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize(
    ("number", "output"), [(signal.SIGINT, "c.npy"), (signal.SIGTERM, "@slow")]
)
def test_an_interrupted_command_leaves_no_job_and_no_lease(telemat, client, number, output):
    with telemat.started("eval", SLOW, "-o", output) as process:
        wait_for(lambda: client.status().jobs, 1)
        process.send_signal(number)
        assert process.wait(PATIENCE_SECONDS) == -number
    wait_for(lambda: (client.status().jobs, client.status().leases), (0, 0))
    assert list(telemat.folder.iterdir()) == []


def test_a_job_that_a_command_waits_for_can_be_cancelled(telemat, client):
    with telemat.started("eval", SLOW, "-o", "@slow") as process:
        wait_for(lambda: client.status().jobs, 1)
        telemat.run("cancel", telemat.lines("jobs")[-1].split("\t")[0])
        complaint = process.communicate(timeout=PATIENCE_SECONDS)[1].decode()
    assert process.returncode == 1
    assert "cancel" in complaint
    assert "outcome" not in complaint


@pytest.mark.parametrize("how", ["plain", "conditional", "detached"])
def test_an_update_whose_reply_is_lost_is_applied_once(server, telemat, client, how):
    client.put("w", np.int32(1))
    before = client.info(named("w")).generation
    telemat.save(g=np.int32(10))
    update = ["add", "@w", "g.npy", "-o", "@w"]
    with LoopbackProxy(server.address) as proxy:
        far = CommandLine(proxy.address, telemat.folder)
        if how == "detached":
            jobs = len(telemat.lines("jobs"))
            proxy.lose_reply(lambda: len(telemat.lines("jobs")) > jobs)
            telemat.run("wait", *far.lines(*update, "--detach"))
        else:
            proxy.lose_reply(lambda: client.info(named("w")).generation != before)
            condition = ["--if-generation", before] if how == "conditional" else []
            complaint = far.complaint(*update, *condition)
            assert "outcome is unknown" in complaint
            assert f'"w" was at generation {before}.' in complaint
        assert proxy.cuts == 1
    assert telemat.lines("get", "w") == ["11"]


def test_a_lease_is_closed_though_its_connection_breaks(server, telemat, client):
    telemat.save(g=np.int32(10))
    with LoopbackProxy(server.address) as proxy:
        proxy.lose_request("CloseLease")
        CommandLine(proxy.address, telemat.folder).run("add", "g.npy", "g.npy", "-o", "@w")
        assert proxy.cuts == 1
    assert client.status().leases == 0


def test_durable_names_are_marked_and_outlast_a_restart(start_server, tmp_path):
    own = start_server(devices="cpu", data_dir=tmp_path / "data")
    telemat = CommandLine(own.address, tmp_path)
    telemat.save(a=np.arange(4))
    telemat.run("put", "kept", "a.npy", "--durable")
    telemat.run("put", "lost", "a.npy")
    telemat.run("add", "@kept", "@lost", "-o", "@made", "--durable")
    marks = [line.split("\t")[5:] for line in telemat.lines("ls")]
    assert marks == [["durable"], [], ["durable"]]
    own.restart()
    assert [line.split("\t")[4:] for line in telemat.lines("ls")] == [["-", "durable"]] * 2
    assert telemat.lines("reduce", "sum", "@made") == ["12"]


def test_a_job_that_a_fault_aborts_is_not_sent_again(start_server, tmp_path):
    own = start_server(devices="cpu", data_dir=tmp_path / "data", program=FAULTY_SERVER)
    telemat = CommandLine(own.address, tmp_path)
    telemat.run("eval", "arange(4)", "-o", "@kept", "--durable")
    with own.connect() as client, telemat.started("eval", SLOW) as running:
        wait_for(lambda: client.status().devices[0].running_jobs, 1)
        own.process.send_signal(signal.SIGUSR1)
        assert b"illegal address" in running.communicate(timeout=PATIENCE_SECONDS)[1]
    assert running.returncode == 1
    wait_for(own.starts, 2)
    assert telemat.lines("jobs") == []
    assert telemat.lines("reduce", "sum", "@kept") == ["6"]


@pytest.mark.parametrize(
    "words",
    [
        "eval 1 --detach",
        "eval 1 -o c.npy --durable",
        "--priority 101 ls",
        "--timeout 5 ls",
        "--timeout 0s ls",
        "cancel",
    ],
)
def test_wrong_usage_exits_2(dead_address, tmp_path, words):
    CommandLine(dead_address, tmp_path).complaint(*words.split(), code=2)
