"""NumPy arrays on another machine's GPU.

gpu = telemat.connect("gpu-node:50051")
x = gpu.asarray(matrix)
best = numpy.asarray((x @ x.T).argmax(axis=1))
"""

from ml_dtypes import bfloat16

from . import _functions
from ._array import Array, Axes, Operand
from ._client import Client, connect
from ._errors import (
    AccessError,
    CancelledError,
    DeadlineExceededError,
    DTypeError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._functions import *  # noqa: F403
from ._functions import TopK
from ._records import (
    DeviceStatus,
    Explanation,
    JobInfo,
    JobReport,
    PeerLink,
    PlannedDevice,
    PlannedKernel,
    Progress,
    ServerStatus,
    Shard,
    TenantStatus,
    TensorInfo,
)
from ._scope import Future
from ._settings import Tls

__version__ = "0.1.0"

__all__ = [
    "AccessError", "Array", "Axes", "CancelledError", "Client", "DTypeError",
    "DeadlineExceededError", "Operand",
    "DeviceStatus", "Error", "Explanation", "FailedPreconditionError", "Future",
    "InvalidArgumentError", "JobInfo", "JobReport", "NotFoundError", "OutOfRangeError", "PeerLink",
    "PlannedDevice", "PlannedKernel", "Progress", "ResourceExhaustedError", "ServerStatus",
    "Shard", "TenantStatus", "TensorInfo", "Tls", "TopK", "UnavailableError", "bfloat16", "connect",
]  # fmt: skip
__all__ += _functions.__all__

# Tracebacks and pickles show where a class is imported from, not the file that holds it.
for _name in __all__:
    if isinstance(globals()[_name], type) and _name != "bfloat16":
        globals()[_name].__module__ = __name__
