"""Builds the graphs."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import dask.array as da
import numpy as np
import numpy.typing as npt
from dask.base import tokenize
from dask.task_spec import List

from .. import _types as types
from .._array import Axes, integers
from .._errors import invalid
from .._inference import elementwise, infer, product, reduction
from .._settings import Tls, addresses_from
from .._types import DTYPES, Number, Shape, TensorType, code_of
from . import _blocks
from ._chunks import as_dask, block_of, cut, layer, with_ids
from ._workers import Access, run_task

_PAIRS_A_TASK = 8  # A worker holds all of a task's blocks at once.


class Servers:
    """The servers that a cluster's workers may use. Making one connects to nothing.

    addresses, token, tls: As for `connect`. Those left out come from each worker's environment.
    block_bytes: Larger blocks of operands and results are cut. A task needs room for five.
    """

    def __init__(
        self,
        addresses: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls: Tls | bool | None = None,
        block_bytes: int = 128 << 20,
    ) -> None:
        if not block_bytes >= 8:
            raise invalid("BAD_VALUE", f"block_bytes is {block_bytes}, and must be at least 8")
        listed = None if addresses is None else tuple(addresses_from(addresses))
        self._access = Access(listed, token, tls)
        self._block_bytes = block_bytes

    def __repr__(self) -> str:
        return f"<telemat.dask.Servers {', '.join(self._access.addresses or ['of each worker'])}>"

    def _name(self, what: str, *parts: object) -> str:
        return f"telemat-{what}-{tokenize(self._access, *parts)}"

    def add(self, a: Any, b: Any) -> da.Array:
        """a + b, with broadcasting. One of them may be a number."""
        numbers = [isinstance(it, int | float) and not isinstance(it, np.generic) for it in (a, b)]
        a, b = (b, a) if numbers[0] else (a, b)
        given = [as_dask(it) for it in ([a] if any(numbers) else [a, b])]
        kinds = [type for _, type in given]
        result = infer(elementwise("add"), (*kinds, *([Number.of(b)] if any(numbers) else [])))
        labels = range(-len(result.shape), 0)
        operands = [(x, range(-x.ndim, 0)) for x, _ in given]
        arrays, cuts = cut(operands, labels, DTYPES[result.dtype].itemsize, self._block_bytes)
        arrays = [with_ids(it) for it in arrays]
        rest = [b] if any(numbers) else []

        def task(at: Shape) -> Sequence[Any]:
            return run_task, self._access, _blocks.add, *(block_of(it, at) for it in arrays), *rest

        name = self._name("add", [it.name for it in arrays], repr(rest))
        return layer(name, tuple(cuts[it] for it in labels), result.dtype, arrays, task)

    def matmul(
        self,
        a: Any,
        b: Any,
        *,
        out_dtype: npt.DTypeLike | None = None,
        precision: Literal["full", "native", "fast", "tf32"] = "full",
    ) -> da.Array:
        """a @ b, as `telemat.matmul`."""
        (a, left), (b, right) = as_dask(a), as_dask(b)
        what = product(0 if out_dtype is None else code_of(out_dtype), precision)
        result = infer(what, (left, right))
        a, b = a[None, :] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        wide = types.FLOAT32 if result.dtype in (types.FLOAT16, types.BFLOAT16) else result.dtype
        labels = [*range(2 - max(a.ndim, b.ndim), 0), "i", "j"]
        operands = [(a, [*range(2 - a.ndim, 0), "i", "k"]), (b, [*range(2 - b.ndim, 0), "k", "j"])]
        common = DTYPES[types.promote(left.dtype, right.dtype)].itemsize
        (a, b), cuts = cut(operands, labels, DTYPES[wide].itemsize, self._block_bytes, common)
        a, b = with_ids(a), with_ids(b)

        def task(run: range, at: Shape) -> Sequence[Any]:
            *batch, i, j = at
            pairs = (List(block_of(a, (*batch, i, k)), block_of(b, (*batch, k, j))) for k in run)
            return run_task, self._access, _blocks.multiply, DTYPES[wide], precision, List(*pairs)

        chunks, inner = tuple(cuts[it] for it in labels), range(len(cuts["k"]))
        parts = []
        for first in inner[::_PAIRS_A_TASK]:
            run = inner[first : first + _PAIRS_A_TASK]
            name = self._name("matmul", a.name, b.name, wide, precision, first)
            parts.append(layer(name, chunks, wide, [a, b], functools.partial(task, run)))
        while len(parts) > 1:
            pairs = itertools.zip_longest(parts[::2], parts[1::2])
            parts = [x if y is None else x + y for x, y in pairs]
        total = parts[0][..., 0, :] if len(left.shape) == 1 else parts[0]
        return (total[..., 0] if len(right.shape) == 1 else total).astype(DTYPES[result.dtype])

    def reduce(
        self,
        op: str,
        x: Any,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        ddof: int = 0,
    ) -> da.Array:
        """The reduction with that name, such as "sum". Servers fold blocks, and Dask joins them."""
        if op not in _REDUCTIONS:
            raise invalid(
                "BAD_VALUE", f"{op!r} is no reduction; use one of {', '.join(_REDUCTIONS)}"
            )
        if ddof and op not in ("var", "std"):
            raise invalid("BAD_REQUEST", "ddof is only for var and std")
        x, type = as_dask(x)
        asked = tuple(range(x.ndim)) if axis is None else integers(axis)
        if not asked:
            return self.reduce(op, x[..., None], -1, ddof=ddof)
        result = infer(reduction(op, asked, False, ddof), (type,))
        axes = tuple(sorted(types.resolve_axes(asked, type)))
        if not result.size:  # Dask's own min and max would refuse it.
            empty = da.empty(result.shape, dtype=DTYPES[result.dtype], chunks=-1)
            return da.expand_dims(empty, axes) if keepdims else empty
        kept = [it for it in range(x.ndim) if it not in axes]
        [x], _ = cut([(x, range(x.ndim))], kept, 8, self._block_bytes)
        joined = self._joined(op, x, axes, ddof, result)
        return (joined if keepdims else joined.squeeze(axes)).astype(DTYPES[result.dtype])

    def _joined(self, op: str, x: da.Array, axes: Shape, ddof: int, result: TensorType) -> Any:
        over: dict[str, Any] = {"axis": axes, "keepdims": True}
        count = math.prod(x.shape[it] for it in axes)
        if op in ("min", "max", "all", "any"):
            [parts] = self._folds(x, [op], axes, code_of(x.dtype))
            return getattr(parts, op)(**over)
        if op in ("argmin", "argmax"):
            values, indices = self._folds(x, [op[3:], op], axes, code_of(x.dtype))
            wins = (values == getattr(values, op[3:])(**over)) | (values != values)
            return da.where(wins, _placed(indices, x, axes), count).min(**over)
        wide = types.FLOAT64 if types.is_float(result.dtype) else types.INT64
        if op in ("var", "std"):
            means, spreads = self._folds(x, ["mean", "var"], axes, wide)
            shares = np.ones([1] * x.ndim)
            for it in axes:
                lengths = np.reshape(x.chunks[it], [-1] + [1] * (x.ndim - 1 - it))
                shares = shares * lengths / max(x.shape[it], 1)
            offsets = means - (shares * means).sum(**over)
            scale = count / (count - ddof) if count > ddof else math.inf
            variance = (shares * (spreads + offsets**2)).sum(**over) * scale
            return da.sqrt(variance) if op == "std" else variance
        [parts] = self._folds(x, [{"mean": "sum", "norm": "sum_squares"}.get(op, op)], axes, wide)
        total = parts.prod(**over) if op == "prod" else parts.sum(**over)
        return total / count if op == "mean" else da.sqrt(total) if op == "norm" else total

    def _folds(self, x: da.Array, ops: Sequence[str], axes: Shape, dtype: int) -> list[da.Array]:
        """For each reduction, an array with one element for each block along the axes."""
        chunks = tuple((1,) * len(it) if axis in axes else it for axis, it in enumerate(x.chunks))
        x = with_ids(x)

        def task(at: Shape) -> Sequence[Any]:
            return run_task, self._access, _blocks.fold, block_of(x, at), ops, axes, DTYPES[dtype]

        folds = layer(self._name(ops[-1], x.name, ops, axes, dtype), chunks, dtype, [x], task)

        def pick(which: int, at: Shape) -> Sequence[Any]:
            return operator.getitem, block_of(folds, at), which

        picks = []
        for which, op in enumerate(ops):
            picked = infer(reduction(op, ()), (TensorType(dtype, ()),)).dtype
            name = self._name("pick", folds.name, which)
            picks.append(layer(name, chunks, picked, [folds], functools.partial(pick, which)))
        return picks


_REDUCTIONS = (
    *("sum", "prod", "mean", "var", "std", "sum_squares", "norm"),
    *("min", "max", "argmin", "argmax", "all", "any"),
)


def _placed(indices: da.Array, x: da.Array, axes: Shape) -> da.Array:
    starts = [(0, *itertools.accumulate(it)) for it in x.chunks]

    def task(at: Shape) -> Sequence[Any]:
        start, block = (tuple(map(operator.getitem, it, at)) for it in (starts, x.chunks))
        return _blocks.place, block_of(indices, at), axes, start, block, x.shape

    name = f"telemat-place-{tokenize(indices.name)}"
    return layer(name, indices.chunks, types.INT64, [indices], task)
