"""Files that hold arrays under keys: .npz, other zip archives and safetensors."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from matrix_files import (
    ON_ONE_SERVER,
    assert_all_read_as,
    assert_mentions,
    assert_read_as,
    assert_refused,
    npy_bytes,
    npy_claiming,
    npz_bytes,
    read_together,
    safetensors_claiming,
    write,
    zip_bytes,
)
from reference import assert_same

pytestmark = ON_ONE_SERVER

A = np.float64([[1.5, -2, 3], [4, 5, 6.25]])
CSV = "1.5,-2,3\n4,5,6.25\n"
SEVERAL = {"bias": A, "fc1.weight": A + 1, "block/0:out": A + 2, "größe": A + 3}


def test_keys_pick_arrays(telemat):
    files = {
        "stored.npz": npz_bytes(**SEVERAL),
        "compressed.npz": npz_bytes(np.savez_compressed, **SEVERAL),
        "model.safetensors": safetensors.numpy.save(SEVERAL, {"format": "pt"}),
    }
    files["model.gz"] = gzip.compress(files["model.safetensors"])
    write(telemat, files)
    arrays, _ = read_together(telemat, [f"{name}:{key}" for name in files for key in SEVERAL])
    assert_same(arrays, np.stack(list(SEVERAL.values()) * len(files)))


def test_a_single_array_needs_no_key(telemat):
    files = {
        "one.npz": npz_bytes(x=A),
        "fortran.npz": npz_bytes(np.savez_compressed, x=A.astype(">f8", order="F")),
        "one.safetensors": safetensors.numpy.save({"x": A}),
        "metadata.bin": safetensors.numpy.save({"x": A}, {"format": "pt"}),
        "table.zip": zip_bytes({"table.csv": CSV}),
        "folder.zip": zip_bytes({"data/": "", "data/table.csv": CSV}),
        "finder.zip": zip_bytes({"table.csv": CSV, "__MACOSX/._table.csv": b"\0\5\26\7"}),
    }
    assert_all_read_as(telemat, files, A)


def test_other_arrays_may_be_of_types_that_are_refused(telemat):
    arrays = {"wave": A.astype(np.complex64), "x": A}
    files = {
        "a.npz": npz_bytes(**arrays, notes=np.array([{}], object)),
        "b.safetensors": safetensors_with_a_small_float(),
    }
    write(telemat, files)
    assert_same(read_together(telemat, ["a.npz:x", "b.safetensors:x"])[0], np.stack([A, A]))
    assert_refused(telemat, files["a.npz"], "complex64", key="wave")
    assert_refused(telemat, files["b.safetensors"], "F8_E4M3", key="small")


def safetensors_with_a_small_float():
    """One byte comes first, so the array after it is not aligned."""
    header = (
        b'{"small":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]},'
        b'"x":{"dtype":"F64","shape":[2,3],"data_offsets":[1,49]}}'
    )
    return len(header).to_bytes(8, "little") + header + b"\x38" + A.tobytes()


@pytest.mark.parametrize(
    "content", [npz_bytes(**SEVERAL), safetensors.numpy.save(SEVERAL)], ids=["npz", "safetensors"]
)
def test_the_keys_are_listed_when_one_is_lacking_or_wrong(telemat, content):
    assert_refused(telemat, content, "bias", "fc1.weight")
    assert_refused(telemat, content, "fc2.weight", "fc1.weight", key="fc2.weight")


def test_a_key_on_a_file_that_has_none(telemat):
    assert_refused(telemat, npy_bytes(A), "keys", key="x")


def test_a_path_with_a_colon_wins_over_a_key(telemat):
    write(telemat, {"run": npz_bytes(x=A + 1), "12:30.npz": npz_bytes(x=A, y=A + 1)})
    write(telemat, {"run:x": npy_bytes(A)})
    assert_same(read_together(telemat, ["run:x", "12:30.npz:x"])[0], np.stack([A, A]))


def test_unsigned_safetensors_are_widened(telemat):
    array = np.uint32([0, 2**31, 2**32 - 1])
    note = assert_read_as(telemat, safetensors.numpy.save({"x": array}), array.astype(np.int64))
    assert_mentions(note, "int64")


@pytest.mark.parametrize(
    ("name", "load"), [("out.npz", np.load), ("out.safetensors", safetensors.numpy.load_file)]
)
def test_an_output_with_a_key_replaces_only_that_key(telemat, client, name, load):
    path = telemat.folder / name
    for array in (A, A + 1):
        client.put("a", array)
        telemat.run("get", "a", "-o", f'{name}:größe "1"')
        assert list(load(path)) == ['größe "1"']
        assert_same(load(path)['größe "1"'], array)
    before = path.read_bytes()
    assert_mentions(telemat.complaint("get", "a", "-o", f"{name}:other"), name)
    assert path.read_bytes() == before


def with_a_flipped_bit(content):
    at = content.index(A.tobytes())
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def zip_claiming_a_terabyte():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_claiming((2**38,), bytes(4)))
        archive.getinfo("x.npy").file_size = 2**40  # Goes into the directory, which is last.
    return file.getvalue()


BAD_FILES = {
    "npz-cut": (npz_bytes(x=A)[:-30], "cut short"),
    "npz-flipped-bit": (with_a_flipped_bit(npz_bytes(x=A)), "CRC"),
    "npz-terabyte": (zip_claiming_a_terabyte(),),
    "safetensors-cut": (safetensors.numpy.save({"x": A})[:-1], "cut short"),
    "safetensors-terabyte": (
        safetensors_claiming("U8", [2**40], [0, 2**40], bytes(4)),
        "cut short",
    ),
    "safetensors-terabyte-header": ((2**40).to_bytes(8, "little") + b'{"x":' + bytes(87),),
    "safetensors-wrong-span": (safetensors_claiming("F32", [2, 3], [0, 8], bytes(24)),),
    "workbook": (zip_bytes({"[Content_Types].xml": "<a/>", "xl/workbook.xml": "<a/>"}), "workbook"),
    "torch": (zip_bytes({"model/data.pkl": pickle.dumps({}), "model/version": "3\n"}), "PyTorch"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(92), "HDF5"),
    "matlab": (b"MATLAB 5.0 MAT-file, Platform: posix".ljust(124) + b"\0\1IM", "MATLAB"),
    "parquet": (b"PAR1\x15\x04" + bytes(90) + b"PAR1", "Parquet"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_or_foreign_file_is_refused(telemat, client, case):
    assert_refused(telemat, *BAD_FILES[case])
    assert client.names() == []
