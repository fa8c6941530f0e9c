"""Works out which operations NumPy's square brackets stand for."""

import operator
from typing import Any, NamedTuple

from ._errors import invalid
from ._types import Shape


class Subscript(NamedTuple):
    """A slice, then a reshape, and then perhaps a take."""

    ranges: list[dict[str, int | None]]
    shape: Shape
    indices: Any = None
    axis: int = 0
    leads: bool = False  # The indices' axes move to the front, as NumPy has it for x[0, :, i].


def _is_array(part: object) -> bool:
    return isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0


def _index(part: Any, axis: int, length: int) -> int:
    if isinstance(part, bool) or not hasattr(part, "__index__"):
        allowed = "integers, slices, `...`, None and one array of integers"
        raise invalid("BAD_DTYPE", f"a {type(part).__name__} is no index; there may be {allowed}")
    index = operator.index(part)
    if not -length <= index < length:
        message = f"index {index} is out of range for axis {axis}, whose length is {length}"
        raise invalid("INDEX_OUT_OF_RANGE", message)
    return index % length


def plan(key: object, shape: Shape, lazy: type) -> Subscript:
    """An index of the class `lazy` counts as an array even if it has no axes."""
    parts: list[Any] = list(key) if isinstance(key, tuple) else [key]
    if not any(it is ... for it in parts):
        parts.append(...)
    used = sum(it is not None and it is not ... for it in parts)
    if sum(it is ... for it in parts) > 1:
        raise invalid("BAD_AXIS", "an index may have only one `...`")
    if used > len(shape):
        raise invalid("BAD_AXIS", f"there are {used} indices, and only {len(shape)} axes")
    ranges: list[dict[str, int | None]] = []
    result: list[int] = []
    picks = []  # The places of integers and arrays.
    indices, take_axis = None, 0
    for place, part in enumerate(parts):
        axis = len(ranges)
        if part is None:
            result.append(1)
        elif part is ...:
            ranges += [{}] * (len(shape) - used)
            result += shape[axis : len(ranges)]
        elif isinstance(part, slice):
            if part.step == 0:
                raise invalid("BAD_VALUE", "slice: a step cannot be 0")
            run = range(shape[axis])[part]
            run = run if len(run) > 1 else range(run[0], run[0] + 1) if run else range(0)
            stop = run.stop if run.stop >= 0 else None
            ranges.append({"start": run.start, "stop": stop, "step": run.step})
            result.append(len(run))
        elif _is_array(part) or isinstance(part, lazy):
            if indices is not None:
                advice = "use take or take_along_axis"
                raise invalid("BAD_VALUE", f"an index may have only one array; {advice}")
            picks.append(place)
            indices, take_axis = part, len(result)
            ranges.append({})
            result.append(shape[axis])
        else:
            picks.append(place)
            index = _index(part, axis, shape[axis])
            ranges.append({"start": index, "stop": index + 1})
    leads = indices is not None and picks[-1] - picks[0] >= len(picks)
    return Subscript(ranges if any(ranges) else [], tuple(result), indices, take_axis, leads)
