"""Element types, shapes and promotion, as the server has them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ._errors import invalid
from ._protocol import Message

Shape = tuple[int, ...]
NDArray = npt.NDArray[Any]

# The protocol's numbers, which are also the order of promotion.
BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = range(1, 11)

bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
_ALL: list[npt.DTypeLike] = ["?", "u1", "i1", "i2", "i4", "i8", "f2", bfloat16, "f4", "f8"]
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(it) for code, it in enumerate(_ALL, BOOL)}
_CODES = {dtype: code for code, dtype in DTYPES.items()}

_MOST_AXES = 8
_MOST_BYTES = 1 << 50


class TensorType(NamedTuple):
    dtype: int
    shape: Shape

    @classmethod
    def decode(cls, message: Message) -> "TensorType":
        return cls(message.dtype, tuple(message.shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    def __str__(self) -> str:
        return f"{DTYPES[self.dtype]}{list(self.shape)}"


class Number(NamedTuple):
    """A Python number, which does not widen the array that it meets."""

    dtype: int  # The type that it has alone.
    shape: Shape
    value: bool | int | float

    @classmethod
    def of(cls, value: bool | int | float) -> "Number":
        if isinstance(value, float):
            return cls(FLOAT64, (), float(value))
        if isinstance(value, bool):
            return cls(BOOL, (), value)
        if not -(1 << 63) <= value < 1 << 63:
            raise invalid("BAD_VALUE", "a Python integer does not fit int64; give it as a float")
        return cls(INT64, (), int(value))

    def __str__(self) -> str:
        return f"{DTYPES[self.dtype]}[]"


Kind = TensorType | Number


def code_of(dtype: npt.DTypeLike) -> int:
    given = np.dtype(dtype)
    if code := _CODES.get(given) or (not given.isnative and _CODES.get(given.newbyteorder("="))):
        return code
    names = ", ".join(map(str, DTYPES.values()))
    raise invalid("BAD_DTYPE", f"telemat has no {given}; convert it with astype to one of {names}")


def format_bytes(count: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    while count >= 1024 and len(units) > 1:
        count, units = count / 1024, units[1:]
    return f"{count:.4g} {units[0]}"


def checked(dtype: int, shape: Sequence[int]) -> TensorType:
    result = TensorType(dtype, tuple(shape))
    if len(shape) > _MOST_AXES:
        message = f"a tensor may have {_MOST_AXES} axes, and this one has {len(shape)}"
        raise invalid("BAD_SHAPE", message)
    size = DTYPES[dtype].itemsize
    for length in shape:
        if length < 0:
            raise invalid("BAD_SHAPE", f"{result} has a negative length")
        size *= max(length, 1)
        if size > _MOST_BYTES:
            most = format_bytes(_MOST_BYTES)
            message = f"{result} is too large: the lengths of a tensor may multiply to {most}"
            raise invalid("BAD_SHAPE", f"{message} at most")
    return result


def broadcast(a: Shape, b: Shape) -> Shape | None:
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    if any(m != n and 1 not in (m, n) for m, n in zip(a, b, strict=True)):
        return None
    return tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))


def resolve_axes(axes: Sequence[int], of: Kind) -> list[int]:
    rank = len(of.shape)
    resolved: list[int] = []
    for axis in axes:
        if not -rank <= axis < rank:
            raise invalid("BAD_AXIS", f"axis {axis} is out of range for {of}")
        if axis % rank in resolved:
            raise invalid("BAD_AXIS", f"axis {axis % rank} of {of} is given twice")
        resolved.append(axis % rank)
    return resolved


def is_float(dtype: int) -> bool:
    return dtype >= FLOAT16


def promote(a: int, b: int) -> int:
    low, high = sorted((a, b))
    if (low, high) == (UINT8, INT8):
        return INT16
    if (low, high) == (FLOAT16, BFLOAT16):
        return FLOAT32
    if is_float(low) or not is_float(high) or low <= INT8:
        return high
    return max(high, FLOAT32 if low == INT16 else FLOAT64)


def common_dtype(operands: Sequence[Kind]) -> int:
    # Promotion is not associative, so each tensor meets the highest type first.
    tensors = [it.dtype for it in operands if not isinstance(it, Number)]
    common = highest = max(tensors, default=BOOL)
    for dtype in tensors:
        common = promote(common, promote(highest, dtype))
    for it in operands:
        if (
            isinstance(it, Number)
            and not is_float(common)
            and (is_float(it.dtype) or common == BOOL)
        ):
            common = it.dtype
    return common


def check_fits(value: bool | int | float, dtype: int) -> None:
    if is_float(dtype):
        return
    name = DTYPES[dtype]
    if isinstance(value, float):
        message = f"floating-point numbers cannot be given for {name}; give integers"
        raise invalid("BAD_DTYPE", message)
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(name).min, np.iinfo(name).max)
    if not low <= value <= high:
        raise invalid("BAD_VALUE", f"{value} does not fit {name}")
