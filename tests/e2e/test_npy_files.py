"""The .npy files that the telemat command reads and refuses."""

import numpy as np
import pytest
from matrix_files import (
    ON_ONE_SERVER,
    assert_all_read_as,
    assert_mentions,
    assert_read_as,
    assert_refused,
    npy_bytes,
    npy_claiming,
    npy_with_header,
)
from reference import assert_same
from samples import random_array, seeded
from tensors import BFLOAT16, DTYPES

pytestmark = ON_ONE_SERVER

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def in_every_form(array):
    big = array.dtype.newbyteorder(">")
    return {
        "plain.npy": npy_bytes(array),
        "version-2.npy": npy_bytes(array, (2, 0)),
        "version-3.npy": npy_bytes(array, (3, 0)),
        "fortran.npy": npy_bytes(np.asfortranarray(array)),
        "big-endian.npy": npy_bytes(array.astype(big)),
        "both.npy": npy_bytes(array.astype(big, order="F")),
    }


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_every_type_version_byte_order_and_layout(telemat, dtype):
    array = random_array(seeded(dtype), dtype, (3, 5, 7))
    notes = assert_all_read_as(telemat, in_every_form(array), array)
    assert not any(notes.values())


@pytest.mark.parametrize(
    ("stored", "largest", "dtype"),
    [
        ("uint16", 2**16 - 1, "int32"),
        ("uint32", 2**32 - 1, "int64"),
        ("uint64", 2**63 - 1, "int64"),
    ],
)
def test_unsigned_types_become_the_next_signed_one(telemat, stored, largest, dtype):
    array = np.array([[0, 1, largest], [largest // 2 + 1, 258, 7]], stored)
    for note in assert_all_read_as(telemat, in_every_form(array), array.astype(dtype)).values():
        assert_mentions(note, stored, dtype)


def test_a_uint64_that_does_not_fit(telemat):
    array = np.uint64([[1, 2, 3], [4, 5, 2**63]])
    assert_refused(telemat, npy_bytes(array), str(2**63), "[1, 2]", "--dtype")
    assert_read_as(telemat, npy_bytes(array), array.astype(np.float64), "--dtype", "float64")


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (2,) * 8], ids=str)
def test_unusual_shapes(telemat, shape):
    array = random_array(seeded(shape), "int16", shape)
    telemat.save(a=array)
    assert_same(telemat.result("eval", "a", "a=a.npy"), array)


def test_headers_from_other_writers(telemat):
    headers = {
        "terse.npy": "{'shape':(6,4),'fortran_order':False,'descr':'<f4'}",
        "python-2.npy": "{'descr': '<f4', 'fortran_order': False, 'shape': (6L, 4L), }",
        "double-quotes.npy": '{"descr": "<f4", "fortran_order": False, "shape": (6, 4,)}',
    }
    files = {name: npy_with_header(text, A.tobytes()) for name, text in headers.items()}
    assert_all_read_as(telemat, files, A.reshape(6, 4))


def test_the_content_decides_and_not_the_name(telemat):
    array = np.int64([[1, 2, 3], [4, 5, 6]])
    files = {"text.npy": "1 2 3\n4 5 6\n", "array.csv": npy_bytes(array), "bare": npy_bytes(array)}
    assert_all_read_as(telemat, files, array)


BAD_FILES = {
    "object": (npy_bytes(np.array([1, "a"], object)), "pickled"),
    "complex": (npy_bytes(A.astype(np.complex64)), "complex64"),
    "text": (npy_bytes(np.array(["a"])), "string"),
    "date": (npy_bytes(np.array(["2024-01-31"], "M8[D]")), "datetime64"),
    "record": (npy_bytes(np.zeros(2, [("x", "<f4"), ("y", "<i4")])), "structured"),
    "empty": (b"", "empty"),
    "cut-in-the-header": (npy_bytes(A)[:40], "cut short"),
    "cut-in-the-data": (npy_bytes(A)[:-1], "cut short"),
    "version-9": (b"\x93NUMPY\x09" + npy_bytes(A)[7:], "version"),
    "no-shape": (npy_with_header("{'descr': '<f4', 'fortran_order': False}", bytes(4)), "header"),
    "negative-length": (npy_claiming((-1,), bytes(4)),),
    "nine-axes": (npy_claiming((1,) * 9, bytes(4)), "axes"),
    "overflow": (npy_claiming((2**32, 2**32)),),
    "a-terabyte-claimed": (npy_claiming((2**38,), bytes(4)), "cut short"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_refused_with_its_fault(telemat, client, case):
    assert_refused(telemat, *BAD_FILES[case])
    assert client.names() == []


def test_a_missing_file_and_a_folder(telemat):
    (telemat.folder / "folder.npy").mkdir()
    for name in ("missing.npy", "folder.npy"):
        assert name in telemat.complaint("reduce", "sum", name)
