"""Output files: how their format is chosen, and that they appear whole or not at all."""

import gzip
import io
import stat
import subprocess

import numpy as np
import pytest
from locations import COMMAND, clean_environment
from matrix_files import ON_ONE_SERVER, assert_mentions, write
from reference import assert_same
from rpc_client import DEADLINE_SECONDS

pytestmark = ON_ONE_SERVER

A = np.float32([[0.1, -2, 1e30], [np.nan, -np.inf, -0.0]])
CSV = b"0.1,-2.0,1e+30\nnan,-inf,-0.0\n"


@pytest.fixture(autouse=True)
def stored(client):
    client.put("a", A)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["out.CSV"], CSV),
        (["out.dat"], CSV.replace(b",", b" ")),
        (["out.npy", "--format", "tsv"], CSV.replace(b",", b"\t")),
    ],
    ids=["extension", "spaces", "format"],
)
def test_text_is_short_and_floats_keep_their_point(telemat, arguments, text):
    telemat.run("get", "a", "-o", *arguments)
    assert contents(telemat.folder) == {arguments[0]: text}


def test_a_format_with_no_file_goes_to_standard_output(telemat):
    german = telemat.run("get", "a", "--format", "csv2").stdout
    assert german == b"0,1;-2,0;1e+30\nnan;-inf;-0,0\n"
    assert gzip.decompress(telemat.run("get", "a", "--format", "csv.gz").stdout) == CSV


def test_gzip_and_a_name_with_no_extension(telemat):
    telemat.run("get", "a", "-o", "out.npy.gz")
    telemat.run("get", "a", "-o", "out")
    files = contents(telemat.folder)
    assert gzip.decompress(files["out.npy.gz"]) == files["out"]
    assert_same(np.load(io.BytesIO(files["out"])), A)


def test_text_has_no_keys(telemat):
    assert "key" in telemat.complaint("get", "a", "-o", "out.csv:x", code=2).lower()


def test_a_vector_is_a_column(telemat, client):
    client.put("v", np.int8([1, -2, 3]))
    assert telemat.lines("get", "v", "--format", "csv") == ["1", "-2", "3"]
    banner, *rest = telemat.lines("get", "v", "--format", "mtx")
    assert banner == "%%MatrixMarket matrix array integer general"
    assert rest == ["3 1", "1", "-2", "3"]


def test_three_axes_do_not_fit_in_text(telemat):
    write(telemat, {"out.csv": "kept"})
    assert_mentions(telemat.complaint("eval", "ones((2, 2, 2))", "-o", "out.csv"), "axes")
    assert contents(telemat.folder) == {"out.csv": b"kept"}


@pytest.mark.parametrize(
    ("output", "code"), [("out.xlsx", 2), ("nowhere/out.csv", 1), ("folder.csv", 1)]
)
def test_the_path_and_the_format_are_checked_before_the_job_runs(telemat, client, output, code):
    (telemat.folder / "folder.csv").mkdir()
    failing = ["eval", "a[i]", "a=@a", "i=@outside"]  # Only running it can show that.
    client.put("outside", np.int64([9]))
    assert_mentions(telemat.complaint(*failing, "-o", output, code=code), output)
    assert [path.name for path in telemat.folder.rglob("*")] == ["folder.csv"]


@pytest.mark.parametrize(("output", "signal"), [("old.csv", "ignore"), ("new.npz", "default")])
def test_a_write_that_ends_half_way_leaves_no_trace(telemat, output, signal):
    """A limit on the size of files fails the write, as a full disk would, or kills the writer."""
    write(telemat, {"old.csv": CSV})
    limits = ["prlimit", "--fsize=100000", "--core=0", "env", f"--{signal}-signal=XFSZ"]
    noise = "normal((200, 200), seed=0)"
    done = subprocess.run(
        [*limits, COMMAND, "eval", noise, "-o", output, "--shared-memory", "off"],
        cwd=telemat.folder,
        env=clean_environment({"TELEMAT_SERVER": telemat.address}),
        capture_output=True,
        timeout=DEADLINE_SECONDS,
    )
    assert done.returncode != 0
    if signal == "ignore":
        assert_mentions(done.stderr.decode(), output, "too large")
    assert contents(telemat.folder) == {"old.csv": CSV}


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(telemat):
    target, link = telemat.folder / "target.csv", telemat.folder / "link.csv"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target.name)
    with target.open() as reader:
        telemat.run("get", "a", "-o", "link.csv")
        assert reader.read() == "old"
    assert link.is_symlink()
    assert contents(telemat.folder) == {"target.csv": CSV, "link.csv": CSV}
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_pipe_with_a_path_is_written_in_place(telemat):
    assert telemat.run("get", "a", "-o", "/dev/fd/1", "--format", "csv").stdout == CSV
