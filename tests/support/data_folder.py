"""A server's data folder, read and written as docs/durable.md describes it."""

import hashlib
import json
import zlib

from tensors import DTYPES

HEADER_BYTES = 4096
_TYPE_NAMES = ["BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"]


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def header_of(array, name, generation, tenant="default", sharding="none", version=1):
    dtype = _TYPE_NAMES[DTYPES.index(array.dtype)]
    metadata = {
        "telemat_format": str(version),
        "tenant": tenant,
        "name": name,
        "generation": str(generation),
        "sharding": sharding,
        "data_crc32": f"{zlib.crc32(array.tobytes()):08x}",
    }
    fields = [
        text.encode() for text in (*metadata.values(), dtype, ",".join(map(str, array.shape)))
    ]
    covered = b"".join(b"%d:%s," % (len(field), field) for field in fields)
    return {
        "__metadata__": metadata | {"header_crc32": f"{zlib.crc32(covered):08x}"},
        "tensor": {"dtype": dtype, "shape": list(array.shape), "data_offsets": [0, array.nbytes]},
    }


def file_bytes(header, array):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + array.tobytes()


def flip_bit(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)


class DataFolder:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)

    def path_for(self, name, generation, tenant="default", ending=".safetensors"):
        return self.path / f"{_digest(tenant)}-{_digest(name)}-{generation}{ending}"

    def file_of(self, name, tenant="default"):
        (path,) = self.path.glob(self.path_for(name, "*", tenant).name)
        return path

    def write(self, name, generation, array, **fields):
        path = self.path_for(name, generation, fields.get("tenant", "default"))
        path.write_bytes(file_bytes(header_of(array, name, generation, **fields), array))
        return path

    def endings(self):
        """The endings of the tensors' files, sorted."""
        names = (path for path in self.path.iterdir() if not path.name.startswith("telemat"))
        return sorted(path.suffix for path in names)
