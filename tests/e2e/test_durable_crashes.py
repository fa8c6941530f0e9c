"""Durable tensors under SIGKILL, full disks and failing system calls."""

import itertools
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from data_folder import DataFolder
from locations import FAULTY_SERVER, SERVER
from programs import add_node, named
from reference import assert_same
from refusals import refused
from server_process import ANY_PORT, run_until_exit
from tensors import MIB
from waiting import wait_for

FLAGS = {"devices": "cpu", "listen": ANY_PORT, "http": "off", "pinned_memory": "8MiB"}
ROW = np.arange(1021, dtype=np.int32)
LIVE = ".safetensors"
KILLS = 200
SEEDS = 4
FLUSH_SECONDS = 0.5  # How long a server waits for its answers to leave after a fault.


@pytest.fixture
def folder(tmp_path):
    return DataFolder(tmp_path / "data")


@pytest.fixture
def server(folder, start_server):
    return start_server(data_dir=folder.path, **FLAGS)


class Names:
    """Names that are written together, each time with the next version's elements."""

    def __init__(self, names, rows=2, deletes=False):
        self.names, self._deletes = names, deletes
        self._column = np.arange(rows, dtype=np.int32)[:, None] * len(ROW)
        self._versions = itertools.count(1)
        self.acknowledged = self.sent = None  # A version, or None if the names do not exist.
        self._generations = None

    def change(self, client):
        if self._deletes and self.acknowledged:
            self.sent = None
            client.delete(named(self.names[0]))
        else:
            self.sent = next(self._versions)
            outputs = [(2, named(name, durable=True)) for name in self.names]
            results = client.execute([self._column + self.sent, ROW], [add_node(0, 1)], outputs)
            self._generations = [result.generation for result in results]
        self.acknowledged = self.sent

    def change_until_killed(self, client):
        try:
            while True:
                self.change(client)
        except grpc.RpcError as failure:
            assert failure.code() == grpc.StatusCode.UNAVAILABLE, failure

    def check(self, client):
        """All must hold the last version acknowledged, or all the one sent since. Returns which."""
        listed = {info.name: info.generation for info in client.call("ListTensors").tensors}
        arrays = [client.download(named(name)) for name in self.names if name in listed]
        assert len(arrays) in (0, len(self.names))
        version = int(arrays[0][0, 0]) if arrays else None
        assert version in (self.acknowledged, self.sent)
        for array in arrays:
            assert_same(array, self._column + version + ROW)
        generations = [listed.get(name) for name in self.names]
        if version and version == self.acknowledged:
            assert generations == self._generations
        outcome = "old" if version == self.acknowledged else "new"
        self.acknowledged, self.sent, self._generations = version, version, generations
        return outcome


def check_all(server, folder, groups):
    with server.connect() as client:
        outcomes = [group.check(client) for group in groups]
        assert not client.status().damaged_files
        assert folder.endings() == [LIVE] * len(client.names())
    return outcomes


