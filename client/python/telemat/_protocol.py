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


def path_of(method: str) -> str:
    return f"/{METHODS[method].containing_service.full_name}/{method}"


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


def chunk_head(offset: int, size: int) -> bytes:
    """What comes before the data in a serialized UploadRequest."""
    return bytes((2 << 3, *_varint(offset), 3 << 3 | 2, *_varint(size)))


def job_head(tag: int, size: int) -> bytes:
    """What makes a serialized ExecuteRequest of this size into a PipelineRequest."""
    inner = bytes((1 << 3, *_varint(tag), 2 << 3 | 2, *_varint(size)))
    return bytes((1 << 3 | 2, *_varint(len(inner) + size))) + inner


def find_chunk(frame: bytes) -> tuple[int, int, int]:
    """For a serialized DownloadResponse, or its start: its offset, and its data's start and end."""
    at = 0

    def varint() -> int:
        nonlocal at
        number = shift = 0
        while True:
            number |= (frame[at] & 127) << shift
            at, shift = at + 1, shift + 7
            if frame[at - 1] < 128:
                return number

    offset = start = end = 0
    while at < len(frame):
        field, kind = divmod(varint(), 8)
        if kind == 0:
            number = varint()
            offset = number if field == 2 else offset
            continue
        size = varint() if kind == 2 else 8 if kind == 1 else 4
        if field == 3:
            start, end = at, at + size
        at += size
    return offset, start, end
