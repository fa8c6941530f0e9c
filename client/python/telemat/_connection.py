"""The channels to one address: calls, their errors, and how long they are tried again."""

import contextlib
import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from ._errors import Error, cancelled, decode_error, error, invalid
from ._http2 import BrokenError, Http2
from ._protocol import METHODS, Message, job_head, message_class, path_of
from ._scope import Scope
from ._settings import Settings, credentials_of
from ._shortcut import Shortcut

T = TypeVar("T")

_ERROR = message_class("Error")
_REQUESTS = {name: message_class(it.input_type.name) for name, it in METHODS.items()}
_RESPONSES = {name: message_class(it.output_type.name) for name, it in METHODS.items()}

_CHANNEL_OPTIONS = (
    # A fixed window bounds what a stream can buffer, and needs no ramp-up.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
    # Without pings, a server that has vanished goes unnoticed for hours.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Otherwise channels with equal options share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5000),
)
_SPREADING = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
}

SMALLEST_CHUNK_BYTES = 64 << 10
_PAUSE_SECONDS = 0.05
_SOCKETS_OF_A_LINK = 5  # A job streams up to four operands and a result at once.
# A thread that sleeps takes longer to wake than a small job takes to run.
_SPIN_SECONDS = 4e-4 if (os.cpu_count() or 1) >= 4 else 0


def request(method: str, **fields: Any) -> Message:
    try:
        return _REQUESTS[method](**fields)
    except ValueError as failure:
        raise invalid("BAD_VALUE", f"{method}: {failure}") from None


class Link:
    """One TCP connection of grpcio's, and the shortcut for its transfers."""

    def __init__(self, channel: grpc.Channel, shortcut: Shortcut) -> None:
        self.channel = channel
        self.shortcut = shortcut
        self.chunk_bytes = SMALLEST_CHUNK_BYTES
        self._stubs: dict[str, Any] = {}

    def stub(self, name: str) -> Any:
        """It sends and receives bytes."""
        if name not in self._stubs:
            method = METHODS[name]
            sides = (method.client_streaming, method.server_streaming)
            make = getattr(self.channel, "_".join("stream" if it else "unary" for it in sides))
            self._stubs[name] = make(path_of(name))
        return self._stubs[name]


