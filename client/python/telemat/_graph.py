"""Recorded operations, and which of their values a job keeps."""

import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from ._inference import COMPARISONS, Operation
from ._lease import Remote
from ._types import Kind, NDArray, Number, TensorType

INLINE_BYTES = 64 << 10  # An array up to this size stays in the client, and rides in its jobs.
_MODEST_BYTES = 64 << 20
_LONG_OPERATIONS = 256

_CONSTANTS = frozenset({"full", "eye", "arange"})
# Such a value costs nothing to read through again, and a whole copy to keep.
_FREE = _CONSTANTS | {"transpose", "reshape", "slice", "broadcast_to"}
_BY_ROWS = frozenset(
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "power",
        "negative",
        "abs",
        "sqrt",
        "exp",
        "log",
        "tanh",
        "maximum",
        "minimum",
        "isnan",
        "logical_and",
        "logical_or",
        "logical_not",
        "where",
        "astype",
    ]
) | set(COMPARISONS)


class Recorded:
    __slots__ = ("held_bytes", "length", "operands", "operation", "twin")

    def __init__(self, operation: Operation, operands: Sequence["Vertex"]) -> None:
        self.operation = operation
        self.operands = operands
        self.twin: weakref.ref[Vertex] | None = None  # The other result of a topk.
        # Cheap overestimates, which say when it is worth counting.
        self.length = 1
        self.held_bytes = 0
        for operand in operands:
            operand.users += 1
            self.held_bytes += operand.nbytes
            if isinstance(source := operand.source, Recorded):
                self.length += source.length
                self.held_bytes += source.held_bytes

    def __del__(self) -> None:
        for operand in self.operands:
            operand.users -= 1


Source = Number | NDArray | Remote | Recorded


class Vertex:
    """One value. Its source may be replaced, from any thread, by another with the same value.

    The counts only steer what is kept, so a race on them cannot change a result.
    """

    __slots__ = ("__weakref__", "handles", "nbytes", "source", "type", "users")

    def __init__(self, type: TensorType, source: Source) -> None:
        self.type = type
        self.source = source
        self.nbytes = type.nbytes
        self.handles = 0
        self.users = 0

    @property
    def kind(self) -> Kind:
        return self.source if isinstance(self.source, Number) else self.type


# Operands come before their users. The sources are those of one moment.
Graph = dict[Vertex, Source]


def walk(roots: Sequence[Vertex]) -> Graph:
    graph: Graph = {}
    stack: list[tuple[Vertex, Source | None]] = [(root, None) for root in reversed(roots)]
    while stack:
        vertex, source = stack.pop()
        if vertex in graph:
            continue
        if source is None:
            source = vertex.source
            if isinstance(source, Recorded):
                stack.append((vertex, source))
                stack += [(operand, None) for operand in reversed(source.operands)]
                continue
        graph[vertex] = source
        if isinstance(source, Recorded) and source.twin and (twin := source.twin()):
            stack.append((twin, None))
    return graph


def _recorded(graph: Graph) -> list[tuple[Vertex, Recorded]]:
    return [(vertex, source) for vertex, source in graph.items() if isinstance(source, Recorded)]


def input_bytes(graph: Graph) -> int:
    inputs = constants = 0
    for vertex, source in graph.items():
        if not isinstance(source, Recorded) or source.operation.name in ("uniform", "normal"):
            inputs += vertex.nbytes
        elif source.operation.name in _CONSTANTS:
            constants += vertex.nbytes
    # The cap stops a mask such as `eye` from making room for the huge matrix that it masks.
    return inputs + min(constants, _MODEST_BYTES)


def _may_keep(vertex: Vertex, source: Recorded, most_bytes: int) -> bool:
    name = source.operation.name
    return name == "topk" or (name not in _FREE and vertex.nbytes <= most_bytes)


def worth_keeping(graph: Graph) -> list[Vertex]:
    """The computed values that something outside the job refers to, and that are not too large."""
    most_bytes = input_bytes(graph)
    inside = dict.fromkeys(graph, 0)
    shown: set[Vertex] = set()  # By a view that can be read later.
    kept = []
    for vertex, source in reversed(_recorded(graph)):
        if vertex.handles or vertex.users > inside[vertex] or vertex in shown:
            if _may_keep(vertex, source, most_bytes):
                kept.append(vertex)
            elif source.operation.name in _FREE:
                shown.update(source.operands)
        for operand in source.operands:
            inside[operand] += 1
    return kept


def is_due(vertex: Vertex, source: Recorded) -> bool:
    """Whether a recording has grown so long, or holds so much, that it should be sent."""
    most_held = max(_MODEST_BYTES, 8 * vertex.nbytes)
    if source.length < 2 * _LONG_OPERATIONS and source.held_bytes <= most_held:
        return False
    graph = walk([vertex])
    source.length = len(_recorded(graph))
    source.held_bytes = sum(
        it.nbytes for it, source in graph.items() if isinstance(source, Remote) and not it.handles
    )
    if source.length < _LONG_OPERATIONS and source.held_bytes <= most_held:
        return False
    if source.length >= 8 * _LONG_OPERATIONS:
        return True
    return _may_keep(vertex, source, max(input_bytes(graph), _MODEST_BYTES))


def first_part(graph: Graph, most_nodes: int, asked: Iterable[Vertex]) -> list[Vertex]:
    """If the graph is too long for one program, the values to compute beforehand."""
    if len(graph) <= most_nodes or len(recorded := _recorded(graph)) <= most_nodes:
        return []
    later = {operand for _, source in recorded[most_nodes:] for operand in source.operands}
    later.update(asked)
    return [vertex for vertex, _ in recorded[:most_nodes] if vertex in later]


def read_by_rows(graph: Graph) -> list[Vertex]:
    """The host arrays on whose first rows the job can start."""
    whole: set[Vertex] = set()
    for vertex, source in reversed(_recorded(graph)):
        name, result = source.operation.name, vertex.type.shape
        for position, operand in enumerate(source.operands):
            shape = operand.type.shape
            if name == "matmul":
                by_rows = position == 0 and len(shape) == 2 and len(result) <= 2
            else:
                by_rows = name in _BY_ROWS and len(shape) == len(result) and shape[:1] == result[:1]
            if vertex in whole or not by_rows:
                whole.add(operand)
    return [
        it for it, source in graph.items() if isinstance(source, np.ndarray) and it not in whole
    ]
