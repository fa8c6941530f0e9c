"""Formulas written as in NumPy. Each value knows its node and what NumPy makes of it."""

import itertools
from functools import cached_property, partial, partialmethod

import numpy as np
import reference
import reference_elementwise
import reference_folds
import reference_random
from programs import matmul_options, reduce_op
from tensors import dtype_number, tensor_type

_serials = itertools.count()


class Value:
    """A node: `operation` has its fields, and `oracle` takes its operands' arrays."""

    __array_ufunc__ = None  # So that an array on the left of an operator defers to this.

    def __init__(self, operation, operands, oracle):
        self.operation, self._oracle = operation, oracle
        self.operands = [x if isinstance(x, Value) else Input(x) for x in operands]
        self.serial = next(_serials)
        self._rankings = {}

    @cached_property
    def expected(self):
        """The result if it is known to the bit, and otherwise a function that judges it."""
        result = self._oracle(*(x.array for x in self.operands))
        return np.asarray(result) if isinstance(result, np.generic) else result

    @property
    def is_exact(self):
        return not callable(self.expected)

    @property
    def array(self):
        assert self.is_exact, f"the test needs the exact bits of {self}"
        return self.expected

    def assert_is(self, actual):
        for value in ancestry([self]):  # In order, since a long chain is too deep to recurse.
            _ = value.expected
        try:
            if self.is_exact:
                reference.assert_same(actual, self.array)
            else:
                self.expected(actual)
        except AssertionError as error:
            raise AssertionError(f"{self}: {error}") from None

    def describe(self, depth=4):
        operands = ", ".join(x.describe(depth - 1) for x in self.operands[:4]) if depth else "..."
        ((kind, fields),) = self.operation.items()
        name = fields.removeprefix("ELEMENTWISE_OP_").lower() if kind == "elementwise" else None
        return f"{name or f'{kind}{fields}'}({operands})"

    def __repr__(self):
        return self.describe()

    def _binary(self, op, other, swapped=False):
        return apply(op, other, self) if swapped else apply(op, self, other)

    __add__ = partialmethod(_binary, "add")
    __sub__ = partialmethod(_binary, "subtract")
    __mul__ = partialmethod(_binary, "multiply")
    __truediv__ = partialmethod(_binary, "divide")
    __pow__ = partialmethod(_binary, "power")
    __lt__ = partialmethod(_binary, "less")
    __gt__ = partialmethod(_binary, "greater")
    __radd__ = partialmethod(_binary, "add", swapped=True)
    __rsub__ = partialmethod(_binary, "subtract", swapped=True)
    __rmul__ = partialmethod(_binary, "multiply", swapped=True)

    def __neg__(self):
        return apply("negative", self)

    def __abs__(self):
        return apply("abs", self)

    def __matmul__(self, other):
        return matmul(self, other)

    def __getitem__(self, slices):
        slices = slices if isinstance(slices, tuple) else (slices,)
        ranges = [{"start": s.start, "stop": s.stop, "step": s.step} for s in slices]
        return Value({"slice": {"ranges": ranges}}, [self], lambda x: x[slices])

    def astype(self, dtype):
        oracle = partial(reference_elementwise.astype, dtype=dtype)
        return Value({"cast": {"dtype": dtype_number(dtype)}}, [self], oracle)

    def transpose(self, *axes):
        return Value({"transpose": {"axes": axes}}, [self], lambda x: x.transpose(axes or None))

    T = property(transpose)

    def reshape(self, *shape):
        return Value({"reshape": {"shape": shape}}, [self], lambda x: x.reshape(shape))

    def broadcast_to(self, *shape):
        return Value({"broadcast": {"shape": shape}}, [self], lambda x: np.broadcast_to(x, shape))

    def take(self, indices, axis=0):
        return Value({"take": {"axis": axis}}, [self, indices], partial(np.take, axis=axis))

    def take_along_axis(self, indices, axis):
        oracle = partial(np.take_along_axis, axis=axis)
        return Value({"take_along_axis": {"axis": axis}}, [self, indices], oracle)

    def reduce(self, op, *axes, **options):
        operation = {"reduce": {"op": reduce_op(op), "options": {"axes": axes, **options}}}
        oracle = partial(reference_folds.reduction, op, axes=axes, **options)
        return Value(operation, [self], oracle)

    sum = partialmethod(reduce, "sum")

    def topk(self, k, axis=None, smallest=False):
        """The values and the indices."""
        along = -1 if axis is None else axis

        def indices(array):
            if (along, smallest) not in self._rankings:
                self._rankings[along, smallest] = reference_folds.ranking(array, along, smallest)
            return self._rankings[along, smallest].take(np.arange(k), along)

        def values(array):
            return np.take_along_axis(array, indices(array), along)

        fields = {"k": k, "axis": axis, "smallest": smallest}
        return [
            Value({"topk": fields | {"indices": oracle is indices}}, [self], oracle)
            for oracle in (values, indices)
        ]

    def segment_sum(self, labels, segments):
        oracle = partial(reference_folds.segment_sum, segments=segments)
        return Value({"segment_sum": {"segments": segments}}, [self, labels], oracle)


