"""The telemat command: its operations, its printing and its exit codes."""

import io
import json

import numpy as np
import pytest
from command_line import CommandLine
from placement import devices_of
from programs import named
from reference import REDUCTIONS, assert_product, assert_reduction, assert_same
from samples import random_array, reduction_operand, seeded

A = np.float32([[1, 2, 3], [4, 5, 6]])


def test_add(telemat):
    telemat.save(a=A, b=np.int8([10, 20, 30]))
    assert_same(telemat.result("add", "a.npy", "b.npy"), A + np.int8([10, 20, 30]))


@pytest.mark.parametrize("verb", ["matmul", "mul"])
def test_matmul_and_its_alias(telemat, verb):
    telemat.save(a=A, b=A.T.copy())
    assert_same(telemat.result(verb, "a.npy", "b.npy"), A @ A.T)


@pytest.mark.parametrize(
    ("dtype", "flags", "options"),
    [
        ("float32", ["--transpose-a"], {"transpose_a": True}),
        ("float32", ["--transpose-b"], {"transpose_b": True}),
        ("int8", ["--out-dtype", "int32"], {"out_dtype": "int32"}),
        ("float16", ["--out-dtype", "float32"], {"out_dtype": "float32"}),
        ("float32", ["--precision", "native"], {"precision": "native"}),
        ("float32", ["--precision", "tf32"], {"precision": "tf32"}),
    ],
)
def test_matmul_options(telemat, dtype, flags, options):
    a, b = random_array(seeded(flags), dtype, (2, 72, 72))
    telemat.save(a=a, b=b)
    assert_product(telemat.result("matmul", "a.npy", "b.npy", *flags), a, b, **options)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduce(telemat, op):
    array = reduction_operand(seeded(op), op, "float32", (4, 5, 6))
    telemat.save(a=array)
    assert_reduction(telemat.result("reduce", op, "a.npy", "--axis", 1), op, array, [1])


def test_reduce_options(telemat):
    array = random_array(seeded("options"), "float64", (4, 5, 6))
    telemat.save(a=array)
    flags = ["--axis", 0, "--axis", -1, "--keepdims", "--ddof", 1]
    assert_reduction(
        telemat.result("reduce", "var", "a.npy", *flags), "var", array, [0, 2], True, 1
    )
    assert_reduction(telemat.result("reduce", "--axis", 0, "sum", "a.npy"), "sum", array, [0])
    assert_reduction(telemat.result("reduce", "sum", "a.npy"), "sum", array)


def test_files_larger_than_a_message(telemat):
    array = random_array(seeded("big"), "float32", (2500, 2001))
    telemat.save(a=array)
    assert_same(telemat.result("add", "a.npy", "a.npy"), array + array)
    telemat.run("put", "big", "a.npy")
    assert_same(telemat.result("get", "big"), array)


