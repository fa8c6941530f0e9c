"""NumPy's functions on telemat arrays. Each takes NumPy arrays and numbers beside at least one."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, ParamSpec, Protocol

import numpy.typing as npt

from ._array import Array, Axes, Operand, client_of, integers, logical, record
from ._errors import invalid
from ._graph import Recorded
from ._inference import elementwise, operation, product
from ._types import TensorType, code_of, resolve_axes

__all__ = [
    "abs", "add", "all", "any", "argmax", "argmin", "astype", "broadcast_to", "clip", "concatenate",
    "divide", "dot", "equal", "exp", "expand_dims", "greater", "greater_equal", "isnan", "less",
    "less_equal", "log", "logical_and", "logical_not", "logical_or", "matmul", "max", "maximum",
    "mean", "min", "minimum", "multiply", "negative", "norm", "not_equal", "power", "prod", "ravel",
    "reshape", "segment_sum", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum",
    "sum_squares", "swapaxes", "take", "take_along_axis", "tanh", "topk", "transpose", "var",
    "where",
]  # fmt: skip


_P = ParamSpec("_P")


class _Unary(Protocol):
    def __call__(self, x: Array, /) -> Array: ...


class _Binary(Protocol):
    def __call__(self, a: Operand, b: Operand, /) -> Array: ...


def _elementwise(name: str) -> Callable[..., Array]:
    what = elementwise(name)

    def unary(x: Array, /) -> Array:
        return record(what, x)

    def binary(a: Operand, b: Operand, /) -> Array:
        return record(what, a, b)

    function: Callable[..., Array] = unary if name in _UNARY else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As numpy.{name}."
    return function


_UNARY = ("negative", "abs", "sqrt", "exp", "log", "tanh", "isnan", "logical_not")

negative: _Unary = _elementwise("negative")
abs: _Unary = _elementwise("abs")
sqrt: _Unary = _elementwise("sqrt")
exp: _Unary = _elementwise("exp")
log: _Unary = _elementwise("log")
tanh: _Unary = _elementwise("tanh")
isnan: _Unary = _elementwise("isnan")
logical_not: _Unary = _elementwise("logical_not")
add: _Binary = _elementwise("add")
subtract: _Binary = _elementwise("subtract")
multiply: _Binary = _elementwise("multiply")
divide: _Binary = _elementwise("divide")
power: _Binary = _elementwise("power")
maximum: _Binary = _elementwise("maximum")
minimum: _Binary = _elementwise("minimum")
equal: _Binary = _elementwise("equal")
not_equal: _Binary = _elementwise("not_equal")
less: _Binary = _elementwise("less")
less_equal: _Binary = _elementwise("less_equal")
greater: _Binary = _elementwise("greater")
greater_equal: _Binary = _elementwise("greater_equal")
logical_and: _Binary = _elementwise("logical_and")
logical_or: _Binary = _elementwise("logical_or")


def _function(method: Callable[_P, Array]) -> Callable[_P, Array]:
    @functools.wraps(method)
    def function(*args: _P.args, **kwargs: _P.kwargs) -> Array:
        client_of(method.__name__, args[:1])
        return method(*args, **kwargs)

    return function


astype = _function(Array.astype)
clip = _function(Array.clip)
ravel = _function(Array.ravel)
squeeze = _function(Array.squeeze)
swapaxes = _function(Array.swapaxes)
take = _function(Array.take)
transpose = _function(Array.transpose)
sum = _function(Array.sum)
prod = _function(Array.prod)
mean = _function(Array.mean)
var = _function(Array.var)
std = _function(Array.std)
min = _function(Array.min)
max = _function(Array.max)
argmin = _function(Array.argmin)
argmax = _function(Array.argmax)
all = _function(Array.all)
any = _function(Array.any)


def _arrays(name: str, operands: Sequence[Operand]) -> list[Array]:
    client = client_of(name, operands)
    return [client.asarray(it) for it in operands]


def where(condition: Operand, a: Operand, b: Operand, /) -> Array:
    return record(elementwise("where"), condition, a, b)


def square(x: Array, /) -> Array:
    [x] = _arrays("square", [x])
    return x.astype("int8") if x.dtype == bool else x * x


def matmul(
    a: Operand,
    b: Operand,
    /,
    *,
    out_dtype: npt.DTypeLike | None = None,
    precision: Literal["full", "native", "fast", "tf32"] = "full",
) -> Array:
    """`out_dtype` widens int8 to int32, or a 16-bit float to float32. `precision` is float32's."""
    return record(product(0 if out_dtype is None else code_of(out_dtype), precision), a, b)


