"""The exceptions, and which one a status code and a reason give."""

import concurrent.futures
from typing import Any

import grpc

from ._protocol import Message

_CODE_NAMES: dict[int, str] = {code.value[0]: code.name for code in grpc.StatusCode}


class Error(Exception):
    """Any failure of telemat. Its text is the server's sentence, if the server gave one."""

    def __init__(
        self,
        message: str,
        code: str = "UNKNOWN",
        reason: str = "UNKNOWN",
        retry_delay: float | None = None,
        instance: str = "",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        """The name of the gRPC status code, such as "INVALID_ARGUMENT"."""
        self.reason = reason
        """A stable word to test, such as "SHAPE_MISMATCH"."""
        self.retry_delay = retry_delay
        """If set, the same request may succeed after so many seconds."""
        self.instance = instance
        """The server process that answered, or "" if none did."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), self.__dict__


class InvalidArgumentError(Error, ValueError):
    """The shapes, values, names or options cannot be used."""


class DTypeError(InvalidArgumentError, TypeError):
    """An operation, or telemat as a whole, does not take this element type."""


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An axis, index or label is out of range."""


class NotFoundError(Error, LookupError):
    """There is no such name or job."""


class ResourceExhaustedError(Error):
    """Memory, disk, a quota or a limit does not suffice."""


class FailedPreconditionError(Error):
    """The server's state is not the one required, as when a name has another generation."""


class AccessError(Error, PermissionError):
    """The credentials are missing or refused, or do not allow this."""


class UnavailableError(Error, ConnectionError):
    """The server cannot be reached, or is stopping."""


# Not a TimeoutError, which `Future.result` raises while the job is still alive.
class DeadlineExceededError(Error):
    """A call or a job ran out of time."""


class CancelledError(Error, concurrent.futures.CancelledError):
    """The job was cancelled, or its client was closed."""


_BY_REASON: dict[str, type[Error]] = {
    "BAD_DTYPE": DTypeError,
    "BAD_AXIS": OutOfRangeError,
    "INDEX_OUT_OF_RANGE": OutOfRangeError,
}
_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "UNAUTHENTICATED": AccessError,
    "PERMISSION_DENIED": AccessError,
    "UNAVAILABLE": UnavailableError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "CANCELLED": CancelledError,
}


def error(
    code: str, reason: str, message: str, retry_delay: float | None = None, instance: str = ""
) -> Error:
    kind = _BY_REASON.get(reason) or _BY_CODE.get(code, Error)
    return kind(message, code, reason, retry_delay, instance)


def invalid(reason: str, message: str) -> Error:
    return error("INVALID_ARGUMENT", reason, message)


def cancelled(message: str = "the call was cancelled") -> Error:
    return error("CANCELLED", "CANCELLED", message)


def decode_error(details: Message) -> Error:
    delay = details.retry_delay.ToNanoseconds() / 1e9 if details.HasField("retry_delay") else None
    code = _CODE_NAMES.get(details.code, "UNKNOWN")
    return error(code, details.reason, details.message, delay, details.instance)
