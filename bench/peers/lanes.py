"""What the peers' clients and servers agree on.

A lane is a long-lived, ordered way to the server and back, for flat float32 arrays. A small job is
one message that holds both operands. A large one is dealt by rows to several lanes, each of which
sends its rows of `b`, then its rows of `a`, and receives its rows of the product.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

SMALL_SIDE = 32

# Larger messages fall out of the cache between their copies.
PIECE_FLOATS = 1 << 19

# For gRPC's core, which Flight uses too: a connection for each channel, and fixed, wide windows.
# A lane may be written far ahead of its replies, which must all fit in the window.
GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
]


class Share(NamedTuple):
    """A lane's part in every job that it carries."""

    side: int = SMALL_SIDE
    lane: int = 0
    lanes: int = 1

    @property
    def small(self) -> bool:
        return self.side == SMALL_SIDE

    @property
    def rows(self) -> slice:
        count = self.side // self.lanes
        return slice(self.lane * count, (self.lane + 1) * count)

    @property
    def floats(self) -> int:
        """In its rows of one matrix."""
        return self.side * self.side // self.lanes

    def text(self) -> str:
        return f"{self.side} {self.lane} {self.lanes}"

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        return cls(*map(int, text.split()))


class Lane(Protocol):
    def send(self, array: Any) -> None:
        """It need not wait for the server. Large arrays may be cut into several messages."""

    def receive(self) -> Any:
        """The next message."""


class Opener(NamedTuple):
    """One way of using a peer's library, and the rows that it is tried on."""

    open: Callable[[Share], Lane]
    large: bool = True
    rate: bool = True


def pieces(array: Any) -> list[Any]:
    return [array[at : at + PIECE_FLOATS] for at in range(0, len(array), PIECE_FLOATS)]


def keep_freed_memory() -> None:
    """As telemat does: otherwise glibc gives large buffers back, and each is faulted in anew."""
    m_trim_threshold, m_mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    libc.mallopt(m_trim_threshold, 1 << 30)
    libc.mallopt(m_mmap_threshold, 32 << 20)
