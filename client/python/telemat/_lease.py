"""The lease that holds a client's tensors, and the thread that renews it and releases them."""

import atexit
import contextlib
import itertools
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

from ._connection import Connection, may_have_arrived, request
from ._errors import Error
from ._protocol import duration

_GATHER_SECONDS = 0.02  # The next job may carry a release before the thread has to.
_CLOSE_SECONDS = 2
_CLOSE_PAUSE_SECONDS = 0.01
_MOST_RELEASES = 4096


class Lease:
    def __init__(self, name: str, instance: str, wake: Callable[[], None]) -> None:
        self.name = name
        self.instance = instance
        self.loss = ""  # Why it is gone.
        self.doubtful: set[int] = set()
        # Ids start at random because Dask's workers share a lease.
        self._ids = itertools.count(secrets.randbits(62))
        self._unreleased: dict[int, None] = {}
        self._wake = wake

    def new_id(self) -> int:
        return next(self._ids)

    def release(self, id: int) -> None:
        """Takes no lock, since the garbage collector may call it at any point."""
        self._unreleased[id] = None
        self._wake()

    def due(self) -> list[int]:
        """The releases that no answered call has carried yet."""
        return list(itertools.islice(self._unreleased.copy(), _MOST_RELEASES))

    def confirm(self, ids: list[int]) -> None:
        for id in ids:
            self._unreleased.pop(id, None)


class Remote:
    """An id under a lease, which is released with this object."""

    __slots__ = ("id", "lease", "name", "settled")

    def __init__(self, lease: Lease, id: int | None = None) -> None:
        self.lease = lease
        self.id = lease.new_id() if id is None else id
        self.settled = False  # Until then, its writer may still be on the way to the server.
        self.name: dict[str, Any] | None = None  # A NamedId that had the same value.

    def __del__(self) -> None:
        self.release()

    def release(self) -> None:
        if not self.settled:
            self.lease.doubtful.add(self.id)
        self.lease.release(self.id)

    def key(self) -> dict[str, Any]:
        return {"lease": self.lease.name, "id": self.id}


class Keeper:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.current: Lease | None = None
        self._opening = threading.Lock()
        self._thread: threading.Thread | None = None
        self._events: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._woken = False
        self._ending = False

    def lease(self) -> Lease:
        """The one in force, which is opened if need be."""
        self.connection.check_usable()
        with self._opening:
            if self.current is None or self.current.loss:
                self.current = Lease(*self.open(), self._wake)
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep, name="telemat", daemon=True)
                self._thread.start()
                _running.add(self)
            return self.current

    def open(self) -> tuple[str, str]:
        """Gives a lease and the server's instance."""
        sent = request("OpenLease", ttl=duration(self.connection.settings.lease_ttl))
        opened = self.connection.call("OpenLease", sent)
        return opened.lease, opened.instance

    def give_up(self, lease: Lease, timeout: float) -> None:
        """For a moment after a connection breaks, calls still go to it. Once a new one has failed
        too, the server is gone."""
        sent, until = request("CloseLease", lease=lease.name), time.monotonic() + timeout
        while (left := until - time.monotonic()) > 0:
            try:
                self.connection.call("CloseLease", sent, None, left)
                return
            except Error as failure:
                if failure.reason != "NO_CONNECTION" or not may_have_arrived(failure):
                    raise
            time.sleep(_CLOSE_PAUSE_SECONDS)

    def renew(self, lease: Lease, timeout: float | None = None) -> None:
        """Also releases what is due. Notes it in `lease.loss` if the lease is gone."""
        due = lease.due()
        sent = request("RenewLease", lease=lease.name, release=due)
        try:
            self.connection.call("RenewLease", sent, None, timeout)
        except Error as failure:
            if failure.reason != "LEASE_GONE":
                raise
            restarted = failure.instance != lease.instance
            lease.loss = "the server has restarted" if restarted else "its lease has lapsed"
        lease.confirm(due)

    def close_soon(self) -> None:
        """Takes no lock, since the garbage collector may call it at any point."""
        self._ending = True
        self._events.put(None)

    def close(self) -> None:
        if self.connection.pid != os.getpid():
            return
        self.close_soon()
        if self._thread is not None:
            self._thread.join(_CLOSE_SECONDS)
        self.connection.close()

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._events.put(None)

    def _keep(self) -> None:
        period = self.connection.settings.lease_ttl / 4
        renew_at = time.monotonic() + period
        doubted: list[int] = []
        while not self._ending:
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=max(renew_at - time.monotonic(), 0))
                if not self._ending:
                    self._events.get(timeout=_GATHER_SECONDS)
            self._woken = False
            lease, is_time = self.current, time.monotonic() >= renew_at
            if is_time:
                renew_at = time.monotonic() + period
            if lease is None or lease.loss or self._ending:
                continue
            if is_time:
                # A cancelled writer may have reached the server after the first release.
                for id in doubted:
                    lease.release(id)
                doubted = [lease.doubtful.pop() for _ in range(len(lease.doubtful))]
            if is_time or lease.due():
                try:
                    self.renew(lease, max(period, 1))
                except Error:
                    renew_at = min(renew_at, time.monotonic() + 0.5)
                else:
                    if lease.due():
                        self._wake()
        if self.current is not None and not self.current.loss:
            with contextlib.suppress(Error):
                self.give_up(self.current, _CLOSE_SECONDS)
        self.connection.close()
        _running.discard(self)


_running: set[Keeper] = set()


@atexit.register
def _close_all() -> None:
    keepers = _running.copy()
    for keeper in keepers:
        keeper.close_soon()
    for keeper in keepers:
        keeper.close()
