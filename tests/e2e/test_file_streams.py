"""Operands that are gzipped or come through a pipe."""

import gzip
import io

import numpy as np
import pytest
import safetensors.numpy
from command_line import CommandLine
from matrix_files import (
    ON_ONE_SERVER,
    assert_all_read_as,
    assert_mentions,
    assert_refused,
    npy_bytes,
    npy_claiming,
    npz_bytes,
    read_together,
    write,
)
from reference import assert_same
from tensors import MIB

pytestmark = ON_ONE_SERVER

A = np.float64([[1.5, -2, 3], [4, 5, 6.25]])
CSV = b"1.5,-2,3\n4,5,6.25\n"
FORMATS = {
    "npy": npy_bytes(A),
    "npz": npz_bytes(np.savez_compressed, x=A),
    "safetensors": safetensors.numpy.save({"x": A}),
    "mtx": b"%%MatrixMarket matrix array real general\n2 3\n1.5\n4\n-2\n5\n3\n6.25\n",
    "csv": CSV,
    "utf-16": CSV.decode().encode("utf-16"),
}


def test_every_format_may_be_gzipped_under_any_name(telemat):
    files = {f"a.{name}.gz": gzip.compress(content) for name, content in FORMATS.items()}
    np.savetxt(telemat.folder / "numpy.txt.gz", A)
    files |= {
        "named-inside.gz": (telemat.folder / "numpy.txt.gz").read_bytes(),
        "unmarked.csv": gzip.compress(CSV),
        "not-gzipped.csv.gz": CSV,
        "two-members.gz": gzip.compress(CSV[:12]) + gzip.compress(CSV[12:]),
    }
    assert_all_read_as(telemat, files, A)


@pytest.mark.parametrize(
    "content",
    [FORMATS["npz"], FORMATS["safetensors"], gzip.compress(FORMATS["mtx"]), CSV],
    ids=["npz", "safetensors", "mtx.gz", "csv"],
)
def test_standard_input(telemat, content):
    assert_same(read_together(telemat, ["-"], stdin=content)[0][0], A)


def test_a_pipe_with_a_path(telemat):
    assert_same(read_together(telemat, ["/dev/stdin"], stdin=npy_bytes(A))[0][0], A)


def test_a_fault_in_standard_input_is_placed(telemat):
    done = telemat.run("put", "x", "-", stdin=b"1.5,2\n3,x\n5,6\n", code=1)
    assert_mentions(done.stderr.decode(), "standard input", "line 2", "column 2")


def test_what_is_too_large_for_memory_goes_through_tmpdir_and_leaves_nothing(telemat, tmp_path):
    array = np.resize(np.arange(251, dtype=np.uint8), (33, MIB))
    write(telemat, {"large.gz": gzip.compress(npy_bytes(array), compresslevel=1)})
    scratch = tmp_path / "scratch"
    command = CommandLine(telemat.address, tmp_path, {"TMPDIR": scratch})
    arguments = ["eval", "x[:, ::4099]", "x=large.gz", "-o", "-"]
    assert_mentions(command.complaint(*arguments), str(scratch))
    scratch.mkdir()
    assert_same(np.load(io.BytesIO(command.run(*arguments).stdout)), array[:, ::4099])
    assert list(scratch.iterdir()) == []


def with_a_wrong_checksum(packed):
    return packed[:-8] + bytes([packed[-8] ^ 1]) + packed[-7:]


BAD_FILES = {
    "cut-after-the-last-row": (gzip.compress(CSV)[:-8], "cut short"),
    "wrong-checksum": (with_a_wrong_checksum(gzip.compress(CSV)), "damaged"),
    "a-terabyte-claimed": (gzip.compress(npy_claiming((2**38,), bytes(4))), "cut short"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_gzip_file_is_refused(telemat, client, case):
    assert_refused(telemat, *BAD_FILES[case])
    assert client.names() == []
