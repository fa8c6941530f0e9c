"""The type and shape of an operation's result, or the error that the server would give."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _types as types
from ._errors import Error, invalid
from ._protocol import Message, enum_word, message_class
from ._types import DTYPES, Kind, Number, Shape, TensorType, checked, is_float, resolve_axes

_Node = message_class("Node")

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


class Operation(NamedTuple):
    name: str  # As messages give it.
    node: bytes  # A serialized Node with no operands.


def operation(name: str, **fields: Any) -> Operation:
    for options in fields.values():
        # protobuf would take None for the field's default.
        for option, value in options.items() if isinstance(options, dict) else ():
            if value is None:
                raise invalid("BAD_DTYPE", f"{name}: {option} cannot be None")
    try:
        return Operation(name, _Node(**fields).SerializeToString())
    except ValueError as failure:
        raise invalid("BAD_VALUE", f"{name}: {failure}") from None


@functools.cache
def elementwise(name: str) -> Operation:
    return operation(name, elementwise=f"ELEMENTWISE_OP_{name.upper()}")


@functools.lru_cache(256)
def reduction(name: str, axes: Shape, keepdims: bool = False, ddof: int = 0) -> Operation:
    options = {"axes": axes, "keepdims": keepdims, "ddof": ddof}
    return operation(name, reduce={"op": f"REDUCE_OP_{name.upper()}", "options": options})


@functools.lru_cache(64)
def product(out_dtype: int = 0, precision: str = "full") -> Operation:
    if precision not in ("full", "native", "fast", "tf32"):
        message = f"matmul: the precision is {precision!r}, and must be full, native, fast or tf32"
        raise invalid("BAD_VALUE", message)
    options = {"out_dtype": out_dtype, "precision": f"PRECISION_{precision.upper()}"}
    return operation("matmul", matmul=options)


@functools.lru_cache(4096)
def infer(what: Operation, operands: tuple[Kind, ...]) -> TensorType:
    node = _Node.FromString(what.node)
    kind = node.WhichOneof("operation")
    try:
        return checked(*_RULES[kind](getattr(node, kind), *operands))
    except Error as failure:
        raise invalid(failure.reason, f"{what.name}: {failure}") from None


_Result = tuple[int, Sequence[int]]


def _working_dtype(name: str, operands: Sequence[Kind]) -> int:
    common = types.common_dtype(operands)
    integers = [isinstance(it, Number) and it.dtype == types.INT64 for it in operands]
    if name in ("subtract", "negative") and common == types.BOOL:
        advice = "use not_equal or logical_not, or convert them with astype"
        raise invalid("BAD_DTYPE", f"bools have no sign; {advice}")
    if name.startswith("logical_"):
        return types.BOOL
    if name == "where":
        return types.common_dtype(operands[1:])
    if is_float(common):
        return common
    if name == "power":
        if isinstance(operands[1], Number) and operands[1].value < 0:
            advice = "convert it to a float with astype"
            raise invalid("BAD_VALUE", f"an integer cannot be raised to a negative power; {advice}")
        return types.INT8 if common == types.BOOL else common
    if name == "divide":
        return types.FLOAT64
    if name in ("sqrt", "exp", "log", "tanh"):
        return types.promote(common, types.FLOAT16)
    return types.INT64 if name in COMPARISONS and any(integers) else common


def _elementwise(op: int, *operands: Kind) -> _Result:
    shape: Shape = ()
    for it in operands:
        wider = types.broadcast(shape, it.shape)
        if wider is None:
            other = next(x for x in operands if types.broadcast(x.shape, it.shape) is None)
            rule = "from the last axis back, the lengths must be equal or 1"
            message = f"the shapes of {other} and {it} do not broadcast: {rule}"
            raise invalid("SHAPE_MISMATCH", message)
        shape = wider
    name = enum_word("ElementwiseOp", op)
    working = _working_dtype(name, operands)
    for it in operands[1 if name == "where" else 0 :]:
        if isinstance(it, Number) and working != types.BOOL:
            types.check_fits(it.value, working)
    return types.BOOL if name in (*COMPARISONS, "isnan") else working, shape


def _matmul(how: Message, a: Kind, b: Kind) -> _Result:
    def refuse(why: str) -> Error:
        return invalid("SHAPE_MISMATCH", f"cannot multiply {a} by {b}: {why}")

    if not a.shape or not b.shape:
        raise refuse("each operand needs at least one axis")
    rows = b.shape[-2:][0]
    if a.shape[-1] != rows:
        raise refuse(f"the first has {a.shape[-1]} columns and the second {rows} rows")
    batch = types.broadcast(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise refuse("the axes before the last two do not broadcast")
    common = types.promote(a.dtype, b.dtype)
    wider = {types.INT8: types.INT32, types.FLOAT16: types.FLOAT32, types.BFLOAT16: types.FLOAT32}
    if how.out_dtype not in (0, common, wider.get(common)):
        rule = "out_dtype widens int8 to int32, and float16 or bfloat16 to float32"
        message = f"a product of {DTYPES[common]} cannot give {DTYPES[how.out_dtype]}: {rule}"
        raise invalid("BAD_DTYPE", message)
    return how.out_dtype or common, batch + a.shape[-2:-1] + b.shape[1:][-1:]


def _reduced_dtype(name: str, dtype: int) -> int:
    if name in ("all", "any"):
        return types.BOOL
    if name in ("argmin", "argmax"):
        return types.INT64
    if name in ("min", "max") or is_float(dtype):
        return dtype
    return types.INT64 if name in ("sum", "prod", "sum_squares") else types.FLOAT64


def _reduce(how: Message, x: Kind) -> _Result:
    name = enum_word("ReduceOp", how.op)
    axes = resolve_axes(how.options.axes, x) or range(len(x.shape))
    shape = []
    for axis, length in enumerate(x.shape):
        if axis not in axes:
            shape.append(length)
        elif length == 0 and name in ("min", "max", "argmin", "argmax"):
            message = f"axis {axis} of {x} is empty, so there is no element to pick"
            raise invalid("EMPTY_REDUCTION", message)
        elif how.options.keepdims:
            shape.append(1)
    return _reduced_dtype(name, x.dtype), shape


def _transpose(how: Message, x: Kind) -> _Result:
    if not how.axes:
        return x.dtype, x.shape[::-1]
    if len(how.axes) != len(x.shape):
        raise invalid("BAD_AXIS", f"give every axis of {x} once, or none")
    return x.dtype, [x.shape[axis] for axis in resolve_axes(how.axes, x)]


def _reshape(how: Message, x: Kind) -> _Result:
    asked, size = list(how.shape), math.prod(x.shape)
    if asked.count(-1) > 1:
        raise invalid("BAD_SHAPE", "only one length may be -1")
    given = checked(x.dtype, [1 if length == -1 else length for length in asked]).size
    shape = [size // given if length == -1 and given else length for length in asked]
    if math.prod(shape) != size or -1 in shape:
        message = f"the {size} elements of {x} do not make the shape {asked}"
        raise invalid("SHAPE_MISMATCH", message)
    return x.dtype, shape


def _slice(how: Message, x: Kind) -> _Result:
    shape = list(x.shape)
    for axis, it in enumerate(how.ranges):
        parts = (getattr(it, part) if it.HasField(part) else None for part in _RANGE_PARTS)
        shape[axis] = len(range(shape[axis])[slice(*parts)])
    return x.dtype, shape


_RANGE_PARTS = ("start", "stop", "step")


def _broadcast(how: Message, x: Kind) -> _Result:
    result = checked(x.dtype, how.shape)
    if types.broadcast(x.shape, result.shape) != result.shape:
        rule = "from the last axis back, its lengths must be the same or 1"
        raise invalid("SHAPE_MISMATCH", f"{x} does not broadcast to {result}: {rule}")
    return result


def _concatenate(how: Message, first: Kind, *rest: Kind) -> _Result:
    [axis] = resolve_axes([how.axis], first)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for it in rest:
        others = (it.shape[:axis], it.shape[axis + 1 :])
        if len(it.shape) != len(first.shape) or others != (before, after):
            message = f"cannot join {first} and {it} along axis {axis}"
            raise invalid("SHAPE_MISMATCH", f"{message}: their other axes must be equal")
    length = sum(it.shape[axis] for it in (first, *rest))
    return types.common_dtype((first, *rest)), (*before, length, *after)


def _check_integers(what: str, x: Kind) -> None:
    if is_float(x.dtype) or x.dtype == types.BOOL:
        raise invalid("BAD_DTYPE", f"the {what} must be integers, and they are {x}")


def _axis_to_take(how: Message, table: Kind, indices: Kind) -> int:
    [axis] = resolve_axes([how.axis], table)
    _check_integers("indices", indices)
    if table.shape[axis] == 0 and 0 not in indices.shape:
        message = f"axis {axis} of {table} is empty, so no index is in range"
        raise invalid("INDEX_OUT_OF_RANGE", message)
    return axis


def _take(how: Message, table: Kind, indices: Kind) -> _Result:
    axis = _axis_to_take(how, table, indices)
    return table.dtype, table.shape[:axis] + indices.shape + table.shape[axis + 1 :]


def _take_along_axis(how: Message, table: Kind, indices: Kind) -> _Result:
    axis = _axis_to_take(how, table, indices)
    shape = types.broadcast((*table.shape[:axis], 1, *table.shape[axis + 1 :]), indices.shape)
    if shape is None or len(indices.shape) != len(table.shape):
        rule = f"they need as many axes, and all but axis {axis} must broadcast"
        raise invalid("SHAPE_MISMATCH", f"the indices {indices} do not suit {table}: {rule}")
    return table.dtype, shape


def _full(how: Message, fill: Kind) -> _Result:
    result = checked(how.type.dtype, how.type.shape)
    if isinstance(fill, Number):
        types.check_fits(fill.value, result.dtype)
    return _broadcast(how.type, TensorType(result.dtype, fill.shape))


def _arange(how: Message, *bounds: Number) -> _Result:
    start, stop, step = (it.value for it in bounds)
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise invalid("BAD_VALUE", "start, stop and step must be finite, and the step not 0")
    count: float
    if any(is_float(it.dtype) for it in bounds):
        start, stop, step = float(start), float(stop), float(step)
        count = max((stop - start) / step, 1) if (stop > start if step > 0 else stop < start) else 0
    else:
        start, count = int(start), max(-((start - stop) // step), 0)
    if count > 1 << 50:
        raise invalid("BAD_SHAPE", "it would have too many elements")
    result = checked(how.dtype or Number.of(start).dtype, [math.ceil(count)])
    if count:
        types.check_fits(start, result.dtype)
        types.check_fits(start + step * (math.ceil(count) - 1), result.dtype)
    return result


def _random(how: Message) -> _Result:
    result = checked(how.type.dtype, how.type.shape)
    if not is_float(result.dtype):
        raise invalid("BAD_DTYPE", f"random numbers are floats, and {result} was asked for")
    return result


def _topk(how: Message, x: Kind) -> _Result:
    [axis] = resolve_axes([how.axis], x)
    if not 0 <= how.k <= x.shape[axis]:
        message = f"k is {how.k}, and along axis {axis} of {x} it must be from 0 to {x.shape[axis]}"
        raise invalid("BAD_VALUE", message)
    return types.INT64 if how.indices else x.dtype, (*x.shape[:axis], how.k, *x.shape[axis + 1 :])


def _segment_sum(how: Message, rows: Kind, labels: Kind) -> _Result:
    _check_integers("labels", labels)
    if not rows.shape or labels.shape != rows.shape[:1]:
        message = f"there must be one label for each row of {rows}, and the labels are {labels}"
        raise invalid("SHAPE_MISMATCH", message)
    if not 0 <= how.segments < 1 << 31:
        message = f"the number of segments is {how.segments}, and it must be from 0 to 2147483647"
        raise invalid("BAD_VALUE", message)
    if how.segments == 0 and rows.shape[0]:
        raise invalid("INDEX_OUT_OF_RANGE", "there are no segments, so no label is in range")
    return _reduced_dtype("sum", rows.dtype), (how.segments, *rows.shape[1:])


_RULES: dict[str, Callable[..., _Result]] = {
    "elementwise": _elementwise,
    "matmul": _matmul,
    "reduce": _reduce,
    "transpose": _transpose,
    "cast": lambda how, x: (how.dtype, x.shape),
    "reshape": _reshape,
    "slice": _slice,
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "full": _full,
    "eye": lambda how: TensorType.decode(how.type),
    "arange": _arange,
    "random": _random,
    "topk": _topk,
    "segment_sum": _segment_sum,
}