class Connection:
    def __init__(self, address: str, settings: Settings, spreading: bool = False) -> None:
        self.address = address
        self.settings = settings
        self.instance = ""  # The server process that last answered.
        self.closed = False
        self.pid = os.getpid()
        self._metadata = (("authorization", f"Bearer {settings.token}"),) if settings.token else ()
        options: list[tuple[str, int | str]] = [*_CHANNEL_OPTIONS]
        options.append(("grpc.enable_http_proxy", int(settings.use_proxy)))
        if spreading:
            options.append(("grpc.service_config", json.dumps(_SPREADING)))
        if settings.tls and settings.tls.server_name:
            options.append(("grpc.ssl_target_name_override", settings.tls.server_name))
        credentials = settings.tls and credentials_of(settings.tls)
        plain = not (credentials or settings.use_proxy or spreading)
        self._pipeline = Shortcut(address, self._metadata, 1 if plain else 0)
        self._tags = itertools.count(1)
        self._spins = False
        self._links = [
            Link(
                grpc.secure_channel(address, credentials, options)
                if credentials
                else grpc.insecure_channel(address, options),
                Shortcut(address, self._metadata, _SOCKETS_OF_A_LINK if plain else 0),
            )
            for _ in range(1 if spreading else 1 + settings.connections)
        ]
        self.control, *self.bulk = self._links

    def close(self) -> None:
        self.closed = True
        for link in self._links:
            link.channel.close()
        if self.pid == os.getpid():
            for shortcut in (self._pipeline, *(link.shortcut for link in self._links)):
                shortcut.close()

    def check_usable(self) -> None:
        if self.closed:
            raise cancelled("the client is closed")
        if self.pid != os.getpid():
            message = "this client was made before a fork; call connect in the new process"
            raise error("FAILED_PRECONDITION", "FORKED", message)

    def start(self, stub: Any, sent: Any, timeout: float | None) -> Any:
        self.check_usable()
        try:
            return stub(sent, timeout=timeout, metadata=self._metadata)
        except ValueError:  # What a channel raises if it has just been closed.
            self.check_usable()
            raise

    def call(
        self, method: str, sent: Message, scope: Scope | None = None, timeout: float | None = None
    ) -> Message:
        """One try. A call with no scope is faster, and only Ctrl-C or `close` can cancel it."""
        stub, frame = self.control.stub(method), sent.SerializeToString()
        timeout = self.settings.timeout if timeout is None else timeout
        with self.translating(timeout):
            if scope is None:
                frame = self.start(stub, frame, timeout)
            else:
                with scope.watching(self.start(stub.future, frame, timeout)) as call:
                    frame = call.result()
        response = _RESPONSES[method].FromString(frame)
        self.instance = response.instance
        return response

    def by_shortcut(
        self, shortcut: Shortcut, work: Callable[[Http2], T], scope: Scope | None
    ) -> T | None:
        """None if the call is left to grpcio."""
        self.check_usable()
        timeout = self.settings.timeout
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if (result := shortcut.attempt(work, scope, deadline)) is None:
            self.check_usable()
            if scope and scope.cancelled.is_set():
                raise cancelled()
            if time.monotonic() >= deadline:
                raise self._too_late()
        return result

    def evaluate(self, sent: Message, scope: Scope | None) -> Message:
        """`call` of an Execute that writes no id and no name."""
        tag, began, timeout = next(self._tags), time.monotonic(), self.settings.timeout

        def work(http: Http2) -> Message:
            if not http.in_call:
                http.begin(path_of("Pipeline"))
            frame = sent.SerializeToString()
            http.send(job_head(tag, len(frame)) + frame)
            sent_at = time.perf_counter()
            if self._spins:
                http.is_readable(_SPIN_SECONDS)
            if (size := http.next_message()) is None:
                raise BrokenError
            self._spins = time.perf_counter() - sent_at < 2 * _SPIN_SECONDS
            answer = _RESPONSES["Pipeline"].FromString(http.read(size))
            if len(answer.replies) != 1 or answer.replies[0].tag != tag:
                raise BrokenError
            return answer

        def time_left() -> float | None:
            return None if timeout is None else began + timeout - time.monotonic()

        if answer := self.by_shortcut(self._pipeline, work, scope):
            if answer.instance != self.instance:  # The server may only have restarted.
                self.call("GetStatus", request("GetStatus"), scope, time_left())
            if answer.instance == self.instance:
                reply = answer.replies[0]
                if reply.HasField("error"):
                    raise decode_error(reply.error)
                return reply.execute
            self._pipeline.shun()
        return self.call("Execute", sent, scope, time_left())

    def ask(self, method: str, **fields: Any) -> Message:
        """A call that is safe to repeat."""
        sent, patience = request(method, **fields), Patience(self)
        while True:
            try:
                return self.call(method, sent)
            except Error as failure:
                if not patience.outlasts(failure):
                    raise

    @contextlib.contextmanager
    def translating(self, timeout: float | None) -> Iterator[None]:
        """Turns gRPC's errors, from a call with this timeout, into ours."""
        began = time.monotonic()
        try:
            try:
                yield
            except (grpc.RpcError, grpc.FutureCancelledError) as failure:
                late = timeout is not None and time.monotonic() - began >= timeout
                raise self._error_of(failure, late) from None
        except Error as ours:
            ours.__context__ = None  # Dask pickles it too, and gRPC's errors hold locks.
            raise

    def _error_of(self, failure: Any, late: bool) -> Error:
        failure.__traceback__ = None  # gRPC's errors are in cycles with their own frames.
        if self.closed:
            return cancelled("the client is closed")
        if isinstance(failure, grpc.FutureCancelledError):
            return cancelled()
        code, words = failure.code().name, failure.details() or ""
        for key, value in failure.trailing_metadata() or ():
            if key == "telemat-error-bin":
                details = _ERROR.FromString(value)
                details.code = failure.code().value[0]
                if code == "UNAUTHENTICATED":
                    token = "token" in details.message.lower()
                    given = ("token", "TOKEN") if token else ("certificate", "TLS_CERT")
                    details.message += ". Check the {} given to connect, or TELEMAT_{}".format(
                        *given
                    )
                return decode_error(details)
        if code == "UNAVAILABLE":
            message = f"no connection to {self.address}: {self._advice(words)} ({words})"
            return error(code, "NO_CONNECTION", message)
        # The server may notice the deadline first, and cancel the call.
        if code == "DEADLINE_EXCEEDED" or late:
            return self._too_late()
        return error(code, code, f"the call to {self.address} failed: {words}")

    def _too_late(self) -> Error:
        message = f"the call to {self.address} did not finish by its deadline"
        return error("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED", message)

    def _advice(self, words: str) -> str:
        words = words.lower().replace("_", " ")
        if self.instance or any(it in words for it in ("refused", "resol", "timed out", "route")):
            return "check the address, and that the server is running"
        if not self.settings.tls:
            return "check the address, and whether the server needs TLS (connect's `tls`)"
        if any(it in words for it in ("verify failed", "peer name", "hostname verification")):
            return (
                "its certificate is not trusted; give Tls its authority, and a name that it holds"
            )
        return "the server may not speak TLS, or may want a client's certificate that it trusts"


def may_have_arrived(failure: Error) -> bool:
    """Whether a request that ended so may still have taken effect."""
    if failure.instance:
        return False
    if failure.reason == "NO_CONNECTION":
        return "failed to connect to all addresses" not in failure.message
    return failure.code in ("DEADLINE_EXCEEDED", "CANCELLED", "UNKNOWN", "INTERNAL")


def outcome_unknown(what: str, cause: Error) -> Error:
    advice = "once `jobs` shows nothing unfinished, `info` tells whether the name has changed"
    message = f"{what} may or may not have happened, because its answer was lost: {cause}; {advice}"
    return error(cause.code, "OUTCOME_UNKNOWN", message)


class Patience:
    """Decides whether one piece of work is tried again, and pauses before it is."""

    def __init__(self, connection: Connection, scope: Scope | None = None) -> None:
        self._connection = connection
        self._scope = scope
        self._until: float | None = None
        self._progress = 0

    def outlasts(self, failure: Error, progress: int = 0) -> bool:
        """The time starts anew whenever `progress` has grown."""
        passing = failure.reason in ("NO_CONNECTION", "STOPPING", "BUSY")
        if not passing or not self._connection.instance:
            return False
        settings, now = self._connection.settings, time.monotonic()
        if self._until is None or progress > self._progress:
            self._until = now + min(settings.resume_timeout, settings.timeout or float("inf"))
            self._progress = progress
        if now >= self._until:
            return False
        pause = min(failure.retry_delay or _PAUSE_SECONDS, self._until - now)
        if (self._scope or Scope()).cancelled.wait(pause):
            raise cancelled()
        return True
