"""The protocol's messages, made from its descriptors, so that no generated code is needed."""

from collections.abc import Iterator
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

# A pool of our own cannot clash with stubs that the program has generated for itself.
_POOL = descriptor_pool.DescriptorPool()
_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("telemat.protoset").read_bytes()
).file
for _file in _FILES:
    _POOL.Add(_file)

METHODS: dict[str, Any] = {
    method.name: method
    for file in _FILES
    for service in _POOL.FindFileByName(file.name).services_by_name.values()
    for method in service.methods
}


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"telemat.v1.{name}"))


def enum_word(enum: str, number: int) -> str:
    """A value's name without its prefix, such as "logical_and"."""
    values = _POOL.FindEnumTypeByName(f"telemat.v1.{enum}").values_by_number
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return str(values.get(number, values[0]).name.removeprefix(prefix).lower())


def duration(seconds: float) -> dict[str, int]:
    whole, nanos = divmod(round(min(max(seconds, 0), 1e9) * 1e9), 10**9)
    return {"seconds": whole, "nanos": nanos}


# protobuf would copy a chunk's bytes twice more, and with the interpreter's lock held.


def _varint(number: int) -> Iterator[int]:
    while number > 127:
        yield number & 127 | 128
        number >>= 7
    yield number


def frame_chunk(offset: int, data: memoryview) -> bytes:
    """A serialized UploadRequest."""
    return bytes((2 << 3, *_varint(offset), 3 << 3 | 2, *_varint(len(data)))) + data


def unframe_chunk(frame: bytes) -> tuple[int, memoryview]:
    """The offset and the data of a serialized DownloadResponse."""
    at = 0

    def varint() -> int:
        nonlocal at
        number = shift = 0
        while True:
            number |= (frame[at] & 127) << shift
            at, shift = at + 1, shift + 7
            if frame[at - 1] < 128:
                return number

    offset, data = 0, memoryview(b"")
    while at < len(frame):
        field, kind = divmod(varint(), 8)
        if kind == 0:
            number = varint()
            offset = number if field == 2 else offset
            continue
        size = varint() if kind == 2 else 8 if kind == 1 else 4
        if field == 3:
            data = memoryview(frame)[at : at + size]
        at += size
    return offset, data
