"""Blocks that stay on a server, where all the tenant's workers find them by their content.

The workers share one lease on each server, so whatever they leave is freed once all have gone. A
block's id under that lease is a hash of it, since a Dask key may outlive the data that it names.
"""

import collections
import hashlib
import threading
import time
from typing import Any

from .._array import Array
from .._client import Client
from .._connection import request
from .._errors import Error
from .._graph import INLINE_BYTES, Vertex
from .._host import bytes_of, dense
from .._lease import Keeper, Lease, Remote
from .._scope import Scope
from .._transfer import Route, Upload
from .._types import UINT8, NDArray, TensorType

LEASE_NAME = "telemat.dask/lease"

_FULL = 0.6  # Of a server's memory. The rest is left for jobs.
_PIN_SECONDS = 5
_CLAIM_PAUSE_SECONDS = 0.01

Block = tuple[int, NDArray]


def tagged(block: Any) -> Block:
    """With its id, whose top bit sets it apart from those that count up."""
    type, array = dense(block)
    digest = hashlib.sha256(str(type).encode())
    digest.update(bytes_of(array).data)
    return int.from_bytes(digest.digest()[:8]) | 1 << 63, array


class SharingKeeper(Keeper):
    def open(self) -> tuple[str, str]:
        ask, named = self.connection.ask, {"named": {"name": LEASE_NAME}}
        while True:
            generation = 0
            try:
                generation = ask("GetTensor", tensor=named).info.generation
                read = ask("Execute", program={"inputs": [{"ref": named}], "outputs": [{}]})
                lease = read.results[0].data.raw.hex()
                return lease, ask("RenewLease", lease=lease).instance
            except Error as failure:
                if failure.reason not in ("NAME_NOT_FOUND", "LEASE_GONE"):
                    raise
            lease, instance = super().open()
            data = {"dtype": UINT8, "shape": [len(lease) // 2], "raw": bytes.fromhex(lease)}
            write = {"destination": {"named": {"name": LEASE_NAME, "if_generation": generation}}}
            try:
                ask("Execute", program={"inputs": [{"data": data}], "outputs": [write]})
                return lease, instance
            except Error as failure:
                if failure.reason != "GENERATION_MISMATCH":
                    raise

    def give_up(self, lease: Lease, timeout: float) -> None:
        self.renew(lease, timeout)


class Residents:
    """One process's view of one server. It releases the blocks that it uploaded, oldest first."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._session = client._session
        self._own: collections.OrderedDict[int, tuple[Remote, int]] = collections.OrderedDict()
        self._lease: Lease | None = None  # The one that they are under.
        self._lock = threading.Lock()
        self._turns = [threading.Lock() for _ in range(64)]

    def clear(self) -> None:
        with self._lock:
            self._own.clear()

    def load(self, block: Block) -> Array:
        id, array = block
        if array.nbytes > INLINE_BYTES:
            type, array = dense(array)
            lease = self._session.keeper.lease()
            with self._lock:
                if lease is not self._lease:
                    self._lease = lease
                    self._own.clear()
            try:
                with self._turns[id % len(self._turns)]:
                    if pinned := self._pinned(lease, id, type, array):
                        return Array(self._client, Vertex(type, pinned))
            except Error as failure:
                # Another worker has released it meanwhile, or has died while uploading it.
                if failure.reason in ("UPLOAD_STALLED", "DEADLINE_EXCEEDED"):
                    lease.release(id)
                elif failure.reason not in ("ID_NOT_FOUND", "BUSY"):
                    raise
        return self._client.borrow(array)

    def _pinned(self, lease: Lease, id: int, type: TensorType, array: NDArray) -> Remote | None:
        """The block under an id of the task's own, or None if the server has no room to keep it."""
        connection, key = self._session.connection, {"lease": lease.name, "id": id}
        claim = None
        until = time.monotonic() + _PIN_SECONDS
        while (whole := self._is_whole(key)) is None and not claim:
            claim = self._claim(lease, id, force=time.monotonic() > until)
        if whole is None:
            if not self._make_room(lease, array.nbytes):
                return None
            with self._lock:
                remote = self._own[id][0] if id in self._own else Remote(lease, id)
            remote.settled = False
            Upload(Route(connection, self._session.carriers), remote, type, array, {}).run(Scope())
            with self._lock:
                if lease is self._lease:
                    self._own[id] = remote, array.nbytes
        with self._lock:
            if id in self._own:
                self._own.move_to_end(id)
        pin = Remote(lease)
        program = {
            "inputs": [{"ref": {"leased": key, "type": type._asdict()}}],
            "outputs": [{"destination": {"leased": pin.key()}}],
        }
        # The server would wait long for an id that has just been released.
        timeout = None if whole is False else _PIN_SECONDS
        connection.call("Execute", request("Execute", program=program), None, timeout)
        pin.settled = True
        return pin

    def _claim(self, lease: Lease, id: int, force: bool) -> Remote | None:
        """The turn to upload a block. It is a second id, which only one worker can write."""
        second = id & ~(1 << 63) | 1 << 62
        program = {
            "inputs": [{"scalar": {"bool_value": True}}],
            "outputs": [{"destination": {"leased": {"lease": lease.name, "id": second}}}],
        }
        try:
            self._session.connection.call("Execute", request("Execute", program=program))
        except Error as failure:
            if failure.reason != "ID_IN_USE":
                raise
            if not force:
                time.sleep(_CLAIM_PAUSE_SECONDS)
                return None
        claim = Remote(lease, second)
        claim.settled = True
        return claim

    def _is_whole(self, key: dict[str, Any]) -> bool | None:
        """None if no one has begun to upload it."""
        try:
            return bool(self._session.connection.ask("GetUpload", tensor=key).complete)
        except Error as failure:
            if failure.reason == "ID_NOT_FOUND":
                return None
            if failure.reason not in ("OUT_OF_MEMORY", "QUOTA_EXCEEDED"):
                raise
            self._session.connection.ask("RenewLease", lease=key["lease"], release=[key["id"]])
            return None

    def _make_room(self, lease: Lease, size: int) -> bool:
        status = self._client.status()
        rooms = [sum(_FULL * it.memory_limit_bytes - it.memory_used_bytes for it in status.devices)]
        if len(status.tenants) == 1 and (quota := status.tenants[0].memory_quota_bytes) is not None:
            rooms.append(_FULL * quota - status.tenants[0].memory_used_bytes)
        room = min(rooms)
        with self._lock:
            while room < size and self._own:
                room += self._own.popitem(last=False)[1][1]
        if lease.due():
            self._session.keeper.renew(lease)
        return room >= size
