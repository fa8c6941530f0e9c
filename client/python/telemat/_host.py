"""Turns what a caller holds into a dense, native NumPy array of a type that telemat has."""

import ctypes
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from ._errors import invalid
from ._types import DTYPES, NDArray, TensorType, bfloat16, checked, code_of

if sys.byteorder != "little":
    raise ImportError("telemat needs a little-endian machine")

_CPU, _PINNED = 1, 3  # DLPack's kinds of device.
_UINT, _BFLOAT = 1, 4  # Its kinds of element.


class _DLTensorStart(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Relabelled:
    """An exporter whose bfloat16, which NumPy refuses, is passed off as uint16."""

    def __init__(self, exporter: Any) -> None:
        self._capsule = exporter.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        tensor = _DLTensorStart.from_address(pointer_of(self._capsule, b"dltensor"))
        self.is_bfloat16 = (tensor.code, tensor.bits) == (_BFLOAT, 16)
        if self.is_bfloat16:
            tensor.code = _UINT

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def _from_dlpack(exporter: Any) -> NDArray:
    if exporter.__dlpack_device__()[0] not in (_CPU, _PINNED):
        message = f"this {type(exporter).__name__} is not in the CPU's memory; move it there first"
        raise invalid("BAD_VALUE", message)
    # PyTorch exports such a view without its sign.
    if callable(resolve := getattr(exporter, "resolve_neg", None)):
        exporter = resolve()
    try:
        return np.from_dlpack(exporter)
    except (BufferError, RuntimeError):
        relabelled: Any = _Relabelled(exporter)
        if not relabelled.is_bfloat16:
            raise
        return np.from_dlpack(relabelled).view(bfloat16)


def dense(data: Any, dtype: npt.DTypeLike | None = None) -> tuple[TensorType, NDArray]:
    """The array shares the caller's memory if it can."""
    if type(data) is not np.ndarray:
        if isinstance(data, np.ma.MaskedArray):
            raise invalid("BAD_VALUE", "telemat has no masks; fill the array first, with `filled`")
        if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | np.generic):
            data = _from_dlpack(data)
        data = np.asarray(data, dtype)
    code = code_of(data.dtype if dtype is None else dtype)
    return checked(code, data.shape), np.asarray(data, DTYPES[code], order="C")


def bytes_of(array: NDArray) -> npt.NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
