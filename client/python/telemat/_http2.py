"""gRPC's framing over a plain socket, for one call at a time. Bytes go to and from the caller's own
memory, on the caller's thread and without the interpreter's lock, which grpcio cannot do.

It decodes no header, and so never learns why a call failed. grpcio is then asked to make it again.
"""

import contextlib
import math
import socket
import struct
import time
import traceback
from collections.abc import Sequence

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS, _PADDED = 4, 8
_INITIAL_WINDOW, _MAX_FRAME = 4, 5

_FRAME_HEAD = struct.Struct(">IBI")  # The first number is the length, then a byte for the kind.
_MESSAGE_HEAD = struct.Struct(">BI")
_SETTING = struct.Struct(">HI")

_FIRST_WINDOW = 65535
_OUR_WINDOW = 1 << 30  # TCP holds the server back.
_BUFFER_BYTES = 16 << 10
_CONNECT_SECONDS = 5
_QUIET_SECONDS = 20  # Before a ping, and again before giving up.


class BrokenError(Exception):
    """The call has ended early, or the peer has done what is not provided for."""


def is_breakage(failure: BaseException) -> bool:
    """Whether the socket or the peer caused it. Any signal's handler may raise an OSError too."""
    frame, _ = list(traceback.walk_tb(failure.__traceback__))[-1]
    ours = frame.f_globals.get("__name__") in (__name__, socket.__name__)
    return isinstance(failure, BrokenError) or (ours and isinstance(failure, OSError))


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _literal(text: str) -> bytes:
    """HPACK's form for a string that is not compressed."""
    data = text.encode()
    if len(data) < 127:
        return bytes([len(data)]) + data
    length, rest = [127], len(data) - 127
    while rest > 127:
        length.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*length, rest]) + data