def dot(a: Operand, b: Operand) -> Array:
    left, right = _arrays("dot", [a, b])
    return left.dot(right)


def reshape(x: Array, /, shape: Axes) -> Array:
    return _arrays("reshape", [x])[0].reshape(shape)


def expand_dims(x: Array, /, axis: Axes) -> Array:
    [x], axes = _arrays("expand_dims", [x]), integers(axis)
    shape = list(x.shape)
    result = TensorType(code_of(x.dtype), (*x.shape, *(1 for _ in axes)))
    for at in sorted(resolve_axes(axes, result)):
        shape.insert(at, 1)
    return x.reshape(shape)


def broadcast_to(x: Array, /, shape: Axes) -> Array:
    return record(operation("broadcast_to", broadcast={"shape": integers(shape)}), x)


def concatenate(arrays: Sequence[Operand], /, axis: int | None = 0) -> Array:
    parts = _arrays("concatenate", list(arrays))
    if axis is None:
        parts, axis = [it.ravel() for it in parts], 0
    return record(operation("concatenate", concatenate={"axis": axis}), *parts)


def stack(arrays: Sequence[Operand], /, axis: int = 0) -> Array:
    return concatenate([expand_dims(it, axis) for it in _arrays("stack", list(arrays))], axis)


def take_along_axis(x: Operand, indices: Operand, /, axis: int | None = -1) -> Array:
    table, picks = _arrays("take_along_axis", [x, indices])
    if axis is None:
        table, axis = table.ravel(), 0
    return record(operation("take_along_axis", take_along_axis={"axis": axis}), table, picks)


def sum_squares(x: Array, /, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
    """The sum of the squares. Integers are widened to int64 first."""
    return _arrays("sum_squares", [x])[0]._reduce("sum_squares", axis, keepdims)


def norm(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The Euclidean norm over any axes."""
    return _arrays("norm", [x])[0]._reduce("norm", axis, keepdims)


def _numpy_norm(
    x: Array, ord: Any = None, axis: Axes | None = None, keepdims: bool = False
) -> Array:
    rank = x.ndim if axis is None else len(integers(axis))
    if ord is not None and (ord, rank) not in ((2, 1), ("fro", 2)):
        raise invalid("BAD_VALUE", f"norm: telemat has only the Euclidean one, and ord is {ord!r}")
    return norm(x, axis=axis, keepdims=keepdims)


class TopK(NamedTuple):
    values: Array
    indices: Array


def topk(x: Array, /, k: int, axis: int | None = -1, *, smallest: bool = False) -> TopK:
    """The k greatest along an axis, from the greatest down. A tie goes to the lower index."""
    if axis is None:
        x, axis = ravel(x), 0
    how = {"k": k, "axis": axis, "smallest": smallest}
    both = TopK(
        *(record(operation("topk", topk={**how, "indices": it}), x) for it in (False, True))
    )
    for one, other in (both, both[::-1]):
        if isinstance(source := one._vertex.source, Recorded):
            source.twin = weakref.ref(other._vertex)
    return both


def segment_sum(rows: Operand, labels: Operand, /, segments: int) -> Array:
    """Row s of the result is the sum of the rows whose label is s."""
    operands = _arrays("segment_sum", [rows, labels])
    return record(operation("segment_sum", segment_sum={"segments": segments}), *operands)


FOR_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: globals()[name] for name in __all__},
    "absolute": abs,
    "amin": min,
    "amax": max,
    "positive": Array.__pos__,
    "copy": Array.copy,
    "bitwise_and": functools.partial(logical, "logical_and"),
    "bitwise_or": functools.partial(logical, "logical_or"),
    "bitwise_xor": functools.partial(logical, "not_equal"),
    "invert": Array.__invert__,
    "clip": lambda x, a_min=None, a_max=None, *, min=None, max=None: clip(
        x, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    "matrix_transpose": lambda x: x.mT,
    "linalg.matmul": matmul,
    "linalg.norm": _numpy_norm,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: x.size if axis is None else x.shape[axis],
    "zeros_like": lambda x, dtype=None: x.client.zeros(
        x.shape, x.dtype if dtype is None else dtype
    ),
    "ones_like": lambda x, dtype=None: x.client.ones(x.shape, x.dtype if dtype is None else dtype),
}
