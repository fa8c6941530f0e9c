"""Durable tensors: restarts, the file format, loading, quotas and damaged files."""

import json
import os
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from backends import BACKENDS, on_backends, on_several_devices
from data_folder import HEADER_BYTES, DataFolder, file_bytes, flip_bit, header_of
from local_client import LocalClient, Memory, assert_error, shared
from locations import ROOT
from open_pipeline import OpenPipeline, job, response_of
from programs import add_node, leased, named, program
from reference import assert_same
from refusals import assert_failed, refused
from server_process import run_until_exit
from tenants import TokensFile
from tensors import DTYPES, KIB, MIB, from_data
from waiting import in_parallel, wait_for

X = np.arange(6, dtype=np.int32).reshape(2, 3)
LARGE = np.arange(2047 * 1021, dtype=np.int32).reshape(2047, 1021)  # Several blocks, none aligned.
LIVE = ".safetensors"
on_cpu = on_backends(cpu=BACKENDS["cpu"])


@pytest.fixture
def folder(tmp_path):
    return DataFolder(tmp_path / "data")


class Node:
    """One server after another on a data folder."""

    def __init__(self, start, stack):
        self._start, self._stack, self.server = start, stack, None

    def start(self, **flags):
        """Stops the server, if there is one, and returns a client of the next."""
        if self.server:
            self.server.stop()
        self.server = self._start(**flags)
        return self.connect()

    def connect(self, **options):
        return self._stack.enter_context(self.server.connect(**options))


@pytest.fixture
def node(backend, folder, start_server):
    defaults = backend.flags | {"data_dir": folder.path, "http": "off"}
    with ExitStack() as stack:
        yield Node(lambda **flags: start_server(**defaults | flags), stack)


def is_loaded(client, name):
    return bool(client.info(named(name)).shards)


def put_large(client, name, array, **placement):
    ref = client.resident(array, **placement)
    client.execute([ref], outputs=[(0, named(name, durable=True) | placement)])
    client.delete(ref)


def test_durable_tensors_come_back_and_others_do_not(node):
    client = node.start(pinned_memory="8MiB")
    arrays = {str(dtype): X.astype(dtype) for dtype in DTYPES} | {
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3), np.float32),
        "../../a/b": X,
        '__metadata__ "行列" \\': X + 1,
    }
    generations = {name: client.put(name, array, durable=True) for name, array in arrays.items()}
    put_large(client, "large", LARGE)
    client.put("passing", X)
    assert not client.info(named("passing")).durable

    client = node.start(pinned_memory="8MiB")
    assert client.names() == sorted([*arrays, "large"])
    for name, array in arrays.items():
        info = client.info(named(name))
        assert (info.durable, info.generation) == (True, generations[name])
        assert_same(client.download(named(name)), array)
    assert client.reduce("sum", named("large")) == LARGE.sum(dtype=np.int64)
    assert_same(client.download(named("large")), LARGE)


@on_several_devices()
def test_a_sharded_tensor_comes_back_sharded(node):
    put_large(node.start(), "w", LARGE, shard=True)
    client = node.start()
    assert_same(client.download(named("w")), LARGE)
    assert len(client.info(named("w")).shards) == len(client.status().devices)
    assert_same(node.start(devices="cpu").download(named("w")), LARGE)


@on_cpu
def test_only_a_use_loads_a_tensor_and_all_users_share_the_load(node):
    put_large(node.start(), "w", LARGE)
    client = node.start()
    client.call(
        "Execute",
        program=program([named("w"), 1], [add_node(0, 1)], [(2, named("y"))]),
        explain=True,
    )
    assert (client.names(), is_loaded(client, "w"), client.memory()) == (["w"], False, (0, 0))
    assert set(in_parallel(lambda _: int(client.reduce("max", named("w"))), range(8))) == {
        LARGE.max()
    }
    assert is_loaded(client, "w")
    assert LARGE.nbytes <= client.memory()[0] < 2 * LARGE.nbytes


