"""What the server reports, as plain values. The fields are those of the protocol's messages."""

import dataclasses
import datetime
import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ._errors import Error, decode_error
from ._protocol import Message, enum_word
from ._types import DTYPES, TensorType, code_of, format_bytes

R = TypeVar("R")


def decode(kind: type[R], message: Message, **given: Any) -> R:
    """Takes each field that is not given from the message's field of that name."""
    fields: Any = kind
    for name in (it.name for it in dataclasses.fields(fields) if it.name not in given):
        value, field = getattr(message, name), message.DESCRIPTOR.fields_by_name[name]
        if field.has_presence and not message.HasField(name):
            value = None
        elif field.enum_type:
            value = enum_word(field.enum_type.name, value)
        elif not isinstance(value, str | int | float):
            inner = field.message_type and globals()[field.message_type.name]
            value = tuple(decode(inner, it) if inner else it for it in value)
        given[name] = value
    return kind(**given)


def text_table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)


def html_table(caption: str, rows: Sequence[Sequence[object]]) -> str:
    def line(row: Sequence[object], tag: str) -> str:
        return "".join(["<tr>", *(f"<{tag}>{html.escape(str(it))}</{tag}>" for it in row), "</tr>"])

    body = "".join([line(rows[0], "th"), *(line(row, "td") for row in rows[1:])])
    return f"<table><caption>{html.escape(caption)}</caption>{body}</table>"


@dataclass(frozen=True)
class Progress:
    """The bytes that one call has moved outside its job's own messages. They never go back."""

    sent_bytes: int
    total_send_bytes: int
    received_bytes: int
    total_receive_bytes: int


@dataclass(frozen=True)
class Shard:
    device: int
    first_row: int
    rows: int


@dataclass(frozen=True)
class TensorInfo:
    name: str
    generation: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int
    shards: tuple[Shard, ...]
    durable: bool


def tensor_info(message: Message, name: str, type: TensorType) -> TensorInfo:
    """From a TensorInfo or a Result."""
    dtype, nbytes = DTYPES[type.dtype], type.nbytes
    return decode(TensorInfo, message, name=name, dtype=dtype, shape=type.shape, nbytes=nbytes)


@dataclass(frozen=True)
class JobReport:
    device: int
    queue_seconds: float
    transfer_seconds: float
    compute_seconds: float
    methods: tuple[str, ...]
    devices: tuple[int, ...]
    peer_bytes: int
    merged_jobs: int
    plan_reused: bool


@dataclass(frozen=True)
class JobInfo:
    id: str
    tenant: str
    state: str
    """"queued", "running", "succeeded", "failed" or "cancelled"."""
    priority: int
    summary: str
    create_time: datetime.datetime
    elapsed_seconds: float
    error: Error | None


def job_info(message: Message) -> JobInfo:
    failure = decode_error(message.error) if message.HasField("error") else None
    created = message.create_time.ToDatetime(datetime.UTC)
    return decode(JobInfo, message, create_time=created, error=failure)


@dataclass(frozen=True)
class PlannedKernel:
    device: int
    method: str
    operations: tuple[str, ...]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """With `dtype`, the space that the kernel runs over."""
    launches: int
    estimated_seconds: float


@dataclass(frozen=True)
class PlannedDevice:
    device: int
    peak_bytes: int
    kept_bytes: int
    room_bytes: int
    estimated_seconds: float


@dataclass(frozen=True, repr=False)
class Explanation:
    device: int = 0
    kernels: tuple[PlannedKernel, ...] = ()
    unlisted_launches: int = 0
    devices: tuple[PlannedDevice, ...] = ()
    peer_bytes: int = 0

    def __repr__(self) -> str:
        rows: list[Sequence[object]] = [
            ("device", "launches", "model ms", "kernel", "over", "does")
        ]
        for it in self.kernels:
            ms = f"{1e3 * it.estimated_seconds:.3f}"
            space = TensorType(code_of(it.dtype), it.shape)
            rows.append((it.device, it.launches, ms, it.method, space, ", ".join(it.operations)))
        lines = [f"placed on device {self.device}", text_table(rows)]
        if self.unlisted_launches:
            lines.append(f"and {self.unlisted_launches} more launches")
        for use in self.devices:
            peak, kept, room = map(format_bytes, (use.peak_bytes, use.kept_bytes, use.room_bytes))
            lines.append(f"device {use.device}: peak memory {peak}, {kept} kept, room for {room}")
        if self.peer_bytes:
            lines.append(f"copied between devices: {format_bytes(self.peer_bytes)}")
        return "\n".join(lines)


def explanation(message: Message) -> Explanation:
    spaces = ((it, TensorType.decode(it.space)) for it in message.kernels)
    kernels = tuple(
        decode(PlannedKernel, it, dtype=DTYPES[space.dtype], shape=space.shape)
        for it, space in spaces
    )
    return decode(Explanation, message, kernels=kernels)


@dataclass(frozen=True)
class DeviceStatus:
    index: int
    backend: str
    name: str
    uuid: str
    compute_capability: str
    driver_version: str
    memory_total_bytes: int
    memory_limit_bytes: int
    memory_used_bytes: int
    queued_jobs: int
    running_jobs: int
    finished_jobs: int
    busy_seconds: float
    utilization_percent: int | None
    temperature_celsius: int | None
    power_watts: float | None


@dataclass(frozen=True)
class PeerLink:
    source: int
    destination: int
    direct: bool
    note: str
    moved_bytes: int


@dataclass(frozen=True)
class TenantStatus:
    name: str
    weight: float
    memory_quota_bytes: int | None
    memory_used_bytes: int
    disk_quota_bytes: int | None
    disk_used_bytes: int
    device_seconds: float
    uploaded_bytes: int
    downloaded_bytes: int


@dataclass(frozen=True, repr=False)
class ServerStatus:
    instance: str
    version: str
    ready: bool
    note: str
    uptime_seconds: float
    devices: tuple[DeviceStatus, ...]
    links: tuple[PeerLink, ...]
    tenants: tuple[TenantStatus, ...]
    jobs: int
    leases: int
    leased_tensors: int
    named_tensors: int
    uploads: int
    spilled_bytes: int
    restarts: int
    damaged_files: tuple[str, ...]
    limits: dict[str, int]
    operations: tuple[str, ...]

    def _summary(self) -> tuple[str, list[Sequence[object]]]:
        state = "ready" if self.ready else "not ready"
        caption = f"telemat {self.version}, {state}{f' ({self.note})' if self.note else ''}; "
        caption += f"jobs: {self.jobs}, tensors: {self.leased_tensors}, names: {self.named_tensors}"
        rows: list[Sequence[object]] = [("device", "name", "memory", "running", "queued")]
        for it in self.devices:
            memory = (
                f"{format_bytes(it.memory_used_bytes)} of {format_bytes(it.memory_limit_bytes)}"
            )
            rows.append(
                (f"{it.backend}:{it.index}", it.name, memory, it.running_jobs, it.queued_jobs)
            )
        return caption, rows

    def __repr__(self) -> str:
        caption, rows = self._summary()
        return f"{caption}\n{text_table(rows)}"

    def _repr_html_(self) -> str:
        return html_table(*self._summary())


def status(response: Message) -> ServerStatus:
    limits = dict(response.status.limits)
    return decode(ServerStatus, response.status, instance=response.instance, limits=limits)
