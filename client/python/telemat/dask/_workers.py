"""What a worker does around a task: finds its server, and gives the task back if that is lost."""

import collections
import contextlib
import dataclasses
import os
import socket
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import distributed

from .._array import Array
from .._client import Client, connect
from .._errors import Error, error
from .._session import Session
from .._settings import Tls, addresses_from
from ._residents import Block, Residents, SharingKeeper

T = TypeVar("T")
Load = Callable[[Block], Array]

_IDLE_SECONDS = 60
_PROBE_SECONDS = 5
_RETURN_SECONDS = 10  # For which a worker that has lost every server waits for one.
_MOST_LOSSES = 5  # For one task on one worker, in case the task is their cause.
_MEMORY_PAUSES = (0, 0.1, 0.3, 1, 3)


@dataclasses.dataclass(frozen=True)
class Access:
    """How workers reach the servers. What is None comes from each worker's environment."""

    addresses: tuple[str, ...] | None
    token: str | None = dataclasses.field(repr=False)
    tls: Tls | bool | None


def _is_this_host(address: str) -> bool:
    with contextlib.suppress(OSError, UnicodeError):
        host = address.rpartition(":")[0].strip("[]")
        family, kind, _, _, where = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(where)
            return True
    return False


def _worker() -> Any:
    with contextlib.suppress(ValueError):
        return distributed.get_worker()


def _nearest(access: Access) -> Client:
    own = os.environ.get("TELEMAT_SERVER")

    def probe(address: str) -> tuple[float, Client] | Error:
        """Its distance: below zero for this worker's own, and zero on this host."""
        try:
            client = connect(address, token=access.token, tls=access.tls, timeout=_PROBE_SECONDS)
            trips = []
            for _ in range(3):
                start = time.perf_counter()
                if not client.status().ready:
                    return error("UNAVAILABLE", "STOPPING", f"{address} is not ready")
                trips.append(time.perf_counter() - start)
        except Error as failure:
            return failure
        return -1 if address == own else 0 if _is_this_host(address) else min(trips), client

    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(probe, addresses_from(access.addresses)))
    found = [it for it in outcomes if not isinstance(it, Error)]
    if not found:
        raise next(it for it in outcomes if isinstance(it, Error))
    # Workers are dealt among servers that are about equally near.
    best = min(distance for distance, _ in found)
    near = [client for distance, client in found if distance <= max(best, 1.5 * best)]
    name = getattr(_worker(), "name", 0)
    number = int(name) if str(name).isdecimal() else zlib.crc32(str(name).encode())
    chosen = near[number % len(near)]._session
    settings = dataclasses.replace(chosen.settings, timeout=None, resume_timeout=2, lease_ttl=30)
    return Client(Session([chosen.connection.address], settings, SharingKeeper))


class _Site:
    """This process's server for one Access, for as long as it works and is in use."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = threading.Lock()
        self._current: tuple[Client, Residents] | None = None
        self._has_had_one = False
        self._tasks = 0
        self._last_use = 0.0
        self.losses: collections.Counter[object] = collections.Counter()

    def run(self, work: Callable[[Load], T]) -> T:
        with self._lock:
            current = self._current = self._current or self._find()
            self._tasks += 1
        try:
            return _run_within_memory(work, *current)
        except Error as failure:
            if _is_loss(failure):
                with self._lock:
                    self._drop(current)
            raise
        finally:
            with self._lock:
                self._tasks -= 1
                self._last_use = time.monotonic()

    def _find(self) -> tuple[Client, Residents]:
        until = time.monotonic() + _RETURN_SECONDS * self._has_had_one
        while True:
            try:
                client = _nearest(self._access)
                break
            except Error as failure:
                if failure.code != "UNAVAILABLE" or time.monotonic() >= until:
                    message = f"this worker has no usable server: {failure}"
                    raise error(failure.code, "NO_SERVER", message) from None
                time.sleep(0.2)
        if not self._has_had_one:
            threading.Thread(target=self._mind, name="telemat", daemon=True).start()
        self._has_had_one = True
        return client, Residents(client)

    def _drop(self, current: tuple[Client, Residents]) -> None:
        """Its client closes when the last task has done with it."""
        current[1].clear()
        if self._current is current:
            self._current = None

    def _mind(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS / 10)
            with self._lock:
                idle = not self._tasks and time.monotonic() - self._last_use > _IDLE_SECONDS
                if idle and self._current:
                    self._drop(self._current)
                    self.losses.clear()


def _is_loss(failure: Error) -> bool:
    return failure.reason in ("NO_CONNECTION", "STOPPING", "LEASE_GONE", "DEVICE_FAULT", "BUSY")


def _run_within_memory(work: Callable[[Load], T], client: Client, residents: Residents) -> T:
    """Other tasks give their memory back soon, so one that finds none retries, keeping less."""
    load: Load = residents.load
    pauses = list(_MEMORY_PAUSES)
    while True:
        try:
            return work(load)
        except Error as failure:
            if failure.reason not in ("OUT_OF_MEMORY", "QUOTA_EXCEEDED"):
                raise
            if not pauses:
                message = f"{failure}. Lower block_bytes, or the workers' threads"
                raise error(failure.code, failure.reason, message) from None
        residents.clear()
        load = lambda block: client.borrow(block[1])  # noqa: E731
        time.sleep(pauses.pop(0))


_sites: dict[tuple[int, Access], _Site] = {}


def run_task(access: Access, work: Callable[..., T], *arguments: Any) -> T:
    """Calls `work(load, *arguments)`."""
    site = _sites.setdefault((os.getpid(), access), _Site(access))
    worker = _worker()
    task = worker.get_current_task() if worker else object()
    while True:
        try:
            return site.run(lambda load: work(load, *arguments))
        except Error as failure:
            site.losses[task] += _is_loss(failure)
            if not _is_loss(failure) or site.losses[task] > _MOST_LOSSES:
                raise
        if worker:
            raise distributed.Reschedule
