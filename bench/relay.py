"""A link with delay: a loopback relay that holds all bytes back for a time, in each direction."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any


def _start(work: Callable[..., None], *arguments: Any) -> None:
    def until_closed() -> None:
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()


def _forward(source: socket.socket, target: socket.socket, delay_seconds: float) -> None:
    """Reads on while earlier bytes wait, so that delays do not add up."""
    held: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()

    def deliver() -> None:
        while (item := held.get()) is not None:
            due, data = item
            time.sleep(max(0, due - time.monotonic()))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _start(deliver)
    try:
        while data := source.recv(1 << 16):
            held.put((time.monotonic() + delay_seconds, data))
    finally:
        held.put(None)


@contextlib.contextmanager
def delayed(address: str, delay_seconds: float) -> Iterator[str]:
    """Gives an address that leads to `address`."""
    host, _, port = address.rpartition(":")

    def accept(listener: socket.socket) -> None:
        while True:
            near, _ = listener.accept()
            far = socket.create_connection((host, int(port)))
            _start(_forward, near, far, delay_seconds)
            _start(_forward, far, near, delay_seconds)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        _start(accept, listener)
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake `accept`.