class Http2:
    """After any exception it is of no more use. Only `abort` may be called from another thread."""

    def __init__(
        self, host: str, port: int, headers: Sequence[tuple[str, str]], deadline: float
    ) -> None:
        seconds = min(max(deadline - time.monotonic(), 1e-3), _CONNECT_SECONDS)
        self._socket = socket.create_connection((host, port), seconds)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(_QUIET_SECONDS)
        self._headers = headers
        self._deadline = math.inf
        self.in_call = False
        self.going_away = False  # The peer will take no further call.
        self._stream = -1
        self._buffer = memoryview(b"")
        self._frame_left = 0  # Of the DATA frame that is being read.
        self._unacknowledged = 0
        self._largest_frame = 16384
        self._first_window = self._window = self._call_window = _FIRST_WINDOW
        settings = _SETTING.pack(_INITIAL_WINDOW, _OUR_WINDOW) + _SETTING.pack(_MAX_FRAME, 1 << 23)
        self._unsent = (
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(_SETTINGS, 0, 0, settings)
            + _frame(_WINDOW, 0, 0, _OUR_WINDOW.to_bytes(4))
        )

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # It may never have connected.
            self._socket.close()

    def set_deadline(self, deadline: float) -> None:
        if deadline != self._deadline:
            self._deadline = deadline
            self._socket.settimeout(_QUIET_SECONDS)

    def begin(self, path: str) -> None:
        fields = [(":method", "POST"), (":scheme", "http"), (":path", path), *self._headers]
        fields += [("content-type", "application/grpc"), ("te", "trailers")]
        block = b"".join(b"\x10" + _literal(name) + _literal(value) for name, value in fields)
        self._stream += 2
        self._call_window = self._first_window
        self._unsent += _frame(_HEADERS, _END_HEADERS, self._stream, block)
        self.in_call = True

    def send(self, head: bytes, data: memoryview | None = None) -> None:
        """One message. `data` follows `head` in it, and is not copied."""
        head = _MESSAGE_HEAD.pack(0, len(head) + len(data or b"")) + head
        self._send_data(memoryview(head), bool(data))
        if data:
            self._send_data(data, False)
            # Pings want an answer, and the window may last for long on a slow link.
            while self.is_readable():
                self._take_frame(sending=True)

    def end_sending(self) -> None:
        self._write(_frame(_DATA, _END_STREAM, self._stream))

    def next_message(self) -> int | None:
        """Its size, or None once the call has ended, well or badly."""
        while not self._frame_left:
            if not self.in_call:
                return None
            self._take_frame()
        compressed, size = _MESSAGE_HEAD.unpack(self.read(_MESSAGE_HEAD.size))
        if compressed:
            raise BrokenError
        return int(size)

    def read(self, size: int) -> bytes:
        if size <= min(self._frame_left, len(self._buffer)):
            self._frame_left -= size
            return self._take(size)
        if size > _OUR_WINDOW:
            raise BrokenError
        self.read_into(memoryview(data := bytearray(size)))
        return bytes(data)

    def read_into(self, target: memoryview) -> None:
        while target:
            if not self._frame_left:
                self._take_frame()
                continue
            count = min(len(target), self._frame_left)
            if self._buffer:
                count = min(count, len(self._buffer))
                target[:count], self._buffer = self._buffer[:count], self._buffer[count:]
            else:
                count = self._receive(target[:count])
            self._frame_left -= count
            target = target[count:]

    def is_readable(self, spin_seconds: float = 0) -> bool:
        until = time.perf_counter() + spin_seconds
        self._socket.settimeout(0)
        while not self._buffer:
            try:
                self._buffer = memoryview(self._socket.recv(_BUFFER_BYTES))
                if not self._buffer:
                    raise BrokenError
            except BlockingIOError:
                if time.perf_counter() >= until:
                    break
        self._socket.settimeout(_QUIET_SECONDS)
        return bool(self._buffer)

    def _send_data(self, data: memoryview, more: bool) -> None:
        while data:
            count = min(len(data), self._largest_frame, self._window, self._call_window)
            if count <= 0:
                self._write(b"")
                self._take_frame(sending=True)
                continue
            self._window -= count
            self._call_window -= count
            self._unsent += _FRAME_HEAD.pack(count << 8 | _DATA, 0, self._stream)
            if len(self._unsent) + count <= _BUFFER_BYTES:
                self._unsent += data[:count]
            else:
                self._write(data[:count])
            data = data[count:]
        if not more:
            self._write(b"")

    def _write(self, data: bytes | memoryview) -> None:
        """After whatever has been held back."""
        parts, self._unsent = (memoryview(self._unsent), memoryview(data)), b""
        for part in parts:
            while part:
                self._heed_deadline()
                part = part[self._socket.send(part) :]

    def _heed_deadline(self) -> None:
        if self._deadline < math.inf:
            if (left := self._deadline - time.monotonic()) <= 0:
                raise BrokenError
            self._socket.settimeout(min(left, _QUIET_SECONDS))

    def _receive(self, target: memoryview) -> int:
        for ping in (b"", _frame(_PING, 0, 0, bytes(8))):
            self._write(ping)
            self._heed_deadline()
            try:
                if count := self._socket.recv_into(target):
                    return count
                break
            except TimeoutError as failure:
                if not is_breakage(failure):
                    raise
        raise BrokenError

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            fresh = memoryview(bytearray(max(size, _BUFFER_BYTES)))
            self._buffer = memoryview(bytes(self._buffer) + fresh[: self._receive(fresh)])
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return bytes(data)

    def _take_frame(self, sending: bool = False) -> None:
        """All of it, unless it is DATA."""
        if not self.in_call:
            raise BrokenError
        length_and_kind, flags, stream = _FRAME_HEAD.unpack(self._take(_FRAME_HEAD.size))
        size, kind = divmod(length_and_kind, 256)
        ours = stream == self._stream
        if kind == _DATA:
            if sending or not ours or flags & (_PADDED | _END_STREAM):
                raise BrokenError
            self._frame_left = size
            self._acknowledge(size)
            return
        payload = self._take(size)
        if kind == _WINDOW:
            self._window += int.from_bytes(payload) * (stream == 0)
            self._call_window += int.from_bytes(payload) * ours
        elif kind == _HEADERS and ours and flags & _END_STREAM:
            self.in_call = False
        elif kind == _PING and not flags & _ACK:
            self._write(_frame(_PING, _ACK, 0, payload))
        elif kind == _SETTINGS and not flags & _ACK:
            self._take_settings(payload)
        elif kind == _GO_AWAY:
            self.going_away = True
            if int.from_bytes(payload[:4]) < self._stream:
                raise BrokenError
        elif kind == _RESET and ours:
            raise BrokenError

    def _acknowledge(self, size: int) -> None:
        self._unacknowledged += size
        if self._unacknowledged >= _OUR_WINDOW // 4:
            more, self._unacknowledged = self._unacknowledged.to_bytes(4), 0
            self._write(_frame(_WINDOW, 0, 0, more) + _frame(_WINDOW, 0, self._stream, more))

    def _take_settings(self, payload: bytes) -> None:
        if len(payload) % _SETTING.size:
            raise BrokenError
        for name, value in _SETTING.iter_unpack(payload):
            if name == _INITIAL_WINDOW:
                self._call_window += value - self._first_window
                self._first_window = value
            elif name == _MAX_FRAME:
                self._largest_frame = value
        self._write(_frame(_SETTINGS, _ACK, 0))