@on_cpu
def test_replacing_keeps_a_name_durable_and_deleting_ends_that(node, folder):
    client = node.start()
    first = client.put("kept", X, durable=True)
    (result,) = client.execute([X + 1], outputs=[(0, named("kept", if_generation=first))])
    assert result.durable
    with refused("GENERATION_MISMATCH"):
        client.put("kept", X + 2, if_generation=first)
    client.put("gone", X, durable=True)
    client.delete(named("gone"))
    client.put("gone", X)
    assert folder.endings() == [LIVE]
    client = node.start()
    assert client.names() == ["kept"]
    assert_same(client.download(named("kept", generation=result.generation)), X + 1)


@on_cpu
def test_of_racing_conditional_writes_one_wins_and_the_last_write_is_the_one_on_disk(node):
    client = node.start()
    pipeline = OpenPipeline(client)
    writes = [(0, named("w", durable=True, if_generation=0))]
    replies = pipeline.run(*(job([X + i], outputs=writes) for i in range(8)))
    losers = [reply for reply in replies if reply.HasField("error")]
    assert len(losers) == 7
    for reply in losers:
        assert_failed(reply, "GENERATION_MISMATCH")

    both = [[(0, named(name, durable=True)) for name in order] for order in ("vw", "wv")]
    replies = pipeline.run(*(job([X + i], outputs=both[i % 2]) for i in range(16)))
    last = np.argmax([response_of(reply).results[0].generation for reply in replies])
    pipeline.finish()
    client = node.start()
    for name in "vw":
        assert_same(client.download(named(name)), X + np.int32(last))


@on_cpu
def test_a_job_keeps_the_value_that_was_replaced_while_it_loaded(node, folder):
    put_large(node.start(), "w", LARGE)
    pipeline = OpenPipeline(node.start())
    read = job([named("w")], [{"operands": [0], "reduce": {"op": "REDUCE_OP_MAX"}}])
    old, _ = map(response_of, pipeline.run(read, job([X], outputs=[(0, named("w"))])))
    assert from_data(old.results[0].data) == LARGE.max()
    pipeline.finish()
    wait_for(folder.endings, [LIVE])


@on_cpu
def test_idle_durable_tensors_make_way_for_a_load(node, folder):
    for generation, name in enumerate("ab", 1):
        folder.write(name, generation, LARGE)
    client = node.start(device_memory="12MiB")
    held = leased(client.open_lease(), 1)
    client.execute([named("a")], outputs=[(0, held)])
    with refused("OUT_OF_MEMORY", 'cannot load "b"'):
        client.download(named("b"))
    client.delete(held)
    for name, other in ("ba", "ab"):
        assert client.reduce("sum", named(name)) == LARGE.sum(dtype=np.int64)
        assert (is_loaded(client, name), is_loaded(client, other)) == (True, False)


@on_cpu
def test_a_value_under_two_durable_names_makes_way_too(node, folder):
    for generation, name in enumerate("ab", 1):
        folder.write(name, generation, LARGE + generation)
    client = node.start(device_memory="12MiB")
    client.put("twin", named("a"), durable=True)
    assert [client.reduce("min", named(name)) for name in ("b", "twin")] == [2, 1]


@on_cpu
@pytest.mark.parametrize("spill", ["0", "64MiB"])
def test_loads_that_do_not_fit_together_take_turns(node, folder, spill):
    for generation, name in enumerate("abcde", 1):
        folder.write(name, generation, LARGE + generation)
    client = node.start(device_memory="12MiB", spill_memory=spill)
    pipeline = OpenPipeline(client)
    least = [{"operands": [0], "reduce": {"op": "REDUCE_OP_MIN"}}]
    *reads, both, _ = pipeline.run(
        *(job([named(name)], least) for name in "abbc"),
        job([named("d"), named("e")], [add_node(0, 1)], [(2, named("sum"))]),
        job([X], outputs=[(0, named("c"))]),  # The job that waits still reads the old one.
    )
    assert [from_data(response_of(read).results[0].data) for read in reads] == [1, 2, 2, 3]
    assert_failed(both, "OUT_OF_MEMORY")
    pipeline.finish()
    wait_for(folder.endings, [LIVE] * 5)


