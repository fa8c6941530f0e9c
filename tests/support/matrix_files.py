"""Makes the bytes of matrix files, and has the telemat command read them."""

import io
import json
import re
import zipfile

import numpy as np
from backends import BACKENDS, on_backends
from reference import assert_same

# Files are the client's work, so one server will do. With no "cpu" in their ids, these tests are
# also among those that run under the sanitizers.
ON_ONE_SERVER = on_backends(host=BACKENDS["cpu"])


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(text, body=b""):
    line = text.encode() + b"\n"
    return b"\x93NUMPY\x01\x00" + len(line).to_bytes(2, "little") + line + body


def npy_claiming(shape, body=b""):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}", body)


def npz_bytes(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def zip_bytes(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def safetensors_claiming(dtype, shape, offsets, body):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    header = json.dumps({"x": entry}, separators=(",", ":")).encode()
    return len(header).to_bytes(8, "little") + header + body


def write(telemat, files):
    """Writes bytes as they are, and text as UTF-8 with its line ends untouched."""
    for name, content in files.items():
        raw = content.encode() if isinstance(content, str) else content
        (telemat.folder / name).write_bytes(raw)


def read_together(telemat, operands, *flags, stdin=b""):
    """Reads operands of one shape with one command. Gives them stacked, and standard error."""
    names = [f"x{index}" for index in range(len(operands))]
    formula = f"concatenate([{', '.join(f'{name}[None]' for name in names)}])"
    bindings = [f"{name}={operand}" for name, operand in zip(names, operands, strict=True)]
    done = telemat.run("eval", formula, *bindings, *flags, "-o", "-", stdin=stdin)
    return np.load(io.BytesIO(done.stdout)), done.stderr.decode()


def assert_all_read_as(telemat, files, expected, *flags):
    """Each file must give `expected`. Returns what standard error said of each, less its name."""
    write(telemat, files)
    arrays, said = read_together(telemat, list(files), *flags)
    notes = {}
    for name, array in zip(files, arrays, strict=True):
        try:
            assert_same(np.asarray(array), expected)
        except AssertionError as error:
            raise AssertionError(f"{name} was read as {array!r}\n{said}") from error
        about = re.findall(rf"(?<![\w-]){re.escape(name)}(?![\w.-])(.*)", said)
        notes[name] = "\n".join(about)
    return notes


def assert_read_as(telemat, content, expected, *flags):
    """Returns what standard error said."""
    return assert_all_read_as(telemat, {"input": content}, expected, *flags)["input"]


def assert_mentions(message, *phrases):
    """Whole phrases, so that "line 12" does not pass for "line 1"."""
    for phrase in phrases:
        found = re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", message, re.IGNORECASE)
        assert found, f"{phrase!r} is not in {message!r}"


def assert_refused(telemat, content, *phrases, flags=(), key=None):
    """The file must be refused, by its name and with the phrases. Returns the message."""
    write(telemat, {"input.dat": content})
    operand = "input.dat" if key is None else f"input.dat:{key}"
    message = telemat.complaint("put", "x", operand, *flags)
    assert_mentions(message, "input.dat", *phrases)
    return message
