"""Uploads and downloads, in stripes over several connections. Each can be run again to resume."""

import collections
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ._connection import SMALLEST_CHUNK_BYTES, Connection, Link, request
from ._errors import Error, error
from ._host import bytes_of
from ._http2 import BrokenError, Http2
from ._lease import Remote
from ._protocol import chunk_head, find_chunk, message_class, path_of
from ._records import Progress
from ._scope import Crew, Scope
from ._types import NDArray, TensorType

_Chunk = tuple[bytes, memoryview]  # The two parts of a message.
_Arrived = Callable[[int, int], None]  # Takes an offset and a size.
_UploadResponse = message_class("UploadResponse")

_CHUNK_BYTES = 2 << 20
_HEAD_BYTES = 1024  # A DownloadResponse's data starts well within this.
_SHORTEST_STRIPE_BYTES = 1 << 20
_QUICK_SECONDS, _SLOW_SECONDS = 0.1, 1


class Route:
    """The way that one job's bytes take, and how far they have come."""

    def __init__(self, connection: Connection, crew: Crew) -> None:
        self.connection = connection
        self.crew = crew
        self.sparing = False  # One stream at a time, for a server that is busy.
        self.totals = [0, 0]  # Sent, then received.
        self.counts = [0, 0]
        self.lock = threading.Lock()

    def links(self, size: int) -> Sequence[Link]:
        lanes = 1 if self.sparing else max(size // _SHORTEST_STRIPE_BYTES, 1)
        return self.connection.bulk[:lanes] or [self.connection.control]

    def report(self, direction: int, count: int) -> None:
        with self.lock:
            self.counts[direction] = min(self.counts[direction] + count, self.totals[direction])
            if count and (listener := self.connection.settings.on_progress):
                sent, received = self.counts
                listener(Progress(sent, self.totals[0], received, self.totals[1]))


class _Transfer:
    DIRECTION: int

    def __init__(self, route: Route, remote: Remote, array: NDArray) -> None:
        self.remote = remote
        self.array = array
        self._route = route
        self._bytes = bytes_of(array)
        self._lock = threading.Lock()
        self._position = 0  # It falls back when bytes have to go again.
        self._reported = 0

    def _moved(self, count: int) -> None:
        with self._lock:
            self._position += count
            news = max(self._position - self._reported, 0)
            self._reported += news
        self._route.report(self.DIRECTION, news)


class Upload(_Transfer):
    DIRECTION = 0

    def __init__(
        self, route: Route, remote: Remote, type: TensorType, array: NDArray, place: dict[str, Any]
    ) -> None:
        super().__init__(route, remote, array)
        header = {"tensor": remote.key(), "type": type._asdict(), "partial": True, **place}
        self._header = request("Upload", header=header).SerializeToString()
        self._begun = False
        self._resumed = False
        self._gaps: collections.deque[tuple[int, int]] = collections.deque()
        self.confirmed_bytes = 0

    def run(self, scope: Scope) -> None:
        while not self.remote.settled:
            gaps = self._missing(scope) if self._begun else [(0, len(self._bytes))]
            if self.remote.settled:
                break
            self._resumed, self._begun = self._begun, True
            # A stream that was cancelled may still hold the last queue.
            self._gaps = collections.deque(gaps)
            self._position = len(self._bytes) - sum(end - start for start, end in gaps)
            links = self._route.links(len(self._bytes) - self._position)
            self._route.crew.together(scope, [functools.partial(self._send, it) for it in links])
        self._moved(len(self._bytes) - self._position)

    def _missing(self, scope: Scope) -> list[tuple[int, int]]:
        sent = request("GetUpload", tensor=self.remote.key())
        try:
            state = self._route.connection.call("GetUpload", sent, scope)
        except Error as failure:
            if failure.reason != "ID_NOT_FOUND":
                raise
            return [(0, len(self._bytes))]
        self.confirmed_bytes, self.remote.settled = state.received_bytes, state.complete
        return [(it.offset, it.offset + it.size_bytes) for it in state.missing]

    def _chunks(self, link: Link, fail: Callable[[BaseException], None]) -> Iterator[_Chunk]:
        """grpcio runs this on a thread of its own, and would only log an exception."""
        gaps, data = self._gaps, self._bytes.data
        yield self._header, data[:0]
        while True:
            with self._lock:
                if not gaps:
                    return
                start, last = gaps.popleft()
                end = min(start + link.chunk_bytes, last)
                if end < last:
                    gaps.appendleft((end, last))
            began = time.monotonic()
            yield chunk_head(start, end - start), data[start:end]
            # Only a whole chunk counts as progress, so on a slow link they have to be small.
            took = time.monotonic() - began
            if took > _SLOW_SECONDS:
                link.chunk_bytes = max(link.chunk_bytes // 2, SMALLEST_CHUNK_BYTES)
            elif took < _QUICK_SECONDS and end - start >= link.chunk_bytes:
                link.chunk_bytes = min(link.chunk_bytes * 2, _CHUNK_BYTES)
            try:
                if gaps is self._gaps:
                    self._moved(end - start)
            except BaseException as failure:
                return fail(failure)

    def _send(self, link: Link, scope: Scope) -> None:
        connection = self._route.connection
        failures: list[BaseException] = []
        begun = False

        def fail(failure: BaseException) -> None:
            failures.append(failure)
            self._gaps.clear()

        def directly(http: Http2) -> bytes:
            nonlocal begun
            begun = True
            http.begin(path_of("Upload"))
            for chunk in self._chunks(link, fail):
                http.send(*chunk)
            http.end_sending()
            if (size := http.next_message()) is None:
                raise BrokenError
            reply = http.read(size)
            if http.next_message() is not None:
                raise BrokenError
            return reply

        try:
            reply = (
                None if self._resumed else connection.by_shortcut(link.shortcut, directly, scope)
            )
            # If it broke off, `run` asks what is missing, or what is wrong.
            if not begun:
                stub, timeout = link.stub("Upload").future, connection.settings.timeout
                frames = (head + data for head, data in self._chunks(link, fail))
                with (
                    connection.translating(timeout),
                    scope.watching(connection.start(stub, frames, timeout)) as call,
                ):
                    reply = call.result()
        finally:
            if failures:
                raise failures.pop()
        if reply and _UploadResponse.FromString(reply).complete:
            self.remote.settled = True


class Download(_Transfer):
    DIRECTION = 1

    def __init__(self, route: Route, remote: Remote, array: NDArray) -> None:
        super().__init__(route, remote, array)
        self._stripes: list[list[int]] | None = None  # What is left of each: its start and end.

    def run(self, scope: Scope) -> None:
        """For a tensor that is whole, so that whatever has come stays good."""
        size = len(self._bytes)
        links = self._route.links(size)
        if self._stripes is None:
            ends = [size * lane // len(links) for lane in range(len(links) + 1)]
            self._stripes = [ends[lane : lane + 2] for lane in range(len(links))]
        while left := [it for it in self._stripes if it[0] < it[1]]:
            pairs = zip(links, left, strict=False)
            self._route.crew.together(scope, [functools.partial(self._stripe, *it) for it in pairs])

    def follow(self, scope: Scope) -> None:
        """For a result that is still being computed. The stripes take turns along it. The bytes
        count only if the job succeeds."""
        size = len(self._bytes)
        links = self._route.links(size // 2)
        turns = {"run_bytes": _CHUNK_BYTES, "stride_bytes": _CHUNK_BYTES * len(links)}

        def lane(number: int, scope: Scope) -> None:
            first = number * _CHUNK_BYTES
            runs = range(first, size, turns["stride_bytes"])
            fields = {"offset": first, **(turns if len(links) > 1 else {})}
            counts: list[int] = []
            self._receive_directly(
                links[number], scope, lambda _, count: counts.append(count), fields
            )
            if sum(counts) < sum(min(_CHUNK_BYTES, size - at) for at in runs):
                self._moved(-sum(counts))
                self._receive(links[number], scope, lambda *_: None, fields)

        self._route.crew.together(scope, [functools.partial(lane, it) for it in range(len(links))])
        self._require(self._position == size)
        self._stripes = []

    def _stripe(self, link: Link, stripe: list[int], scope: Scope) -> None:
        def arrived(offset: int, size: int) -> None:
            stripe[0] = offset + size

        for receive in (self._receive_directly, self._receive):
            if stripe[0] < stripe[1]:
                fields = {"offset": stripe[0], "size_bytes": stripe[1] - stripe[0]}
                receive(link, scope, arrived, fields)
        self._require(stripe[0] == stripe[1])

    def _request(self, fields: dict[str, int]) -> bytes:
        sent = request("Download", tensor={"leased": self.remote.key()}, **fields)
        return bytes(sent.SerializeToString())

    def _receive(self, link: Link, scope: Scope, arrived: _Arrived, fields: dict[str, int]) -> None:
        connection = self._route.connection
        stub, timeout = link.stub("Download"), connection.settings.timeout
        with (
            connection.translating(timeout),
            scope.watching(connection.start(stub, self._request(fields), timeout)) as call,
        ):
            for frame in call:
                offset, start, end = find_chunk(frame)
                self._bytes[offset : offset + end - start] = np.frombuffer(frame, np.uint8)[
                    start:end
                ]
                arrived(offset, end - start)
                self._moved(end - start)

    def _receive_directly(
        self, link: Link, scope: Scope, arrived: _Arrived, fields: dict[str, int]
    ) -> None:
        """It may stop short, and does not say why."""

        def work(http: Http2) -> None:
            http.begin(path_of("Download"))
            http.send(self._request(fields))
            http.end_sending()
            least = fields["offset"]
            while (size := http.next_message()) is not None:
                head = http.read(min(size, _HEAD_BYTES))
                try:
                    offset, start, end = find_chunk(head)
                except IndexError:
                    raise BrokenError from None
                target = self._bytes.data[offset : offset + end - start]
                if offset < least or len(target) != end - start or end > size:
                    raise BrokenError
                early = head[start:end]
                target[: len(early)] = early
                http.read_into(target[len(early) :])
                http.read(size - max(end, len(head)))
                least = offset + len(target)
                arrived(offset, len(target))
                self._moved(len(target))

        self._route.connection.by_shortcut(link.shortcut, work, scope)

    @staticmethod
    def _require(whole: bool) -> None:
        if not whole:
            raise error("INTERNAL", "INTERNAL", "a download ended without all of its bytes")