@on_cpu
def test_loads_wait_for_spills_and_spilled_tensors_can_be_saved(node, folder):
    for generation, name in enumerate("abc", 1):
        folder.write(name, generation, LARGE + generation)
    client = node.start(device_memory="12MiB", spill_memory="64MiB")
    for generation, name in enumerate("abc", 1):
        assert client.reduce("min", named(name)) == generation
    assert client.status().spilled_bytes > 0
    for name in "cab":
        client.put(name * 2, named(name), durable=True)
    client = node.start()
    for generation, name in enumerate("abc", 1):
        assert_same(client.download(named(name * 2)), LARGE + generation)


@on_cpu
def test_generations_go_on_rising_when_the_clock_has_gone_back(node, folder):
    future = 2**60
    folder.write("w", future, X)
    client = node.start()
    client.delete(named("w"))
    last = client.put("passing", X)
    node.server.kill()
    assert future < last < node.start().put("w", X)


def test_durable_needs_a_data_folder(client):
    before = client.finished_jobs()
    with refused("NO_DATA_DIR", '"w"', "--data-dir"):
        client.execute([X, 1], [add_node(0, 1)], [(2, named("w", durable=True))])
    assert (client.finished_jobs(), client.names()) == (before, [])


@on_cpu
def test_one_server_to_a_folder(node, folder):
    client = node.start()
    second = run_until_exit(data_dir=folder.path)
    assert second.returncode == 1
    assert "another server is using it" in second.stderr and str(folder.path) in second.stderr
    client.put("w", X, durable=True)


@on_cpu
def test_the_folder_is_made_if_it_can_be(node, tmp_path):
    node.start(data_dir=tmp_path / "a" / "b").put("w", X, durable=True)
    assert (tmp_path / "a" / "b").stat().st_mode & 0o077 == 0
    failed = run_until_exit(data_dir=tmp_path / "a" / "b" / "telemat.lock")
    assert (failed.returncode, "Not a directory" in failed.stderr) == (1, True)


@on_cpu
def test_a_file_is_what_the_docs_say_and_safetensors_reads_it(node, folder):
    safetensors = pytest.importorskip("safetensors")
    client = node.start()
    put_large(client, "w", LARGE)
    expected = header_of(LARGE, "w", client.info(named("w")).generation)
    assert json.loads(folder.file_of("w").read_bytes()[8:HEADER_BYTES]) == expected
    with safetensors.safe_open(folder.file_of("w"), "np") as file:
        assert file.metadata() == expected["__metadata__"]
        assert_same(file.get_tensor("tensor"), LARGE)


@on_cpu
def test_format_version_1_still_opens(node, folder):
    shutil.copytree(ROOT / "tests" / "fixtures" / "durable_v1", folder.path, dirs_exist_ok=True)
    client = node.start(devices="cpu:2")
    assert client.names() == ["weights", "行列"]
    assert_same(client.download(named("weights")), X.astype(np.float32) / 2)
    assert_same(client.download(named("行列")), X.astype(np.int16) - 3)
    assert [len(client.info(named(name)).shards) for name in client.names()] == [1, 2]


