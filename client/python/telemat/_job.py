"""Sends a recording as one program, with its uploads and downloads, and tries it again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _graph
from ._connection import Patience, may_have_arrived, outcome_unknown, request
from ._errors import Error, error
from ._graph import INLINE_BYTES, Recorded, Vertex
from ._lease import Lease, Remote
from ._protocol import Message
from ._records import JobReport, decode
from ._scope import Scope
from ._session import Session
from ._transfer import Download, Route, Upload
from ._types import DTYPES, NDArray, Number, TensorType

SPREAD_BYTES = 2 << 20  # The most that a self-contained job's operands come to.
_REPLY_BYTES = 1 << 20
_ALL_REPLIES_BYTES = 3 << 20
_MOST_ROW_OPERANDS = 4
_NUMBER_FIELDS = {bool: "bool_value", int: "int_value", float: "float_value"}


class Manner(NamedTuple):
    """The fields of a Program that are not about what it computes."""

    device: int | None = None
    priority: int = 0
    batchable: bool = False


_PLAIN = Manner()


class Job:
    """It fetches some values, keeps some on the server, and may write one to a name."""

    def __init__(
        self,
        session: Session,
        manner: Manner,
        scope: Scope | None = None,
        *,
        fetch: Sequence[Vertex] = (),
        into: NDArray | None = None,
        keep: Sequence[Vertex] = (),
        write: tuple[Vertex, dict[str, Any]] | None = None,
        shard: bool = False,
    ) -> None:
        self._session, self._manner, self._scope = session, manner, scope
        self._fetch, self._into, self._keep, self._write = fetch, into, keep, write
        self._shard = shard
        self._asked = [*fetch, *keep, *([write[0]] if write else [])]
        self._graph = _graph.walk(self._asked)
        self._extras = _graph.worth_keeping(self._graph)
        self._lease: Lease | None = None
        self._route = Route(session.connection, session.carriers)
        self._uploads: dict[Vertex, Upload] = {}
        self._written: dict[Vertex, Remote] = {}
        self._replied: list[Vertex] = []
        self._outputs: list[TensorType] = []
        self._downloads: dict[Vertex, Download] = {}
        self._arrays: dict[Vertex, NDArray] = {}  # Where downloads go.
        self._sent: Message = None
        self._response: Message = None
        self._answered = False
        self._may_overlap = True

    def run(self) -> Message:
        """Gives the ExecuteResponse, or None if nothing had to be computed."""
        self._shorten()
        if not (self._session.others and self._spread()):
            self._complete(self._attempt)
        self._settle()
        return self._response

    def results(self) -> list[NDArray]:
        """After `run`, a new array for each fetched value."""
        values = {vertex: it.array for vertex, it in self._downloads.items()}
        arrays = []
        for vertex in self._fetch:
            if (array := values.pop(vertex, None)) is None:
                array = self._arrays.get(vertex)
                array = np.array(self._graph[vertex] if array is None else array)
            arrays.append(array)
        return arrays

    def explain(self) -> Message:
        def attempt() -> None:
            sent = self._request()
            sent.explain = True
            if sent.program.outputs:
                self._response = self._session.connection.call("Execute", sent)

        self._persist(attempt)
        return self._response

    def submit(self, fields: dict[str, Any]) -> Message:
        """Gives the JobInfo."""
        self._shorten()
        self._extras = []
        connection = self._session.connection

        def attempt() -> None:
            sent = request("SubmitJob", program=self._request().program, **fields)
            self._upload(list(self._uploads.values()))
            instance = connection.instance
            try:
                self._response = connection.call("SubmitJob", sent)
            except Error as lost:
                if not may_have_arrived(lost):
                    raise
                try:
                    self._response = connection.ask("WaitJob", id=sent.id, timeout={})
                except Error as failure:
                    if (failure.reason, failure.instance) != ("JOB_NOT_FOUND", instance):
                        raise outcome_unknown(f"job {sent.id}", lost) from None
                    raise lost from None

        self._complete(attempt)
        self._adopt_uploads()
        return self._response.job

    def _shorten(self) -> None:
        while part := _graph.first_part(self._graph, self._session.most_nodes, self._asked):
            Job(self._session, self._manner, self._scope, keep=part).run()
            self._graph = _graph.walk(self._asked)
            self._extras = _graph.worth_keeping(self._graph)

    def _spread(self) -> bool:
        sources = self._graph.values()
        if (
            self._keep
            or self._write
            or self._manner.device is not None
            or any(isinstance(it, Remote) for it in sources)
            or sum(it.nbytes for it in self._fetch) > _REPLY_BYTES
            or sum(it.nbytes for it in sources if isinstance(it, np.ndarray))
            > min(SPREAD_BYTES, self._session.most_inline_bytes)
        ):
            return False
        self._extras = []
        sent = self._request(SPREAD_BYTES)
        self._response = self._session.spread(sent, self._scope) if self._replied else None
        return self._response is not None

    def _complete(self, attempt: Callable[[], None]) -> None:
        """A failure releases what the job has written, since its traceback may be kept for long."""
        try:
            self._persist(attempt)
        except BaseException:
            for remote in [*self._written.values(), *(it.remote for it in self._uploads.values())]:
                remote.release()
            raise

    def _persist(self, attempt: Callable[[], None]) -> None:
        connection = self._session.connection
        patience = Patience(connection, self._scope)
        doubts = (
            0  # About the lease. It may be lost, or a transfer may have reached another server.
        )
        in_doubt = False
        while True:
            try:
                if in_doubt:
                    self._check_lease()
                    in_doubt = False
                return attempt()
            except Error as failure:
                self._may_overlap = False
                self._route.sparing |= failure.reason == "BUSY"
                progress = sum(self._route.counts)
                progress += sum(it.confirmed_bytes for it in self._uploads.values())
                if failure.reason == "LEASE_GONE" and failure.instance and doubts < 3:
                    doubts, in_doubt = doubts + 1, True
                elif failure.reason in ("OUT_OF_MEMORY", "QUOTA_EXCEEDED") and self._spare_extras():
                    continue
                elif not patience.outlasts(failure, progress):
                    raise

    def _spare_extras(self) -> bool:
        had, self._extras = self._extras, []
        return bool(had) and all(it.remote.settled for it in self._uploads.values())

    def _check_lease(self) -> None:
        if self._lease is None:
            return
        self._session.keeper.renew(self._lease)
        if self._lease.loss:
            self._lease, self._uploads, self._answered = None, {}, False
        else:  # A load balancer has taken the other connections elsewhere.
            self._session.connection.bulk = []

    def _attempt(self) -> None:
        carriers = self._session.carriers
        if not self._answered:
            self._sent = self._request()
            if not self._uploads and not self._downloads:
                return self._execute(self._scope)
            early = _graph.read_by_rows(self._graph) if self._may_overlap and self._written else []
            rows = [self._uploads[it] for it in early if it in self._uploads][:_MOST_ROW_OPERANDS]
            if self._write:
                rows = []
            self._upload([it for it in self._uploads.values() if it not in rows])
            if rows:
                tasks = [*(it.run for it in rows), self._execute]
                tasks += [it.follow for it in self._downloads.values()]
                try:
                    carriers.together(self._scope or Scope(), tasks)
                except Error:
                    self._answered = False
                    raise
            else:
                self._execute(self._scope)
        for download in self._downloads.values():
            download.run(self._scope or Scope())

    def _upload(self, uploads: list[Upload]) -> None:
        if self._uploads and self._lease and self._lease.due():
            self._session.keeper.renew(self._lease)  # Their memory may be needed.
        for upload in uploads:
            upload.run(self._scope or Scope())

    def _execute(self, scope: Scope | None) -> None:
        sent, lease = self._sent, self._session.keeper.current
        if sent.program.outputs:
            due = lease.due() if lease and not lease.loss else []
            for id in due:
                sent.release.add(lease=lease and lease.name, id=id)
            connection = self._session.connection
            try:
                if self._write or self._written:
                    self._response = connection.call("Execute", sent, scope)
                else:
                    self._response = connection.evaluate(sent, scope)
            except Error as failure:
                if self._write and may_have_arrived(failure):
                    name = self._write[1]["name"]
                    raise outcome_unknown(f"the write to {name!r}", failure) from None
                raise
            if lease:
                lease.confirm(due)
            for remote in self._written.values():
                remote.settled = True
        self._answered = True

    def _own_lease(self) -> Lease:
        if self._lease is None or self._lease.loss:
            self._lease, self._uploads = self._session.keeper.lease(), {}
        return self._lease

    def _request(self, largest_inline: int = INLINE_BYTES) -> Message:
        """The ExecuteRequest. It also sets up the transfers, and new ids for the outputs."""
        sent = request("Execute")
        program = sent.program
        if self._manner != _PLAIN:
            program.MergeFrom(request("Execute", program=self._manner._asdict()).program)
        numbers: dict[Vertex, int] = {}
        nodes = []
        room = self._session.most_inline_bytes
        for vertex, source in self._graph.items():
            if isinstance(source, Recorded):
                nodes.append((vertex, source))
                continue
            numbers[vertex] = len(numbers)
            type = vertex.type
            if isinstance(source, Number):
                program.inputs.add(scalar={_NUMBER_FIELDS[source.value.__class__]: source.value})
            elif isinstance(source, Remote):
                program.inputs.add(ref=self._reference(source, type))
            elif vertex.nbytes <= min(largest_inline, room) and vertex not in self._keep:
                room -= vertex.nbytes
                data = {"dtype": type.dtype, "shape": type.shape, "raw": source.tobytes()}
                program.inputs.add(data=data)
            else:
                program.inputs.add(ref=self._reference(self._upload_of(vertex, source), type))
        for vertex, source in nodes:
            node = program.nodes.add(operands=[numbers[it] for it in source.operands])
            node.MergeFromString(source.operation.node)
            numbers[vertex] = len(numbers)
        self._add_outputs(program, numbers)
        if self._uploads or self._downloads:
            transfers = (self._uploads, self._downloads)
            self._route.totals = [sum(it.nbytes for it in each) for each in transfers]
        return sent

    def _reference(self, remote: Remote, type: TensorType) -> dict[str, Any]:
        if not remote.lease.loss:
            self._lease = remote.lease
            return {"leased": remote.key(), "type": type._asdict()}
        if remote.name:
            return {"named": remote.name, "type": type._asdict()}
        message = f"an array of {type} is gone from the server, because {remote.lease.loss}"
        advice = "make it again, or keep such arrays under durable names"
        raise error("FAILED_PRECONDITION", "LEASE_GONE", f"{message}; {advice}")

    def _upload_of(self, vertex: Vertex, array: NDArray) -> Remote:
        lease = self._own_lease()
        if vertex not in self._uploads:
            place = {"shard": True} if self._shard else {"device": self._manner.device}
            self._uploads[vertex] = Upload(self._route, Remote(lease), vertex.type, array, place)
        return self._uploads[vertex].remote

    def _add_outputs(self, program: Message, numbers: dict[Vertex, int]) -> None:
        graph = self._graph
        self._written, self._replied, self._downloads, self._outputs = {}, [], {}, []

        def add(vertex: Vertex, **fields: Any) -> None:
            self._outputs.append(vertex.type)
            program.outputs.add(value=numbers[vertex], **fields)

        kept = [it for it in self._keep if self._needs_writing(it)]
        room = _ALL_REPLIES_BYTES
        large = []
        for vertex in dict.fromkeys(self._fetch):
            source = graph[vertex]
            if isinstance(source, np.ndarray):
                continue
            if vertex.nbytes <= min(_REPLY_BYTES, room):
                room -= vertex.nbytes + 128
                self._replied.append(vertex)
                add(vertex)
            else:
                large.append(vertex)
        if self._write:
            destination = {"named": self._write[1], "shard": self._shard}
            add(self._write[0], destination=destination)
        if not self._manner.batchable:
            replied = self._replied
            kept += [it for it in self._extras if it.nbytes > INLINE_BYTES or it not in replied]
        for vertex in dict.fromkeys([*kept, *filter(self._needs_writing, large)]):
            remote = self._written[vertex] = Remote(self._own_lease())
            destination = {"leased": remote.key(), "shard": self._shard and vertex in self._keep}
            add(vertex, destination=destination)
        for vertex in large:
            source = self._written.get(vertex, graph[vertex])
            assert isinstance(source, Remote)
            self._downloads[vertex] = Download(self._route, source, self._array_for(vertex))

    def _needs_writing(self, vertex: Vertex) -> bool:
        source = self._graph[vertex]
        return (
            bool(source.lease.loss) if isinstance(source, Remote) else isinstance(source, Recorded)
        )

    def _array_for(self, vertex: Vertex) -> NDArray:
        if vertex not in self._arrays:
            into = self._into
            # A second try may have to upload a borrowed operand again.
            if into is None or any(
                np.may_share_memory(into, it.array) for it in self._uploads.values()
            ):
                into = np.empty(vertex.type.shape, DTYPES[vertex.type.dtype])
            self._arrays[vertex] = into
        return self._arrays[vertex]

    def _adopt_uploads(self) -> None:
        for vertex, upload in self._uploads.items():
            if vertex.nbytes > INLINE_BYTES or vertex in self._keep:
                vertex.source = upload.remote

    def _settle(self) -> None:
        """Lets later jobs use what this one has computed."""
        results = self._response.results if self._response else ()
        for ours, result in zip(self._outputs, results, strict=True):
            if ours != (theirs := TensorType.decode(result.data)):
                message = f"the server made {theirs} where this client expected {ours}"
                raise error("INTERNAL", "INTERNAL", message)
        self._adopt_uploads()
        for vertex, remote in self._written.items():
            if isinstance(source := self._graph[vertex], Remote):
                remote.name = source.name
            if vertex in self._keep or vertex in self._extras:
                vertex.source = remote
        if self._response is None:
            return
        for vertex, result in zip(self._replied, self._response.results, strict=False):
            array = np.ndarray(vertex.type.shape, DTYPES[vertex.type.dtype], result.data.raw)
            self._arrays[vertex] = array
            if vertex.nbytes <= INLINE_BYTES and isinstance(vertex.source, Recorded):
                vertex.source = array
        if listener := self._session.settings.on_job:
            listener(decode(JobReport, self._response.report))
