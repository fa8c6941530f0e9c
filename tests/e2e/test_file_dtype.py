"""--dtype, which converts files as they are read."""

import numpy as np
import pytest
import safetensors.numpy
from matrix_files import (
    ON_ONE_SERVER,
    assert_all_read_as,
    assert_read_as,
    assert_refused,
    npy_bytes,
    npz_bytes,
    write,
)
from programs import named
from reference import assert_same
from samples import seeded
from tensors import BFLOAT16

pytestmark = ON_ONE_SERVER


def in_every_format(array):
    entries = "".join(f"{value!r}\n" for value in array.T.ravel().tolist())
    return {
        "a.npy": npy_bytes(array.astype(array.dtype.newbyteorder(">"), order="F")),
        "a.npz": npz_bytes(x=array),
        "a.safetensors": safetensors.numpy.save({"x": array}),
        "a.mtx": "%%MatrixMarket matrix array real general\n{} {}\n".format(*array.shape) + entries,
        "a.csv": "\n".join(",".join(map(repr, row)) for row in array.tolist()),
    }


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_floats_are_rounded_as_numpy_rounds_them(telemat, dtype):
    rng = seeded(dtype)
    array = rng.standard_normal((40, 9)) * 10 ** rng.uniform(-9, 3, (40, 9))
    array[0, :6] = np.nan, -np.inf, -0.0, 1e-60, 65519.9, 1 + 2.0**-11 + 2.0**-30
    assert_all_read_as(telemat, in_every_format(array), array.astype(dtype), "--dtype", dtype)


def test_bfloat16_is_rounded_once(telemat, client):
    tie = 1 + 2.0**-8  # By way of float32, the values on both sides of it would round down.
    write(telemat, {"a.npy": npy_bytes(np.float64([tie - 2.0**-40, tie, tie + 2.0**-40]))})
    telemat.run("put", "x", "a.npy", "--dtype", "bfloat16")
    assert_same(client.download(named("x")), np.array([1, 1, 1 + 2.0**-7], BFLOAT16))


def test_whole_floats_become_integers(telemat):
    array = np.float64([[-128, 127, 0], [1e2, -0.0, 5]])
    assert_all_read_as(telemat, in_every_format(array), array.astype(np.int8), "--dtype", "int8")


def test_a_large_integer_in_text_does_not_pass_through_a_float(telemat):
    expected = np.int64([[2**53 + 1, 1000, 2]])
    assert_read_as(telemat, f"{2**53 + 1},1e3,2.0\n", expected, "--dtype", "int64")


def test_named_tensors_keep_their_type(telemat, client):
    client.put("b", np.float64([0.1]))
    write(telemat, {"a.csv": "0.1\n"})
    result = telemat.result("add", "a.csv", "@b", "--dtype", "float32")
    assert_same(result, np.float32([[0.1]]) + np.float64([0.1]))


MISFITS = {
    "fraction": ("a,b,c\n1,2,3\n4,5.5,6\n", "int32", "line 3", "column 2", "5.5"),
    "too-large": ("1,2,3\n4,5,128\n", "int8", "line 2", "column 3", "128"),
    "overflow": ("1.5,65520\n", "float16", "line 1", "column 2", "65520"),
    "not-a-truth-value": ("0,1,0\n1,2,1\n", "bool", "line 2", "column 2"),
    "negative": (npy_bytes(np.int32([[1, 2, -3], [4, 5, 6]]).T), "uint8", "[2, 0]", "-3"),
    "nan": (npy_bytes(np.float32([1, np.nan])), "int64", "[1]", "nan"),
    "just-too-large": (npy_bytes(np.float64([0, 0, 2**63])), "int64", "[2]"),
    "market": ("%%MatrixMarket matrix array real general\n2 1\n1\n1e39\n", "float32", "[1, 0]"),
}


@pytest.mark.parametrize("case", MISFITS)
def test_a_value_that_does_not_fit_is_refused_with_its_place(telemat, client, case):
    content, dtype, *phrases = MISFITS[case]
    assert_refused(telemat, content, dtype, *phrases, flags=["--dtype", dtype])
    assert client.names() == []
