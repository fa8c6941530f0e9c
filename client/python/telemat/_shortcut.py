"""Sockets beside grpcio's, for calls that are safe to repeat. If anything goes wrong, the caller
makes the call again through grpcio, so every error and every retry has one source."""

import collections
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from ._http2 import BrokenError, Http2, is_breakage
from ._scope import Scope

T = TypeVar("T")

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):([0-9]{1,5})", re.ASCII)

_STALE_SECONDS = 10  # Nothing answers the server's pings between calls.
_REST_SECONDS = 0.5
_LONG_REST_SECONDS = 60


class _Slot:
    """Room for one socket."""

    def __init__(self) -> None:
        self.http: Http2 | None = None
        self.reusable_until = 0.0

    def abort(self) -> None:
        """Cancels its call, even if a forked process has the socket too."""
        http, self.http = self.http, None
        if http:
            http.abort()


class _Use:
    """What a scope cancels: the slot's socket, until the call has ended."""

    def __init__(self, http: Http2) -> None:
        self.http: Http2 | None = http

    def cancel(self) -> None:
        if http := self.http:
            http.abort()


class Shortcut:
    """Up to `sockets` of them, each opened when a call needs it, and lent to one at a time."""

    def __init__(self, address: str, metadata: Sequence[tuple[str, str]], sockets: int) -> None:
        found = _ADDRESS.fullmatch(address)
        self._place = (found[1] or found[2], int(found[3])) if found else ("", 0)
        self._headers = [(":authority", address), *metadata]
        self._slots = [_Slot() for _ in range(sockets) if 0 < self._place[1] < 65536]
        self._free = collections.deque(self._slots)
        self._rests_until = 0.0

    def attempt(self, work: Callable[[Http2], T], scope: Scope | None, deadline: float) -> T | None:
        """None if no socket is to be had, or if the work has broken off."""
        now = time.monotonic()
        if now < self._rests_until:
            return None
        try:
            slot = self._free.pop()
        except IndexError:
            return None
        try:
            # Only success makes it reusable, since a second signal can skip any clearing up.
            stale, slot.reusable_until = now >= slot.reusable_until, 0
            if stale or slot.http is None or slot.http.going_away:
                slot.abort()
                slot.http = self._open(deadline)
            if (http := slot.http) is None or self._rests_until == math.inf:
                raise BrokenError
            http.set_deadline(deadline)
            if scope is None:
                result = work(http)
            else:
                with scope.watching(_Use(http)) as use:
                    result = work(http)
                    use.http = None
            slot.reusable_until = time.monotonic() + _STALE_SECONDS
            return result
        except BaseException as failure:
            slot.abort()
            if not is_breakage(failure):
                raise
            if not (scope and scope.cancelled.is_set()):
                self._rest(_REST_SECONDS)
            return None
        finally:
            self._free.append(slot)

    def close(self, seconds: float = math.inf) -> None:
        self._rest(seconds)
        for slot in self._slots:
            slot.abort()

    def shun(self) -> None:
        """For sockets that have led somewhere else than grpcio's."""
        self.close(_LONG_REST_SECONDS)

    def _open(self, deadline: float) -> Http2:
        try:
            return Http2(*self._place, self._headers, deadline)
        except OSError as failure:
            refused = isinstance(failure, ConnectionRefusedError)
            if is_breakage(failure) and not refused and time.monotonic() < deadline:
                self._rest(_LONG_REST_SECONDS)
            raise
        except UnicodeError:  # The resolver's word for a host that it cannot encode.
            raise BrokenError from None

    def _rest(self, seconds: float) -> None:
        self._rests_until = max(self._rests_until, time.monotonic() + seconds)