def damage_files(folder):
    """Writes a damaged file for each of several names. Returns what is said of each."""

    def write(name, change=lambda contents: contents, **fields):
        path = folder.write(name, 7, X, **fields)
        path.write_bytes(change(path.read_bytes()))

    write("cut", lambda contents: contents[:-1])
    write("long", lambda contents: contents + b"\n")
    write("headless", lambda contents: contents[:30])
    write("blank", lambda _: b"")
    write("text", lambda _: b"not a tensor at all")
    write("garbled", lambda contents: contents[:9] + b"\xff" + contents[10:])
    write("reshaped", lambda contents: contents.replace(b"[2, 3]", b"[3, 2]"))
    write("retyped", lambda contents: contents.replace(b"I32", b"F32"))
    write("newer", version=2)
    write("foreign", lambda _: file_bytes({"tensor": header_of(X, "foreign", 7)["tensor"]}, X))
    write("moved", lambda _: file_bytes(header_of(X, "moved", 7, tenant="other"), X))
    folder.path_for("folder", 7).mkdir()
    os.mkfifo(folder.path_for("pipe", 7))
    folder.path_for("dangling", 7).symlink_to("nowhere")
    return {
        "cut": '23 bytes of elements, and "cut" takes 24',
        "long": "25 bytes of elements",
        "headless": "ends within its header",
        "blank": "ends within its header",
        "text": "does not start with the length of a header",
        "garbled": "not a JSON object",
        "reshaped": "header does not match its checksum",
        "retyped": "header does not match its checksum",
        "newer": "format version 2",
        "foreign": "no valid telemat_format",
        "moved": "another tensor",
        "folder": "not a regular file",
        "pipe": "not a regular file",
        "dangling": "unreadable",
    }


@on_cpu
def test_damaged_files_are_reported_and_left_alone_and_the_rest_are_served(node, folder):
    faults = damage_files(folder)
    folder.write("sound", 8, X)
    for foreign in ("notes.tmp", "model.safetensors", "telemat-undo-me"):
        (folder.path / foreign).write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in folder.path.iterdir()}
    client = node.start()
    assert client.names() == ["sound"]
    assert_same(client.download(named("sound")), X)
    reported = client.status().damaged_files
    assert len(reported) == len(faults)
    for name, fault in faults.items():
        file = folder.path_for(name, 7).name
        assert any(file in line and fault in line for line in reported), name
        assert f"damaged file {file}" in node.server.log()
        for use in (client.info, client.download, lambda ref: client.add(ref, 1)):
            with refused("DAMAGED_FILE", f'"{name}"', file, fault):
                use(named(name))
    node.server.stop()
    assert {
        path: path.is_file() and path.read_bytes() for path in before if os.path.lexists(path)
    } == before


def test_damaged_elements_reach_nobody(node, folder):
    uses = {
        "job": lambda client, ref: client.reduce("sum", ref),
        "kept": lambda client, ref: client.put("copy", ref, durable=True),
        "download": lambda client, ref: next(client.start_download(ref, size_bytes=8)),
    }
    for generation, name in enumerate([*uses, "shared"], 1):
        flip_bit(folder.write(name, generation, LARGE), -5 * MIB)
    client = node.start()
    assert not client.status().damaged_files
    for name, use in uses.items():
        for _ in range(2):
            with refused("DAMAGED_FILE", f'"{name}"', folder.file_of(name).name, "checksum"):
                use(client, named(name))
    with LocalClient.of(client) as local:
        target = shared(local.attach(Memory(4 * KIB)), 0, 8)
        reply = local.call(
            download={"tensor": named("shared"), "target": target, "provisional": True}
        )
        assert_error(reply, "DAMAGED_FILE", '"shared"')
    assert len(client.status().damaged_files) == 4
    assert folder.file_of("job").name in node.server.log()
    wait_for(client.memory, (0, 0))
    assert (folder.endings(), "copy" in client.names()) == ([LIVE] * 4, False)


