"""Seeded random formulas over all the operations."""

import math

import formulas
import numpy as np
from formulas import Input, apply, concatenate
from reference import REDUCTIONS
from reference_elementwise import BINARY, UNARY
from samples import broadcastable_to, pick, random_array, random_axes, small_whole_numbers
from tensors import FLOATS

MAX_ELEMENTS = 30_000


class _Grower:
    """Each `_grow_` method proposes nodes that use `x`. NumPy may turn them down."""

    def __init__(self, rng, dtypes):
        self.rng, self.dtypes = rng, [np.dtype(pick(rng, dtypes)) for _ in range(2)]
        shape = [pick(rng, (2, 5, 6, 17, 36)) for _ in range(pick(rng, (1, 2, 2, 3)))]
        self.exact = [self.fresh(shape), self.fresh(broadcastable_to(rng, shape))]

    def number(self, low, high):
        return int(self.rng.integers(low, high))

    def flip(self):
        return self.rng.random() < 0.5

    def axis(self, x):
        return self.number(-x.array.ndim, x.array.ndim)

    def input(self, array):
        return Input(array, whole=self.rng.random() < 0.25)

    def fresh(self, shape):
        make = pick(self.rng, (random_array, small_whole_numbers, small_whole_numbers))
        return self.input(make(self.rng, pick(self.rng, self.dtypes), tuple(shape)))

    def indices(self, low, high, shape):
        return self.input(np.asarray(self.rng.integers(low, high, shape), np.int32))

    def partner(self, x):
        choice = self.number(0, 4)
        if choice == 0:
            return pick(self.rng, (True, 0, 2, -3, 0.5, -1.25))
        if choice == 1:
            return self.fresh(broadcastable_to(self.rng, x.array.shape))
        return pick(self.rng, self.exact)

    def _grow_unary(self, x):
        return apply(pick(self.rng, UNARY), x)

    def _grow_binary(self, x):
        operands = [x, self.partner(x)]
        return apply(pick(self.rng, BINARY), *operands[:: pick(self.rng, (1, -1))])

    def _grow_arithmetic(self, x):
        return apply(pick(self.rng, ("add", "subtract", "multiply")), x, self.partner(x))

    def _grow_where(self, x):
        return apply("where", self.partner(x), x, self.partner(x))

    def _grow_astype(self, x):
        return x.astype(pick(self.rng, self.dtypes))

    def _grow_transpose(self, x):
        return x.transpose(*self.rng.permutation(x.array.ndim).tolist())

    def _grow_reshape(self, x):
        length = pick(self.rng, (1, 2, 3, *x.array.shape))
        return x.reshape(*pick(self.rng, ((-1,), (length, -1), (-1, length), (2, -1, length))))

    def _grow_slice(self, x):
        def end(length):
            return self.number(-length - 1, length + 2) if self.rng.random() < 0.35 else None

        steps = (None, None, 2, 3, -1, -2)
        return x[tuple(slice(end(n), end(n), pick(self.rng, steps)) for n in x.array.shape)]

    def _grow_broadcast(self, x):
        shape = [3 if length == 1 else length for length in x.array.shape]
        return x.broadcast_to(*pick(self.rng, ((), (2,), (5,))), *shape)

    def _grow_concatenate(self, x):
        axis, shape = self.axis(x), list(x.array.shape)
        shape[axis] = self.number(0, 6)
        parts = [x, self.fresh(shape), pick(self.rng, (x, *self.exact[-2:]))]
        return concatenate([parts[i] for i in self.rng.permutation(self.number(2, 4))], axis)

    def _grow_take(self, x):
        axis = self.axis(x)
        n = x.array.shape[axis]
        return x.take(self.indices(-n, n, pick(self.rng, ((), (7,), (3, 2)))), axis)

    def _grow_take_along_axis(self, x):
        axis = self.axis(x)
        if self.flip():
            return x.take_along_axis(x.reduce("argmax", axis, keepdims=True), axis)
        shape = [1 if self.rng.random() < 0.2 else length for length in x.array.shape]
        n, shape[axis] = x.array.shape[axis], self.number(1, 8)
        return x.take_along_axis(self.indices(-n, n, shape), axis)

    def _grow_creation(self, x):
        dtype, shape = pick(self.rng, self.dtypes), x.array.shape
        rows, columns = (1, 1, *shape)[-2:]
        real = dtype if dtype in FLOATS else np.float32
        made = [
            formulas.full(dtype, shape, 1),
            formulas.eye(dtype, rows, columns, self.number(-2, 3)),
            formulas.arange(-3, 2 * columns - 3, 2),
            formulas.random("uniform", real, shape, self.number(0, 2**62)),
        ]
        return x + pick(self.rng, made)

    def _grow_reduction(self, x):
        op = pick(self.rng, (*REDUCTIONS, "sum", "sum"))
        return x.reduce(op, *random_axes(self.rng, x.array.ndim)[:2], keepdims=self.flip())

    def _grow_product(self, x):
        if self.flip():
            return x @ pick(self.rng, (x.T, *self.exact[-3:]))
        return x @ self.fresh((x.array.shape[-1], *pick(self.rng, ((), (4,), (9,)))))

    def _grow_topk(self, x):
        axis = self.axis(x)
        k = self.number(1, x.array.shape[axis] + 1)
        return pick(self.rng, x.topk(k, axis, smallest=self.flip()))

    def _grow_segment_sum(self, x):
        segments = self.number(1, 8)
        return x.segment_sum(self.indices(0, segments, x.array.shape[:1]), segments)

    def grow(self):
        kinds = [name for name in dir(self) if name.startswith("_grow_")]
        kinds += ["_grow_arithmetic", "_grow_arithmetic", "_grow_binary", "_grow_reduction"]
        while True:
            x = pick(self.rng, self.exact[-2:] if self.rng.random() < 0.8 else self.exact)
            try:
                value = getattr(self, pick(self.rng, kinds))(x)
                if not value.is_exact:
                    return value
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            size = math.prod(value.array.shape)
            if size <= MAX_ELEMENTS and (size > 1 or self.rng.random() < 0.3):
                self.exact.append(value)
                return value


def random_formula(rng, dtypes, length):
    """The values that nothing uses. Only they may be inexact, so errors never compound."""
    grower = _Grower(rng, dtypes)
    values = [grower.grow() for _ in range(length)]
    used = {x for value in formulas.ancestry(values) for x in value.operands}
    return [value for value in values if value not in used]