@pytest.mark.parametrize("seed", range(SEEDS))
def test_kills_at_random_moments(server, folder, seed):
    kills = KILLS // SEEDS // (5 if b"__asan_init" in SERVER.read_bytes() else 1)
    groups = [Names(["large"], 400), Names(["left", "right"], 20), Names(["brief"], deletes=True)]
    delays, done, during_a_write, unacknowledged = random.Random(seed), 0, 0, 0
    # How many fall within a write depends on the speeds of the disk and the processor.
    while done < kills or (during_a_write < kills // 4 and done < 5 * kills):
        done += 1
        with server.connect() as client, ThreadPoolExecutor(len(groups)) as pool:
            writers = [pool.submit(group.change_until_killed, client) for group in groups]
            try:
                wait_for(lambda: set(folder.endings()) <= {LIVE}, False)
                time.sleep(delays.uniform(0, 0.02))
            finally:
                server.kill()
            for writer in writers:
                writer.result()
        during_a_write += ".tmp" in folder.endings()
        server.restart(**FLAGS)
        unacknowledged += check_all(server, folder, groups).count("new")
    print(f"{done} kills: {during_a_write} left a temporary file, {unacknowledged} lost replies")
    assert during_a_write >= kills // 4


@contextmanager
def traced(server, *options):
    """Runs strace on the server, and gives a function that reads what it has printed."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    log = server.folder / "strace.log"
    with log.open("w") as output:
        tracer = subprocess.Popen(
            ["strace", "-fy", *map(str, options), "-p", str(server.process.pid)], stderr=output
        )
    try:
        wait_for(lambda: "attached" in log.read_text() or tracer.poll() is not None, True)
        if "attached" not in log.read_text():
            pytest.skip(f"strace may not attach here: {log.read_text()}")
        yield log.read_text
    finally:
        tracer.kill()  # Asked to end, it can wait for ever on a server that is dying.
        tracer.wait()


RENAME = "?renameat,renameat2"


def steps_in(trace):
    """Such as "fsync folder" and "rename .tmp .safetensors", without repeats."""
    steps = []
    for call, arguments in re.findall(r"(pwrite|fsync|rename|unlink)\w*\((.*)", trace):
        kinds = re.findall(r"(\.tmp|\.safetensors|\.old|undo)\b", arguments)
        steps.append(" ".join([call, *(kinds or ["folder"])]))
    return [step for step, _ in itertools.groupby(steps)]


def test_the_order_of_syncs_and_renames_and_that_the_answer_waits_for_them(server):
    save = ["pwrite .tmp", "fsync .tmp"]
    publish = ["rename .tmp .safetensors", "fsync folder"]
    retire = ["rename .safetensors .old", "fsync folder", "unlink .old"]
    together = ["fsync undo", "fsync folder", *publish, "unlink undo", "fsync folder"]
    single, pair, brief = Names("a"), Names("bc"), Names("d", deletes=True)
    cases = [
        (single, save + publish),
        (single, save + publish + retire),
        (pair, save * 2 + together),
        (pair, save * 2 + together + retire),
        (brief, save + publish),
        (brief, retire),
    ]
    calls = f"trace=pwrite64,fsync,unlinkat,{RENAME}"
    slowly = "inject=fsync:delay_enter=5000"
    with (
        server.connect() as client,
        traced(server, "-z", "-s0", "-e", calls, "-e", slowly) as trace,
    ):
        for names, expected in cases:
            start = len(trace())
            names.change(client)
            assert steps_in(trace()[start:]) == expected


@pytest.mark.parametrize(
    ("names", "outcomes"),
    [("a", ["new"] * 2), ("ab", ["old"] * 2 + ["new"] * 2)],
    ids=["one name", "two names"],
)
def test_a_kill_at_each_sync_of_the_folder(server, folder, names, outcomes):
    group = Names(names)
    for count, outcome in enumerate(outcomes, 1):
        with server.connect() as client:
            group.change(client)
            kill = f"inject=fsync:signal=KILL:when={count}"
            with traced(server, "-P", folder.path, "-e", kill), pytest.raises(grpc.RpcError):
                group.change(client)
        server.kill()
        server.restart(**FLAGS)
        assert check_all(server, folder, [group]) == [outcome]


@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
def test_a_commit_that_stops_between_two_renames_is_undone(server, folder, fault):
    group = Names("ab")
    with server.connect() as client:
        group.change(client)
        with traced(server, "-e", f"inject={RENAME}:{fault}:when=2"), pytest.raises(grpc.RpcError):
            group.change(client)
    server.kill()
    assert folder.endings().count(LIVE) == (3 if fault == "signal=KILL" else 2)
    server.restart(**FLAGS)
    assert check_all(server, folder, [group]) == ["old"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("fsync:error=EIO", "DISK_ERROR"),
        ("fsync:error=ENOSPC", "DISK_FULL"),
        ("pwrite64:error=EDQUOT", "DISK_FULL"),
    ],
)
def test_a_file_that_cannot_be_written_changes_nothing(server, folder, fault, reason):
    group = Names("a", 1200)
    with server.connect() as client:
        group.change(client)
        with traced(server, "-e", f"inject={fault}"), refused(reason):
            group.change(client)
        assert check_all(server, folder, [group]) == ["old"]
        group.change(client)
        wait_for(lambda: client.memory()[1], 0)


def test_after_a_failed_sync_of_the_folder_nothing_durable_changes(server, folder):
    sound, doubtful = Names("a"), Names("b")
    with server.connect() as client:
        sound.change(client)
        fault = ["-P", folder.path, "-e", "inject=fsync:error=EIO:when=1"]
        with traced(server, *fault), refused("DISK_ERROR", "may or may not"):
            doubtful.change(client)
        for name in "ab":
            for change in (client.delete, lambda ref: client.execute([ROW], outputs=[(0, ref)])):
                with refused("DISK_ERROR", "until the server restarts"):
                    change(named(name))
        client.put("passing", ROW)
        assert (sound.check(client), client.names()) == ("old", ["a", "passing"])
    server.restart(**FLAGS)
    check_all(server, folder, [sound, doubtful])


def held_at(call):
    """Options with which strace holds the server's threads in `call` until it lets go."""
    return "-e", f"trace={call}", "-e", f"inject={call}:delay_enter=60000000"


def test_a_stalled_disk_holds_up_only_the_names_that_it_writes(server, folder):
    group = Names("a", 3000)
    other = np.arange(2 * MIB, dtype=np.int32)
    with server.connect() as client, ThreadPoolExecutor() as pool:
        group.change(client)
        with traced(server, *held_at("pwrite64")) as trace:
            change = pool.submit(group.change, client)
            wait_for(lambda: "pwrite64" in trace(), True)
            deletion = client.start("DeleteTensor", tensor=named("a"))
            assert client.download(named("a"))[0, 0] == 1
            assert_same(client.download(client.resident(other)), other)
            assert (change.done(), deletion.done()) == (False, False)
        change.result()
        deletion.result()
        assert (client.names(), folder.endings()) == ([], [])


def fault_during_a_save(server, folder, group, call):
    """The ended change, or None if the disk was too slow for it to be answered before a restart."""
    with server.connect() as client, ThreadPoolExecutor() as pool:
        group.change(client)
        with traced(server, *held_at(call)) as trace:
            change = pool.submit(group.change, client)
            wait_for(lambda: str(folder.path) in trace(), True)
            began = time.monotonic()
            server.process.send_signal(signal.SIGUSR1)
            wait_for(lambda: "mishap" in server.log(), True)
            with pytest.raises(grpc.RpcError):
                client.add(ROW, ROW)
        failure = change.exception()
    lost = isinstance(failure, grpc.RpcError) and failure.code() == grpc.StatusCode.UNAVAILABLE
    return None if lost and time.monotonic() - began >= FLUSH_SECONDS else change


@pytest.mark.parametrize(
    ("call", "outcome"), [("fallocate", 1), (RENAME, 2)], ids=["early", "late"]
)
def test_a_device_fault_during_a_save_gets_a_true_answer(tmp_path, start_server, call, outcome):
    for attempt in range(5):
        folder, group = DataFolder(tmp_path / f"data{attempt}"), Names("a")
        server = start_server(program=FAULTY_SERVER, data_dir=folder.path, **FLAGS)
        change = fault_during_a_save(server, folder, group, call)
        wait_for(server.starts, 2)
        server.address = re.findall(r"serving gRPC on (\S+)", server.log())[-1]
        found = check_all(server, folder, [group])
        if change:
            break
    assert change, "the save was never answered"
    with refused("DEVICE_FAULT") if outcome == 1 else nullcontext():
        change.result()
    assert (found, group.acknowledged) == (["old"], outcome)
    assert "another server is using it" in run_until_exit(data_dir=folder.path).stderr


def test_a_read_error_is_damage_but_a_want_of_descriptors_is_not(folder, start_server):
    folder.write("w", 1, ROW)
    server = start_server(data_dir=folder.path, **FLAGS)
    with server.connect() as client:
        for fault, reason in ("openat:error=EMFILE", "BUSY"), ("pread64:error=EIO", "DAMAGED_FILE"):
            assert not client.status().damaged_files
            only = ["-P", folder.path, "-P", folder.file_of("w")]
            with traced(server, *only, "-e", f"inject={fault}"), refused(reason):
                client.download(named("w"))


def test_a_limit_on_the_size_of_files(server, folder):
    small, large = Names("a"), Names("a", 600)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    with server.connect() as client:
        small.change(client)
        with refused("DISK_FULL", "File too large"):
            large.change(client)
    assert check_all(server, folder, [small]) == ["old"]


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a 4 MiB file system, which a process holds in a mount namespace of its own."""
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && exec cat'
    (point := tmp_path / "disk").mkdir()
    if not shutil.which("unshare"):
        pytest.skip("unshare is not installed")
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script, point], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no private mounts")
        yield DataFolder(Path(f"/proc/{holder.pid}/root{point}/data"))


def test_a_full_disk(small_disk, start_server):
    server = start_server(data_dir=small_disk.path, **FLAGS)
    groups = [Names(["kept"], 100), Names(["left", "right"], 50)]
    with server.connect() as client:
        for group in groups:
            group.change(client)
        with refused("DISK_FULL", "--data-dir"):
            for number in range(10):
                groups.append(Names([f"filler {number}"], 200))
                groups[-1].change(client)
        with suppress(OSError), (small_disk.path / "telemat-ballast").open("wb", 0) as ballast:
            while True:
                ballast.write(bytes(4096))
        for group in groups:
            with refused("DISK_FULL"):
                group.change(client)
    assert set(check_all(server, small_disk, groups)) == {"old"}

    server.kill()
    server.restart(**FLAGS)
    assert set(check_all(server, small_disk, groups)) == {"old"}
    with server.connect() as client:
        client.delete(named("filler 0"))
        for group in groups[:2]:
            group.change(client)
    server.restart(**FLAGS)
    check_all(server, small_disk, groups[:2])
    server.stop()
