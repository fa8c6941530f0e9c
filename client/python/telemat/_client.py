"""The client: where arrays come from, and everything that is asked of a server."""

import builtins
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np
import numpy.typing as npt

from . import _records as records
from ._array import Array, Axes, Operand, integers, record_on
from ._connection import Patience, may_have_arrived, outcome_unknown, request
from ._errors import Error, invalid
from ._graph import INLINE_BYTES, Vertex
from ._host import dense
from ._inference import operation
from ._job import SPREAD_BYTES, Job, Manner
from ._lease import Lease, Remote
from ._protocol import Message, duration
from ._records import Explanation, JobInfo, JobReport, Progress, ServerStatus, TensorInfo
from ._scope import Future, Scope
from ._session import Session
from ._settings import Settings, Tls, addresses_from, tls_from
from ._types import NDArray, TensorType, code_of

_PLAIN = Manner()


def connect(
    address: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tls: Tls | bool | None = None,
    timeout: float | None = None,
    resume_timeout: float = 10,
    lease_ttl: float = 60,
    connections: int | None = None,
    use_proxy: bool = False,
    send_long_recordings: bool = True,
    on_job: Callable[[JobReport], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> "Client":
    """Connects to a server, or raises if it cannot be reached or refuses the caller.

    address: HOST:PORT, or several for self-contained jobs to be spread over. By default
        TELEMAT_SERVER, or else 127.0.0.1:50051.
    token: By default TELEMAT_TOKEN.
    tls: True for gRPC's public authorities. By default what the TELEMAT_TLS variables say.
    timeout: Seconds for each job, each other call and each attempt at a transfer.
    resume_timeout: Seconds for which a call or a transfer is tried again.
    lease_ttl: Seconds after which the server frees the arrays of a client that has vanished.
    connections: For transfers. By default half the processors, from 4 to 8.
    use_proxy: Whether the environment's proxy variables count.
    send_long_recordings: Whether a recording that grows long is computed unasked.
    on_job: Called after each job that succeeds, on any thread.
    on_progress: Called as a call's transfers advance, on any thread.
    """
    settings = Settings(
        os.environ.get("TELEMAT_TOKEN", "").strip() if token is None else token,
        tls_from(tls),
        timeout,
        resume_timeout,
        lease_ttl,
        min(max((os.cpu_count() or 1) // 2, 4), 8) if connections is None else connections,
        use_proxy,
        send_long_recordings,
        on_job,
        on_progress,
    )
    return Client(Session(addresses_from(address), settings))


class Client:
    """Made by `connect`. It and its arrays may be used from many threads."""

    def __init__(self, session: Session, manner: Manner = _PLAIN) -> None:
        if not isinstance(session, Session):
            raise TypeError("a client is made by telemat.connect(address)")
        self._session = session
        self._manner = manner

    def __repr__(self) -> str:
        connection = self._session.connection
        return f"<telemat.Client of {connection.address}{', closed' * connection.closed}>"

    def close(self) -> None:
        """Cancels its jobs, apart from submitted ones, and frees its arrays on the server."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_device(self, device: int) -> "Client":
        """A copy that uploads to that device, and runs its jobs there."""
        return Client(self._session, self._manner._replace(device=device))

    def with_priority(self, priority: int) -> "Client":
        """A copy whose jobs have this priority among the tenant's, from -100 to 100."""
        return Client(self._session, self._manner._replace(priority=priority))

    def batchable(self) -> "Client":
        """A copy whose jobs may be merged, even if that changes the last bits of their sums."""
        return Client(self._session, self._manner._replace(batchable=True))

    # Making arrays

    def asarray(
        self, data: Any, dtype: npt.DTypeLike | None = None, *, shard: bool = False
    ) -> Array:
        """Takes the values as they are now. With `shard`, they are split across the devices.

        A telemat array is not copied, so a borrowed one stays borrowed.
        """
        if isinstance(data, Array):
            self._vertices([data])
            if shard:
                raise invalid("BAD_VALUE", "only a host array can be sharded so; use put instead")
            mine = data if data._client is self else Array(self, data._vertex)
            return mine if dtype is None else mine.astype(dtype)
        type, array = dense(data, dtype)
        if array.nbytes <= INLINE_BYTES and not shard and self._manner.device is None:
            return Array(self, Vertex(type, array.copy()))
        vertex = Vertex(type, array)
        Job(self._session, self._manner, keep=[vertex], shard=shard).run()
        return Array(self, vertex)

    def borrow(self, data: Any, dtype: npt.DTypeLike | None = None) -> Array:
        """Sends the values alongside the first job that uses them, which is faster for one use.

        They must not change until such a job has succeeded, and others begun by then have ended.
        """
        if isinstance(data, Array):
            return self.asarray(data, dtype)
        type, array = dense(data, dtype)
        stays_here = array.nbytes <= (SPREAD_BYTES if self._session.others else INLINE_BYTES)
        return Array(self, Vertex(type, array.copy() if stays_here else array))

    def full(self, shape: Axes, fill_value: Operand, dtype: npt.DTypeLike | None = None) -> Array:
        if dtype is None:
            dtype = (fill_value := self.asarray(fill_value)).dtype
        return record_on(self, operation("full", full={"type": _type(shape, dtype)}), fill_value)

    def zeros(self, shape: Axes, dtype: npt.DTypeLike = float) -> Array:
        return self.full(shape, 0, np.dtype(dtype))

    def ones(self, shape: Axes, dtype: npt.DTypeLike = float) -> Array:
        return self.full(shape, 1, np.dtype(dtype))

    def eye(self, N: int, M: int | None = None, k: int = 0, dtype: npt.DTypeLike = float) -> Array:
        type = _type((N, N if M is None else M), dtype)
        return record_on(self, operation("eye", eye={"type": type, "diagonal": k}))

    def arange(
        self,
        start: float,
        stop: float | None = None,
        step: float = 1,
        dtype: npt.DTypeLike | None = None,
    ) -> Array:
        given = (0, start, step) if stop is None else (start, stop, step)
        bounds = [it if isinstance(it, int) else np.asarray(it).item() for it in given]
        what = operation("arange", arange={"dtype": 0 if dtype is None else code_of(dtype)})
        return record_on(self, what, *bounds)

    def uniform(self, shape: Axes, seed: int, dtype: npt.DTypeLike = float) -> Array:
        """From 0 up to but not including 1. Arrays with one seed repeat each other's numbers."""
        return self._random("uniform", shape, seed, dtype)

    def normal(self, shape: Axes, seed: int, dtype: npt.DTypeLike = float) -> Array:
        """With mean 0 and variance 1. Arrays with one seed repeat each other's numbers."""
        return self._random("normal", shape, seed, dtype)

    def _random(self, name: str, shape: Axes, seed: int, dtype: npt.DTypeLike) -> Array:
        how = {"distribution": f"DISTRIBUTION_{name.upper()}", "type": _type(shape, dtype)}
        return record_on(self, operation(name, random={**how, "seed": seed}))

    # Computing and reading

    def _vertices(self, arrays: Sequence[Array]) -> builtins.list[Vertex]:
        for it in arrays:
            if not isinstance(it, Array):
                raise invalid("BAD_DTYPE", f"a telemat array is needed, not a {type(it).__name__}")
            if it._client._session is not self._session:
                advice = "pass it over by name, with put and named"
                raise invalid("BAD_REQUEST", f"the array belongs to another client; {advice}")
        return [it._vertex for it in arrays]

    def _get(self, vertices: Sequence[Vertex], scope: Scope | None = None) -> Any:
        job = Job(self._session, self._manner, scope, fetch=vertices)
        job.run()
        return job.results()[0] if len(vertices) == 1 else tuple(job.results())

    def _eval(self, arrays: Sequence[Array], scope: Scope | None = None) -> Any:
        Job(self._session, self._manner, scope, keep=self._vertices(arrays)).run()
        return arrays[0] if len(arrays) == 1 else arrays

    @overload
    def get(self, array: Array, /) -> NDArray: ...
    @overload
    def get(self, a: Array, b: Array, /, *more: Array) -> tuple[NDArray, ...]: ...
    def get(self, *arrays: Array) -> Any:
        """Reads them with one job."""
        return self._get(self._vertices(arrays))

    @overload
    def eval(self, array: Array, /) -> Array: ...
    @overload
    def eval(self, a: Array, b: Array, /, *more: Array) -> tuple[Array, ...]: ...
    def eval(self, *arrays: Array) -> Any:
        """Computes them with one job, keeps them on the server, and gives them back."""
        return self._eval(arrays)

    @overload
    def get_async(self, array: Array, /) -> Future[NDArray]: ...
    @overload
    def get_async(self, a: Array, b: Array, /, *more: Array) -> Future[tuple[NDArray, ...]]: ...
    def get_async(self, *arrays: Array) -> Future[Any]:
        """`get`, without waiting."""
        vertices = self._vertices(arrays)
        self._session.connection.check_usable()
        return self._session.waiters.future(lambda scope: self._get(vertices, scope))

    @overload
    def eval_async(self, array: Array, /) -> Future[Array]: ...
    @overload
    def eval_async(self, a: Array, b: Array, /, *more: Array) -> Future[tuple[Array, ...]]: ...
    def eval_async(self, *arrays: Array) -> Future[Any]:
        """`eval`, without waiting."""
        self._vertices(arrays)
        self._session.connection.check_usable()
        return self._session.waiters.future(lambda scope: self._eval(arrays, scope))

    def explain(self, *arrays: Array) -> Explanation:
        """How the server would run the job that `get` would send. Nothing is run or uploaded."""
        response = Job(self._session, self._manner, fetch=self._vertices(arrays)).explain()
        return records.explanation(response.explanation) if response else Explanation()

    # Names

    def _writer(self, name: str, data: Any, shard: bool, **fields: Any) -> tuple[Job, Array]:
        array = self.borrow(data)
        write = (array._vertex, {"name": name, **fields})
        request("Execute", program={"outputs": [{"destination": {"named": write[1]}}]})
        return Job(self._session, self._manner, write=write, shard=shard), array

    def put(
        self,
        name: str,
        data: Operand,
        *,
        durable: bool = False,
        shard: bool = False,
        if_generation: int | None = None,
    ) -> TensorInfo:
        """Stores an array under a name, for any client of the tenant.

        With `durable` it returns once the array is safely on disk. With `if_generation` it fails
        unless the name is at that generation; 0 means that it must not exist.
        """
        job, array = self._writer(name, data, shard, durable=durable, if_generation=if_generation)
        return records.tensor_info(job.run().results[0], name, array._vertex.type)

    def named(self, name: str) -> Array:
        """The value that the name has now. Later writes to the name do not change it."""
        lease: Lease | None = None
        keeper, patience = self._session.keeper, Patience(self._session.connection)
        while True:
            info = self.info(name)
            named = {"name": name, "generation": info.generation}
            try:
                remote = Remote(lease := keeper.lease())
                output = {"destination": {"leased": remote.key()}}
                program = {"inputs": [{"ref": {"named": named}}], "outputs": [output]}
                self._session.connection.call("Execute", request("Execute", program=program))
            except Error as failure:
                if failure.reason == "LEASE_GONE" and lease:
                    keeper.renew(lease)
                elif failure.reason != "GENERATION_MISMATCH" and not patience.outlasts(failure):
                    raise
            else:
                remote.settled, remote.name = True, named if info.durable else None
                return Array(self, Vertex(TensorType(code_of(info.dtype), info.shape), remote))

    def info(self, name: str) -> TensorInfo:
        return _info(
            self._session.connection.ask("GetTensor", tensor={"named": {"name": name}}).info
        )

    def list(self, prefix: str = "", *, tenant: str = "") -> builtins.list[TensorInfo]:
        """The names that start with `prefix`, in byte order. Another tenant's are for admins."""
        pages = self._pages("ListTensors", prefix=prefix, tenant=tenant)
        return [_info(it) for page in pages for it in page.tensors]

    def remove(self, name: str, *, if_generation: int | None = None) -> None:
        connection = self._session.connection
        sent = request(
            "DeleteTensor", tensor={"named": {"name": name, "generation": if_generation}}
        )
        patience = Patience(connection)
        while True:
            try:
                connection.call("DeleteTensor", sent)
                return
            except Error as failure:
                if may_have_arrived(failure):
                    raise outcome_unknown(f"the removal of {name!r}", failure) from None
                if not patience.outlasts(failure):
                    raise

    def _pages(self, method: str, **fields: Any) -> Iterator[Message]:
        token = ""
        while True:
            yield (page := self._session.connection.ask(method, page_token=token, **fields))
            if not (token := page.next_page_token):
                return

    # Jobs that outlive the client

    def submit(
        self,
        name: str,
        data: Operand,
        *,
        durable: bool = False,
        shard: bool = False,
        if_generation: int | None = None,
        timeout: float | None = None,
    ) -> JobInfo:
        """Like `put`, but returns once the server has the job, which then outlives this client."""
        job, _ = self._writer(name, data, shard, durable=durable, if_generation=if_generation)
        limit = None if timeout is None else duration(timeout)
        return records.job_info(job.submit({"id": secrets.token_hex(16), "timeout": limit}))

    def wait_job(self, id: str, timeout: float | None = None) -> JobInfo:
        """The job when it has ended, or as it is after `timeout`. A failed job does not raise."""
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        longest = (self._session.settings.timeout or 60) / 2  # Each call has to end in time.
        while True:
            left = until - time.monotonic()
            limit = duration(min(left, longest))
            job = records.job_info(
                self._session.connection.ask("WaitJob", id=id, timeout=limit).job
            )
            if job.state not in ("queued", "running") or not left > longest:
                return job

    def cancel_job(self, id: str, *, tenant: str = "") -> JobInfo:
        """The job when it has ended. Its state says whether the cancel was in time."""
        return records.job_info(self._session.connection.ask("CancelJob", id=id, tenant=tenant).job)

    def jobs(self, *, all_tenants: bool = False) -> builtins.list[JobInfo]:
        """Unfinished and recently submitted jobs, oldest first."""
        pages = self._pages("ListJobs", all_tenants=all_tenants)
        return [records.job_info(it) for page in pages for it in page.jobs]

    def status(self) -> ServerStatus:
        return records.status(self._session.connection.ask("GetStatus"))


def _type(shape: Axes, dtype: npt.DTypeLike) -> dict[str, Any]:
    return {"dtype": code_of(dtype), "shape": integers(shape)}


def _info(message: Message) -> TensorInfo:
    return records.tensor_info(message, message.name, TensorType.decode(message.type))
