"""The work on one block of a result, as it runs on a worker."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array import Array
from .._functions import matmul
from .._types import NDArray, Shape
from ._residents import Block
from ._workers import Load


def add(load: Load, a: Block, b: Block | bool | int | float) -> NDArray:
    return (load(a) + (b if isinstance(b, int | float) else load(b))).get()


def multiply(load: Load, dtype: Any, precision: Any, pairs: Sequence[Sequence[Block]]) -> NDArray:
    """The sum of the pairs' products. It grows on the server, which holds one pair at a time."""

    def product(a: Block, b: Block) -> Array:
        return matmul(load(a), load(b), out_dtype=dtype, precision=precision)

    total = product(*pairs[0])
    for pair in pairs[1:]:
        total = total.client.eval(total) + product(*pair)
    return total.get()


def fold(load: Load, block: Block, names: Sequence[str], axes: Shape, dtype: Any) -> list[NDArray]:
    """Each named reduction of the block as `dtype`, with its axes kept."""
    source = load(block)
    results = [source.astype(dtype)._reduce(name, axes, True) for name in names]
    return list(source.client.get(*results)) if len(names) > 1 else [results[0].get()]


def place(indices: NDArray, axes: Shape, start: Shape, block: Shape, whole: Shape) -> NDArray:
    """Turns row-major indices over some axes of a block into those of the whole array."""
    within = np.unravel_index(indices.ravel(), [block[axis] for axis in axes])
    moved = tuple(index + start[axis] for index, axis in zip(within, axes, strict=True))
    flat = np.ravel_multi_index(moved, [whole[axis] for axis in axes])
    return np.asarray(flat, np.int64).reshape(indices.shape)
