"""The array: a handle to a value that is recorded, or on a server."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _subscripts
from ._errors import invalid
from ._graph import Recorded, Vertex, is_due
from ._inference import Operation, elementwise, infer, operation, product, reduction
from ._job import Job
from ._lease import Remote
from ._records import html_table
from ._types import (
    BOOL,
    DTYPES,
    NDArray,
    Number,
    Shape,
    TensorType,
    code_of,
    format_bytes,
    is_float,
    resolve_axes,
)

if TYPE_CHECKING:
    from ._client import Client

Operand: TypeAlias = "Array | npt.ArrayLike"
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(given: Any) -> Shape:
    """From one integer or several."""
    several = isinstance(given, Iterable) and getattr(given, "ndim", 1) != 0
    return tuple(map(operator.index, given if several else [given]))


def vertex_of(client: Client, operand: Operand) -> Vertex:
    if isinstance(operand, int | float) and not isinstance(operand, np.generic):
        number = Number.of(operand)
        return Vertex(TensorType(number.dtype, ()), number)
    return client.asarray(operand)._vertex


def client_of(name: str, operands: Iterable[object]) -> Client:
    for operand in operands:
        if isinstance(operand, Array):
            return operand._client
    raise invalid("BAD_DTYPE", f"{name}: at least one operand must be a telemat array")


def record_on(client: Client, what: Operation, *operands: Operand) -> Array:
    vertices = [vertex_of(client, it) for it in operands]
    type = infer(what, tuple([it.kind for it in vertices]))
    source = Recorded(what, vertices)
    result = Array(client, Vertex(type, source))
    if client._session.settings.send_long_recordings and is_due(result._vertex, source):
        Job(client._session, client._manner, keep=[result._vertex]).run()
    return result


def record(what: Operation, *operands: Operand) -> Array:
    return record_on(client_of(what.name, operands), what, *operands)


def logical(name: str, *operands: Operand) -> Array:
    """The bitwise operators, which telemat has only for bools."""
    client = client_of(name, operands)
    arrays = [client.asarray(it) for it in operands]
    if other := next((it.dtype for it in arrays if it._vertex.type.dtype != BOOL), None):
        raise invalid("BAD_DTYPE", f"&, |, ^ and ~ are only for bools, and one operand is {other}")
    return record(elementwise(name), *arrays)


def _operator(name: str, reflected: bool = False) -> Callable[[Array, Operand], Array]:
    what = product() if name == "matmul" else elementwise(name)

    def method(self: Array, other: Operand) -> Array:
        # As with NumPy, another type can claim the operator. Those that are no numbers get to try.
        if getattr(other, "__array_ufunc__", True) is None or other is None or type(other) is str:
            return NotImplemented  # type: ignore[no-any-return]
        if name in ("multiply", "power") and isinstance(other, np.matrix):
            message = "for a numpy.matrix, * and ** are not elementwise; use @, or numpy.asarray"
            raise invalid("BAD_DTYPE", message)
        return record_on(self._client, what, *((other, self) if reflected else (self, other)))

    return method


def _logical_operator(name: str) -> Callable[[Array, Operand], Array]:
    return lambda self, other: logical(name, self, other)


class Array:
    """An immutable array whose operations are recorded, and run when a result is read.

    It is made by a `Client`, and frees its tensor on the server when it is no longer referred to.
    """

    __slots__ = ("__weakref__", "_client", "_vertex")

    def __init__(self, client: Client, vertex: Vertex) -> None:
        self._client = client
        self._vertex = vertex
        vertex.handles += 1

    def __del__(self) -> None:
        self._vertex.handles -= 1

    @property
    def client(self) -> Client:
        return self._client

    @property
    def shape(self) -> tuple[int, ...]:
        return self._vertex.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._vertex.type.dtype]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._vertex.type.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._vertex.nbytes

    # Reading

    def get(self, *, out: NDArray | None = None) -> NDArray:
        """The values, in a new array or in `out`, which must have the same shape and dtype."""
        if out is not None:
            if not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (
                self.shape,
                self.dtype,
            ):
                raise invalid("BAD_VALUE", f"out must be a NumPy array of {self._vertex.type}")
            if not out.flags.writeable:
                raise invalid("BAD_VALUE", "out is read-only")
        into = out if type(out) is np.ndarray and out.flags.c_contiguous else None
        job = Job(self._client._session, self._client._manner, fetch=[self._vertex], into=into)
        job.run()
        [values] = job.results()
        if out is None or values is out:
            return values
        out[...] = values
        return out

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise invalid("BAD_VALUE", "a telemat array cannot be read without a copy")
        return self.get() if dtype is None else self.get().astype(dtype, copy=False)

    def item(self) -> Any:
        if self.size != 1:
            advice = "reduce it first, as with any or all"
            raise invalid("BAD_SHAPE", f"{self._vertex.type} is not a single value; {advice}")
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise invalid("BAD_DTYPE", f"{self._vertex.type} is not a single integer")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def _state(self) -> str:
        source = self._vertex.source
        if isinstance(source, Recorded):
            return f"{source.operation.name}, not computed yet"
        if isinstance(source, Remote):
            lost = source.lease.loss and not source.name
            return "lost" if lost else f"on {self._client._session.connection.address}"
        return "in this process"

    def __repr__(self) -> str:
        """It never runs a job, so it shows the values only if they are at hand."""
        source = self._vertex.source
        values = f"\n{source}" if isinstance(source, np.ndarray) else ""
        return f"<telemat.Array {self._vertex.type}, {self._state()}>{values}"

    def _repr_html_(self) -> str | None:
        if isinstance(self._vertex.source, np.ndarray):
            return None
        row = (self.shape, self.dtype, format_bytes(self.nbytes), self._state())
        return html_table("telemat.Array", [("shape", "dtype", "size", "state"), row])

    def __reduce__(self) -> NoReturn:
        advice = "read it with numpy.asarray, or pass it by name with put and named"
        raise TypeError(f"a telemat array cannot be pickled; {advice}")

    def copy(self) -> Array:
        return self

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Array:
        return self

    # NumPy's own functions

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _stand_in(name, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        return _stand_in(name.removeprefix("numpy."), args, kwargs)

    # Operators

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__ = __rand__ = _logical_operator("logical_and")
    __or__ = __ror__ = _logical_operator("logical_or")
    __xor__ = __rxor__ = _logical_operator("not_equal")

    def __invert__(self) -> Array:
        return logical("logical_not", self)

    def __neg__(self) -> Array:
        return record(elementwise("negative"), self)

    def __pos__(self) -> Array:
        return self

    def __abs__(self) -> Array:
        return record(elementwise("abs"), self)

    def dot(self, other: Operand) -> Array:
        right = self._client.asarray(other)
        if not self.ndim or not right.ndim:
            return self * right
        if right.ndim > 2:
            message = "dot: the second operand may have two axes at most; use matmul"
            raise invalid("BAD_SHAPE", message)
        return self @ right

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Array:
        if self.dtype.kind in "iu":  # A bound beyond the type's range does nothing.
            limits = np.iinfo(self.dtype)
            min = None if type(min) is int and min <= limits.min else min
            max = None if type(max) is int and max >= limits.max else max
        raised = self if min is None else record(elementwise("maximum"), self, min)
        return raised if max is None else record(elementwise("minimum"), raised, max)

    # Views and picks

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(record(elementwise("equal"), self, value).any())

    def __getitem__(self, key: object) -> Array:
        how = _subscripts.plan(key, self.shape, Array)
        part = (
            record(operation("slice", slice={"ranges": how.ranges}), self) if how.ranges else self
        )
        part = part.reshape(how.shape)
        if how.indices is None:
            return part
        if getattr(how.indices, "dtype", None) == np.bool_:
            message = "a mask is no index, since the result's shape would be unknown; use where"
            raise invalid("BAD_DTYPE", message)
        taken = part.take(how.indices, how.axis)
        if not how.leads:
            return taken
        end = how.axis + taken.ndim - part.ndim + 1
        return taken.transpose(*range(how.axis, end), *range(how.axis), *range(end, taken.ndim))

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("a telemat array never changes; make another with where or concatenate")

    def astype(self, dtype: npt.DTypeLike, *, copy: bool = True) -> Array:
        if (code := code_of(dtype)) == self._vertex.type.dtype:
            return self
        return record(operation("astype", cast={"dtype": code}), self)

    def reshape(self, shape: Axes, /, *more: SupportsIndex) -> Array:
        if (lengths := integers((shape, *more) if more else shape)) == self.shape:
            return self
        return record(operation("reshape", reshape={"shape": lengths}), self)

    def ravel(self) -> Array:
        return self.reshape(self.size)

    flatten = ravel

    def squeeze(self, axis: Axes | None = None) -> Array:
        ones = [it for it, length in enumerate(self.shape) if length == 1]
        axes = ones if axis is None else resolve_axes(integers(axis), self._vertex.type)
        if wrong := set(axes) - set(ones):
            message = f"squeeze: the length of axis {min(wrong)} of {self._vertex.type} is not 1"
            raise invalid("SHAPE_MISMATCH", message)
        return self.reshape([length for it, length in enumerate(self.shape) if it not in axes])

    def transpose(self, axes: Axes | None = None, *more: SupportsIndex) -> Array:
        order = () if axes is None else integers((axes, *more) if more else axes)
        if axes is not None and self.ndim and not order:  # To the server, no axes means reversed.
            raise invalid("BAD_AXIS", f"transpose: list every axis of {self._vertex.type}")
        return record(operation("transpose", transpose={"axes": order}), self)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        order = list(range(self.ndim))
        [a], [b] = (resolve_axes(integers(it), self._vertex.type) for it in (axis1, axis2))
        order[a], order[b] = b, a
        return self.transpose(order)

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def mT(self) -> Array:
        return self.swapaxes(-2, -1)

    def take(self, indices: Operand, axis: int | None = None) -> Array:
        if isinstance(indices, list | tuple | range) and not indices:
            indices = np.empty(0, np.int64)
        if axis is None:
            return self.ravel().take(indices, 0)
        return record(operation("take", take={"axis": axis}), self, self._client.asarray(indices))

    # Reductions

    def _reduce(self, name: str, axis: Axes | None, keepdims: bool, ddof: int = 0) -> Array:
        axes = () if axis is None else integers(axis)
        if axis is not None and not axes:  # To the server, no axes means all of them.
            return (
                self.reshape(-1 if self.size else 0, 1)
                ._reduce(name, 1, False, ddof)
                .reshape(self.shape)
            )
        return record(reduction(name, axes, bool(keepdims), operator.index(ddof)), self)

    def _reduce_as(
        self, name: str, axis: Axes | None, dtype: Any, keepdims: bool, ddof: int = 0
    ) -> Array:
        if dtype is None:
            return self._reduce(name, axis, keepdims, ddof)
        if name not in ("sum", "prod") and not is_float(code_of(dtype)):
            raise invalid("BAD_DTYPE", f"{name}: the dtype must be a float, not {np.dtype(dtype)}")
        return self.astype(dtype)._reduce(name, axis, keepdims, ddof).astype(dtype)

    def sum(
        self,
        axis: Axes | None = None,
        dtype: npt.DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Array:
        return self._reduce_as("sum", axis, dtype, keepdims)

    def prod(
        self,
        axis: Axes | None = None,
        dtype: npt.DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Array:
        return self._reduce_as("prod", axis, dtype, keepdims)

    def mean(
        self,
        axis: Axes | None = None,
        dtype: npt.DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Array:
        return self._reduce_as("mean", axis, dtype, keepdims)

    def var(
        self,
        axis: Axes | None = None,
        dtype: npt.DTypeLike | None = None,
        *,
        ddof: int = 0,
        keepdims: bool = False,
    ) -> Array:
        return self._reduce_as("var", axis, dtype, keepdims, ddof)

    def std(
        self,
        axis: Axes | None = None,
        dtype: npt.DTypeLike | None = None,
        *,
        ddof: int = 0,
        keepdims: bool = False,
    ) -> Array:
        return self._reduce_as("std", axis, dtype, keepdims, ddof)

    def min(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._reduce("min", axis, keepdims)

    def max(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._reduce("max", axis, keepdims)

    def argmin(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._reduce("argmin", axis, keepdims)

    def argmax(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._reduce("argmax", axis, keepdims)

    def all(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._reduce("all", axis, keepdims)

    def any(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._reduce("any", axis, keepdims)


def _stand_in(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    from ._functions import FOR_NUMPY  # It is built on this module.

    if name not in FOR_NUMPY:
        raise TypeError(f"telemat has no numpy.{name}; read the array first, with numpy.asarray")
    if kwargs.pop("out", None) is not None:
        raise TypeError(
            f"numpy.{name} cannot write a telemat array to `out`; use Array.get(out=...)"
        )
    if kwargs.get("order") == "C":
        del kwargs["order"]
    return FOR_NUMPY[name](*args, **kwargs)