def test_a_result_is_printed_one_row_a_line(telemat):
    telemat.save(a=np.int32([[1, -2, 3], [40, 50, 60]]), small=np.int8([[33, -33]]))
    assert telemat.lines("add", "a.npy", "a.npy") == ["2 -4 6", "80 100 120"]
    assert telemat.lines("add", "small.npy", "small.npy") == ["66 -66"]
    assert telemat.lines("reduce", "sum", "a.npy", "--axis", 0) == ["41 48 63"]
    assert telemat.lines("reduce", "sum", "a.npy") == ["152"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_printed_floats_are_short_and_read_back_exactly(telemat, client, dtype):
    client.put("short", np.array([[0.1, -2.5]], dtype))
    assert telemat.lines("get", "short") == ["0.1 -2.5"]
    array = random_array(seeded(dtype), dtype, (5, 7))
    array[0, :5] = np.nan, np.inf, -np.inf, 1e-30, 1e30
    client.put("long", array)
    assert_same(np.loadtxt(telemat.lines("get", "long"), dtype), array)


def test_standard_input_and_output(telemat):
    telemat.save(a=A)
    done = telemat.run(
        "add", "-", "a.npy", "-o", "-", stdin=(telemat.folder / "a.npy").read_bytes()
    )
    assert_same(np.load(io.BytesIO(done.stdout)), A + A)


def test_names_as_operands_and_outputs(telemat, client):
    telemat.save(a=A)
    telemat.run("put", "a", "a.npy")
    telemat.run("add", "@a", "a.npy", "-o", "@doubled")
    assert_same(client.download(named("doubled")), A + A)
    assert_same(telemat.result("matmul", "@doubled", "@a", "--transpose-b"), 2 * A @ A.T)


def test_put_ls_and_rm(telemat, client):
    assert telemat.lines("ls") == []
    telemat.save(a=A)
    for name in ("w/2", "x", "w/1"):
        telemat.run("put", name, "a.npy")
    rows = [line.split("\t") for line in telemat.lines("ls")]
    assert [row[0] for row in rows] == ["w/1", "w/2", "x"]
    for name, described, size, generation, devices in rows:
        assert described == "float32[2, 3]"
        assert size.split()[0] == "24"
        assert int(generation) == client.info(named(name)).generation
        assert [int(devices)] == devices_of(client.info(named(name)))
    telemat.run("rm", "w/1")
    assert [line.split("\t")[0] for line in telemat.lines("ls", "w/")] == ["w/2"]


def test_ls_reads_every_page(telemat, client):
    names = [f"n{i:04}" for i in range(1003)]
    client.execute([A], outputs=[(0, named(name)) for name in names])
    assert [line.split("\t")[0] for line in telemat.lines("ls")] == names


def test_a_conditional_put(telemat, client):
    telemat.save(a=A, b=A + 1)
    telemat.run("put", "x", "a.npy", "--if-generation", 0)
    assert "generation" in telemat.complaint("put", "x", "b.npy", "--if-generation", 0).lower()
    assert_same(client.download(named("x")), A)
    telemat.run("put", "x", "b.npy", "--if-generation", client.info(named("x")).generation)
    assert_same(client.download(named("x")), A + 1)


def test_status(telemat, client):
    device = client.status().devices[0]
    assert device.name in "\n".join(telemat.lines("status"))
    entry = json.loads(telemat.run("status", "--json").stdout)["devices"][0]
    assert (entry["name"], entry["backend"]) == (device.name, device.backend)
    assert entry["memory_total_bytes"] == device.memory_total_bytes


def test_the_server_flag_wins_over_the_environment(server, client, dead_address, tmp_path):
    client.put("x", np.int32(7))
    telemat = CommandLine(dead_address, tmp_path)
    assert telemat.lines("--server", server.address, "get", "x") == ["7"]


def test_failed_jobs_exit_1_and_say_why(telemat):
    telemat.save(a=A)
    assert "[2, 3]" in telemat.complaint("matmul", "a.npy", "a.npy")
    assert "axis" in telemat.complaint("reduce", "sum", "a.npy", "--axis", 5)
    for arguments in (["get", "absent"], ["rm", "absent"], ["add", "a.npy", "@absent"]):
        assert "absent" in telemat.complaint(*arguments)


def test_a_failure_leaves_the_output_file_untouched(telemat):
    telemat.save(a=A, out=A + 1)
    before = {path.name: path.read_bytes() for path in telemat.folder.iterdir()}
    for arguments in (["matmul", "a.npy", "a.npy"], ["get", "absent"], ["add", "a.npy", "no.npy"]):
        telemat.complaint(*arguments, "-o", "out.npy")
    assert {path.name: path.read_bytes() for path in telemat.folder.iterdir()} == before


def test_an_operand_may_be_the_output(telemat):
    telemat.save(a=A)
    telemat.run("add", "a.npy", "a.npy", "-o", "a.npy")
    assert_same(telemat.load("a.npy"), A + A)


def test_an_output_that_cannot_be_written(telemat):
    telemat.save(a=A)
    assert "nowhere/c.npy" in telemat.complaint("add", "a.npy", "a.npy", "-o", "nowhere/c.npy")


@pytest.mark.parametrize("arguments", ["status", "ls", "add a.npy a.npy", "put x a.npy"])
def test_no_server(dead_address, tmp_path, arguments):
    telemat = CommandLine(dead_address, tmp_path)
    telemat.save(a=A)
    assert dead_address in telemat.complaint(*arguments.split())


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "divide a.npy a.npy",
        "add a.npy",
        "add a.npy a.npy a.npy",
        "add a.npy a.npy --no-such-flag",
        "reduce median a.npy",
        "reduce sum a.npy --axis first",
        "matmul a.npy a.npy --precision roughly",
        "matmul a.npy a.npy --out-dtype complex64",
        "--device first add a.npy a.npy",
        "--device -1 add a.npy a.npy",
        "put x",
        "rm",
    ],
)
def test_wrong_usage_exits_2(dead_address, tmp_path, arguments):
    telemat = CommandLine(dead_address, tmp_path)
    telemat.save(a=A)
    assert telemat.run(*arguments.split(), code=2).stderr


def test_help_lists_the_operations(dead_address, tmp_path):
    text = CommandLine(dead_address, tmp_path).run("--help").stdout.decode()
    for verb in ("add", "matmul", "reduce", "put", "get", "ls", "rm", "status"):
        assert verb in text
