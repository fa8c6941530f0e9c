"""The .npy files that the telemat command reads, writes and refuses."""

import io

import numpy as np
import pytest
from programs import named
from reference import assert_same
from samples import random_array, seeded
from tensors import BFLOAT16, DTYPES

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def encoded(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text, body=b""):
    line = text.encode() + b"\n"
    return b"\x93NUMPY\x01\x00" + len(line).to_bytes(2, "little") + line + body


def with_shape(shape, body=b""):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}", body)


@pytest.fixture
def read(telemat, client):
    """Gives the tensor that the command finds in a file's bytes."""

    def run(content):
        (telemat.folder / "in.npy").write_bytes(content)
        telemat.run("put", "x", "in.npy")
        return client.download(named("x"))

    return run


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_every_type_in_either_byte_order_and_layout(telemat, read, dtype):
    array = random_array(seeded(dtype), dtype, (3, 5, 7))
    assert_same(read(encoded(array)), array)
    assert_same(read(encoded(array.astype(dtype.newbyteorder(">"), order="F"))), array)
    assert_same(telemat.result("get", "x"), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_header_versions(read, version):
    assert_same(read(encoded(A, version)), A)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (2,) * 8], ids=str)
def test_unusual_shapes(telemat, read, shape):
    array = random_array(seeded(shape), "int16", shape)
    assert_same(read(encoded(array)), array)
    assert_same(telemat.result("get", "x"), array)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("{'shape':(6,4),'fortran_order':False,'descr':'<f4'}", id="terse"),
        pytest.param("{'descr': '<f4', 'fortran_order': False, 'shape': (6L, 4L), }", id="old"),
    ],
)
def test_headers_from_other_writers(read, text):
    assert_same(read(with_header(text, A.tobytes())), A.reshape(6, 4))


BAD_FILES = {
    "object": encoded(np.array([1, "a"], object)),
    "complex": encoded(A.astype(np.complex64)),
    "uint16": encoded(A.astype(np.uint16)),
    "uint32": encoded(A.astype(np.uint32)),
    "uint64": encoded(A.astype(np.uint64)),
    "text": encoded(np.array(["a"])),
    "record": encoded(np.zeros(2, [("x", "<f4"), ("y", "<i4")])),
    "empty": b"",
    "not-npy": b"1 2 3\n4 5 6\n",
    "cut-in-the-header": encoded(A)[:40],
    "cut-in-the-data": encoded(A)[:-1],
    "version-9": b"\x93NUMPY\x09" + encoded(A)[7:],
    "no-shape": with_header("{'descr': '<f4', 'fortran_order': False}", bytes(4)),
    "negative-length": with_shape((-1,), bytes(4)),
    "nine-axes": with_shape((1,) * 9, bytes(4)),
    "overflow": with_shape((2**32, 2**32)),
    "a-terabyte-claimed": with_shape((2**38,), bytes(4)),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_refused_by_name(telemat, client, case):
    (telemat.folder / "bad.npy").write_bytes(BAD_FILES[case])
    assert "bad.npy" in telemat.complaint("put", "x", "bad.npy")
    assert client.names() == []


def test_a_missing_file_and_a_folder(telemat):
    (telemat.folder / "folder.npy").mkdir()
    for name in ("missing.npy", "folder.npy"):
        assert name in telemat.complaint("reduce", "sum", name)
