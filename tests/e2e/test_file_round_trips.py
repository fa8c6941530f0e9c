"""What the command writes, in any format and type, reads back to the same bits."""

import numpy as np
import pytest
import safetensors.numpy
from matrix_files import ON_ONE_SERVER, assert_mentions
from programs import named
from reference import assert_same
from samples import random_array, seeded, special_values
from tensors import BFLOAT16, DTYPES, FLOATS

pytestmark = [ON_ONE_SERVER, pytest.mark.parametrize("dtype", DTYPES, ids=str)]

# These differ from CSV only in their signs, so the types take turns with them.
DIALECTS = ["tsv", "txt", "csv2"]


def sample(dtype):
    """Every bit pattern of a 16-bit type. For others, random patterns and the type's edges."""
    rng = seeded("round trip", dtype)
    if dtype.itemsize == 2:
        return rng.permutation(2**16).astype(np.uint16).view(dtype).reshape(512, 128)
    bits = np.bool_ if dtype == np.bool_ else f"i{dtype.itemsize}"
    array = random_array(rng, bits, (rng.integers(50, 99), rng.integers(20, 49))).view(dtype)
    edges = special_values(dtype)
    array.flat[rng.choice(array.size, len(edges), replace=False)] = edges
    return array


def read_back(telemat, client, files, *flags):
    """The files, joined on the server, where a bfloat16 stays one."""
    names = [f"x{index}" for index in range(len(files))]
    bindings = [f"{name}={file}" for name, file in zip(names, files, strict=True)]
    telemat.run("eval", f"concatenate([{', '.join(names)}])", *bindings, *flags, "-o", "@back")
    return client.download(named("back"))


def test_binary_formats(telemat, client, dtype):
    array = sample(dtype)
    client.put("a", array)
    files = ["a.npy", "a.npz", "a.safetensors"]
    notes = [telemat.run("get", "a", "-o", name).stderr.decode() for name in files]

    widened = dtype == BFLOAT16
    for stored in (telemat.load("a.npy"), telemat.load("a.npz")["arr_0"]):
        assert_same(stored, array.astype(np.float32) if widened else array)
    stored = safetensors.numpy.load_file(telemat.folder / "a.safetensors")["tensor"]
    assert_same(stored, array)
    assert stored.tobytes() == array.tobytes()

    if widened:
        assert_mentions(notes[0], "float32")
        assert_same(read_back(telemat, client, files[:1], "--dtype", dtype), array)
        files = ["a.safetensors"]
    back = read_back(telemat, client, files)
    assert_same(back, np.concatenate([array] * len(files)))
    assert back.tobytes() == array.tobytes() * len(files), "a NaN has changed"


def test_text_formats(telemat, client, dtype):
    array = sample(dtype)
    client.put("a", array)
    telemat.run("get", "a", "-o", "a.csv")
    telemat.run("get", "a", "-o", "a.mtx")
    telemat.run("get", "a", "-o", "other", "--format", DIALECTS[DTYPES.index(dtype) % 3])

    if dtype != np.bool_:
        wide = np.float64 if dtype in FLOATS else np.int64
        rows = np.loadtxt(telemat.folder / "a.csv", wide, delimiter=",")
        assert_same(rows.astype(dtype), array)
        entries = np.loadtxt(telemat.folder / "a.mtx", wide, comments="%", usecols=0)[1:]
        assert_same(entries.astype(dtype), array.T.ravel())

    flags = [] if dtype in (np.int64, np.float64) else ["--dtype", dtype]
    back = read_back(telemat, client, ["a.csv", "a.mtx", "other"], *flags)
    assert_same(back, np.concatenate([array] * 3))