@on_cpu
def test_replacing_or_deleting_a_damaged_tensor_sets_its_file_aside(node, folder):
    flip_bit(folder.write("header", 1, X), 20)
    flip_bit(folder.write("elements", 2, X), -1)
    kept = {path.with_suffix(".damaged"): path.read_bytes() for path in folder.path.iterdir()}
    client = node.start()
    with refused("DAMAGED_FILE"):
        client.download(named("elements"))
    with refused("GENERATION_MISMATCH", "generation 1"):
        client.put("header", X + 1, if_generation=0)
    client.put("header", X + 1)
    client.delete(named("elements"))
    assert not client.status().damaged_files
    assert node.server.log().count("set aside") == 2
    client = node.start()
    assert (client.names(), list(client.status().damaged_files)) == (["header"], [])
    assert_same(client.download(named("header")), X + 1)
    assert {path: path.read_bytes() for path in kept} == kept


@on_cpu
def test_a_replaced_tensor_does_not_stand_in_for_its_damaged_successor(node, folder):
    folder.write("w", 9, X)
    successor = folder.write("w", 10, X + 1)
    successor.write_bytes(b"")
    with refused("DAMAGED_FILE"):
        node.start().download(named("w"))
    successor.unlink()
    assert (node.start().names(), folder.endings()) == ([], [".damaged"])


@on_cpu
def test_tenants_have_their_own_files_quotas_and_damage(node, folder, tmp_path):
    tokens = TokensFile(tmp_path)
    terms = {"a": ["--disk-quota", "1MiB"], "b": ["--memory-quota", "12MiB"], "root": ["--admin"]}
    secrets = [tokens.add(tenant, *flags) for tenant, flags in terms.items()]
    folder.write("broken", 1, X, tenant="b").write_bytes(b"")
    for generation, name in enumerate("xy", 2):
        folder.write(name, generation, LARGE, tenant="b")
    node.start(tokens=tokens.path)
    a, b, root = (node.connect(token=secret) for secret in secrets)
    assert [len(each.status().damaged_files) for each in (a, b, root)] == [0, 1, 1]
    with refused("NAME_NOT_FOUND"):
        a.info(named("broken"))
    with refused("NOT_ADMIN"):
        a.call("ListTensors", tenant="b")
    assert [info.name for info in root.call("ListTensors", tenant="b").tensors] == ["x", "y"]

    block = np.ones(600 * KIB, np.uint8)
    for value in (block, block + 1):
        a.put("x", value, durable=True)
    assert a.status().tenants[0].disk_used_bytes == folder.file_of("x", "a").stat().st_size
    before = root.finished_jobs()
    with refused("QUOTA_EXCEEDED", "disk quota of 1 MiB"):
        a.put("y", block, durable=True)
    assert root.finished_jobs() == before
    a.delete(named("x"))

    # A job that waits for its operand holds its part of the quota until it ends.
    pipeline, absent = OpenPipeline(a), leased(a.open_lease(), 1)
    operand = absent | {"type": {"dtype": "DTYPE_UINT8", "shape": block.shape}}
    tags = pipeline.send(job([operand], outputs=[(0, named("z", durable=True))]))
    pipeline.wait_until_accepted()
    with refused("QUOTA_EXCEEDED"):
        a.put("y", block, durable=True)
    a.delete(absent)
    assert_failed(*pipeline.replies(tags), "ID_NOT_FOUND")
    pipeline.finish()
    a.put("y", block, durable=True)

    for name in "xy":  # The second takes the first's place within the memory quota.
        assert b.reduce("max", named(name)) == LARGE.max()
    assert (is_loaded(b, "x"), is_loaded(a, "y")) == (False, True)


@on_cpu
def test_one_tenant_cannot_take_all_the_names(node, tmp_path):
    tokens = TokensFile(tmp_path)
    secrets = [tokens.add(tenant) for tenant in "ab"]
    node.start(tokens=tokens.path, max_tensors=8)
    a, b = (node.connect(token=secret) for secret in secrets)
    for name in "wxyz":
        a.put(name, X, durable=name < "y")
    with refused("LIMIT_EXCEEDED", "--max-tensors"):
        a.put("more", X, durable=True)
    a.put("w", X + 1)
    b.put("w", X, durable=True)
