"""Cuts the operands into blocks that match, and that a server has room for."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from .._errors import invalid
from .._types import DTYPES, Shape, TensorType, checked, code_of
from ._residents import tagged

Chunks = tuple[Shape, ...]
Labels = Sequence[object]  # One for each axis. Axes with one label are cut alike.


def as_dask(given: Any) -> tuple[da.Array, TensorType]:
    x = da.asarray(given)
    if any(map(math.isnan, x.shape)):
        raise invalid("BAD_SHAPE", "the array's chunks are unknown; call its compute_chunk_sizes")
    return x, checked(code_of(x.dtype), [int(it) for it in x.shape])


def cut(
    operands: Sequence[tuple[da.Array, Labels]],
    result: Labels,
    itemsize: int,
    most_bytes: int,
    widened: int = 1,
) -> tuple[list[da.Array], dict[object, Shape]]:
    """Gives the operands and each label's chunks. An axis of length 1 broadcasts, uncut.

    `widened` is the item size to which the server converts narrower operands.
    """
    ends: dict[object, set[int]] = {}
    for x, labels in operands:
        for label, chunks in zip(labels, x.chunks, strict=True):
            ends.setdefault(label, set())
            if sum(chunks) != 1:
                ends[label] |= {0, *map(int, itertools.accumulate(chunks))}
    cuts = {
        label: tuple(b - a for a, b in itertools.pairwise(sorted(it or (0, 1)))) or (0,)
        for label, it in ends.items()
    }
    blocks = [(result, itemsize)]
    for x, labels in operands:
        blocks.append(
            (
                [it for it, n in zip(labels, x.shape, strict=True) if n != 1],
                max(x.itemsize, widened),
            )
        )
    for labels, size in blocks:
        while size * math.prod(max(cuts[it]) for it in labels) > most_bytes:
            label = max(labels, key=lambda it: max(cuts[it]))
            half = (max(cuts[label]) + 1) // 2
            parts = ((n,) if n <= half else (n - n // 2, n // 2) for n in cuts[label])
            cuts[label] = tuple(itertools.chain.from_iterable(parts))
    arrays = []
    for x, labels in operands:
        chunks = tuple((1,) if n == 1 else cuts[it] for it, n in zip(labels, x.shape, strict=True))
        arrays.append(
            x.rechunk(chunks) if x.size else da.empty(x.shape, dtype=x.dtype, chunks=chunks)
        )
    return arrays, cuts


def layer(
    name: str,
    chunks: Chunks,
    dtype: int,
    needs: Sequence[da.Array],
    task: Callable[[Shape], Sequence[Any]],
) -> da.Array:
    """An array whose block at each index is the call that `task` gives for that index.

    Dask's own blockwise layers would be fused, and a block then hashed once for each of its uses.
    """
    places = np.ndindex(*map(len, chunks))
    tasks = {(name, *at): Task((name, *at), *task(at)) for at in places}
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=needs)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), DTYPES[dtype]))


def block_of(x: da.Array, at: Sequence[int]) -> TaskRef:
    """The index may be that of a result to which `x` broadcasts."""
    own = zip(at[len(at) - x.ndim :], x.numblocks, strict=True)
    return TaskRef((x.name, *(index if count > 1 else 0 for index, count in own)))


def with_ids(x: da.Array) -> da.Array:
    """Its blocks are pairs of an id and an array, so it is only for our own tasks to read."""
    name = f"telemat-hash-{tokenize(x.name)}"
    return layer(name, x.chunks, code_of(x.dtype), [x], lambda at: (tagged, block_of(x, at)))