class Input(Value):
    """An array or a bare number. On several devices an array is sharded, unless it is `whole`.

    With `ref`, it is on the server already.
    """

    def __init__(self, source, whole=False, ref=None):
        is_bool = isinstance(source, np.ndarray) and source.dtype == np.bool_
        super().__init__(None, [], lambda: source.view(np.uint8) != 0 if is_bool else source)
        self.source, self.whole, self.ref = source, whole, ref

    def describe(self, depth=0):
        x = self.source
        return f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else repr(x)


def ancestry(values):
    """`values` and all that they depend on, each after its operands."""
    found, unvisited = set(values), list(values)
    while unvisited:
        new = set(unvisited.pop().operands) - found
        found |= new
        unvisited += new
    return sorted(found, key=lambda value: value.serial)


def apply(op, *operands):
    oracle = partial(reference_elementwise.elementwise, op)
    return Value({"elementwise": f"ELEMENTWISE_OP_{op.upper()}"}, operands, oracle)


def matmul(a, b, out_dtype=None):
    oracle = partial(reference_folds.product, out_dtype=out_dtype)
    return Value({"matmul": matmul_options(out_dtype)}, [a, b], oracle)


def concatenate(parts, axis=0):
    def oracle(*arrays):
        dtype = reference.promote(*arrays)
        return np.concatenate([reference_elementwise.astype(x, dtype) for x in arrays], axis)

    return Value({"concatenate": {"axis": axis}}, parts, oracle)


def full(dtype, shape, filler):
    def oracle(x):
        return np.broadcast_to(reference_elementwise.astype(x, dtype), shape)

    return Value({"full": {"type": tensor_type(dtype, shape)}}, [filler], oracle)


def eye(dtype, rows, columns, diagonal=0):
    operation = {"eye": {"type": tensor_type(dtype, (rows, columns)), "diagonal": diagonal}}
    return Value(operation, [], lambda: np.eye(rows, columns, diagonal).astype(dtype))


def arange(start, stop, step=1, dtype=None):
    """A narrow `dtype` must hold the numbers exactly: NumPy would step in that type."""

    def oracle(*numbers):
        if all(isinstance(x, int) for x in numbers):  # NumPy counts these in floating point.
            array = np.array(range(*numbers), np.int64)
        else:
            array = np.arange(*numbers)
        return array if dtype is None else array.astype(dtype)

    operation = {"arange": {"dtype": 0 if dtype is None else dtype_number(dtype)}}
    return Value(operation, [start, stop, step], oracle)


def random(distribution, dtype, shape, seed):
    fields = {"type": tensor_type(dtype, shape), "seed": seed}
    operation = {"random": {"distribution": f"DISTRIBUTION_{distribution.upper()}", **fields}}
    oracle = partial(getattr(reference_random, distribution), dtype, shape, seed)
    return Value(operation, [], oracle)
