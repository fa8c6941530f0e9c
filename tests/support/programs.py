"""Parts of requests, as the dictionaries that message constructors take."""

import numpy as np
from tensors import dtype_number, to_data, type_of


def leased(lease, number):
    """A TensorRef or a Destination: the two have the same form."""
    return {"leased": {"lease": lease, "id": number}}


def named(name, **generation):
    """A TensorRef, which may take `generation`, or a Destination, with `if_generation`."""
    return {"named": {"name": name, **generation}}


def split(destination):
    """A Destination whose result is sharded."""
    return destination | {"shard": True}


def expecting(ref, array):
    """`ref` with the type of `array`, as a job must give it for an id that is still pending."""
    return ref | {"type": type_of(array)}


def operand(value):
    """An Operand from an array, a Python scalar, a TensorRef or the fields of an Operand."""
    if isinstance(value, np.ndarray | np.generic):
        return {"data": to_data(np.asarray(value))}
    if isinstance(value, dict):
        return {"ref": value} if value.keys() & {"leased", "named"} else value
    return {"scalar": {f"{type(value).__name__}_value": value}}


def reduce_op(op):
    return f"REDUCE_OP_{op.upper()}"


def matmul_options(out_dtype=None, precision=None, **transposes):
    return transposes | {
        "out_dtype": 0 if out_dtype is None else dtype_number(out_dtype),
        "precision": f"PRECISION_{(precision or 'unspecified').upper()}",
    }


def add_node(a, b):
    return {"operands": [a, b], "elementwise": "ELEMENTWISE_OP_ADD"}


def matmul_node(a, b, **options):
    return {"operands": [a, b], "matmul": matmul_options(**options)}


def reduce_node(op, a, **options):
    return {"operands": [a], "reduce": {"op": reduce_op(op), "options": options}}


def transpose_node(a, axes=()):
    return {"operands": [a], "transpose": {"axes": list(axes)}}


def program(inputs, nodes=(), outputs=None, device=None):
    """An output is a value's number or (number, Destination); by default, the last value."""
    if outputs is None:
        outputs = [len(inputs) + len(nodes) - 1]
    pairs = [output if isinstance(output, tuple) else (output, None) for output in outputs]
    return {
        "inputs": [operand(value) for value in inputs],
        "nodes": list(nodes),
        "outputs": [{"value": value, "destination": place} for value, place in pairs],
        "device": device,
    }
