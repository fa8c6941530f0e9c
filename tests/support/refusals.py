"""Checks on the form of an error."""

from contextlib import contextmanager

import grpc
import pytest
from protocol import message_class

_REASONS = {
    grpc.StatusCode.INVALID_ARGUMENT: (
        "BAD_REQUEST UNKNOWN_FIELD UNKNOWN_ENUM BAD_SHAPE SHAPE_MISMATCH SIZE_MISMATCH BAD_AXIS "
        "BAD_DTYPE BAD_VALUE BAD_NAME BAD_DEVICE EMPTY_REDUCTION INDEX_OUT_OF_RANGE ID_IN_USE"
    ),
    grpc.StatusCode.NOT_FOUND: "NAME_NOT_FOUND ID_NOT_FOUND JOB_NOT_FOUND",
    grpc.StatusCode.ALREADY_EXISTS: "JOB_ID_IN_USE",
    grpc.StatusCode.UNAUTHENTICATED: "NO_CREDENTIALS BAD_CREDENTIALS",
    grpc.StatusCode.PERMISSION_DENIED: "NOT_ADMIN",
    grpc.StatusCode.RESOURCE_EXHAUSTED: (
        "OUT_OF_MEMORY RESULT_TOO_LARGE LIMIT_EXCEEDED BUSY QUOTA_EXCEEDED DISK_FULL"
    ),
    grpc.StatusCode.FAILED_PRECONDITION: (
        "LEASE_GONE GENERATION_MISMATCH TYPE_MISMATCH UPLOAD_STALLED NO_DATA_DIR"
    ),
    grpc.StatusCode.UNAVAILABLE: "STOPPING",
    grpc.StatusCode.ABORTED: "DEVICE_FAULT",
    grpc.StatusCode.DATA_LOSS: "DAMAGED_FILE",
    grpc.StatusCode.INTERNAL: "DISK_ERROR",
    grpc.StatusCode.CANCELLED: "CANCELLED",
    grpc.StatusCode.DEADLINE_EXCEEDED: "DEADLINE_EXCEEDED",
}
CODES = {reason: code for code, reasons in _REASONS.items() for reason in reasons.split()}


def details_of(failure):
    """The Error in a failed call's trailer."""
    trailers = dict(failure.trailing_metadata() or ())
    assert "telemat-error-bin" in trailers, f"{failure.code()}: {failure.details()}"
    return message_class("Error").FromString(trailers["telemat-error-bin"])


def assert_refusal(failure, reason, *mentions):
    assert failure is not None, f"the call succeeded; expected {reason}"
    error = details_of(failure)
    assert (error.reason, failure.code()) == (reason, CODES[reason]), error.message
    assert error.message
    assert error.message == failure.details()
    assert error.instance
    assert (error.retry_delay.ToNanoseconds() > 0) == (reason in ("BUSY", "STOPPING"))
    for mention in mentions:
        assert mention in error.message


def assert_failed(reply, reason, *mentions):
    """Checks the answer to a job on a Pipeline."""
    assert reply.WhichOneof("outcome") == "error", f"the job succeeded; expected {reason}"
    error = reply.error
    assert (error.reason, error.code) == (reason, CODES[reason].value[0]), error.message
    assert error.message
    assert error.instance
    for mention in mentions:
        assert mention in error.message


@contextmanager
def refused(reason, *mentions):
    """Expects a call to fail for `reason`, with a message that has all of `mentions`."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert_refusal(caught.value, reason, *mentions)
