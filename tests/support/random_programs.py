"""Seeded random programs whose results are known to the bit."""

import reference
from programs import add_node, matmul_node, reduce_node, transpose_node
from reference import PICKS
from samples import broadcastable_to, pick, random_array, random_axes
from tensors import DTYPES, FLOATS


def random_order(rng, rank):
    return [int(axis) for axis in rng.permutation(rank)]


def exact_node(rng, values):
    """A random node whose result has no rounding to argue about, and that result."""
    while True:
        i, j = len(values) - 1 - int(rng.integers(2)), int(rng.integers(len(values)))
        a, b = values[i], values[j]
        kind = pick(rng, ("add", "add", "add", "transpose", "reduce", "matmul", "matmul"))
        try:
            if kind == "add":
                return add_node(i, j), reference.add(a, b)
            if kind == "matmul" and reference.promote(a, b) not in FLOATS:
                return matmul_node(i, j), reference.integer_product(a, b)
        except ValueError:  # The shapes do not fit.
            continue
        if kind == "transpose":
            order = random_order(rng, a.ndim)
            return transpose_node(i, order), a.transpose(order)
        op = pick(rng, (*PICKS, "sum", "sum_squares", "any"))
        if kind == "reduce" and reference.is_exact(op, a.dtype):
            options = {"axes": random_axes(rng, a.ndim)[:1], "keepdims": pick(rng, (False, True))}
            return reduce_node(op, i, **options), reference.exact_reduction(op, a, **options)


def random_program(rng, dtypes=DTYPES):
    """Returns the inputs, the nodes, the numbers of the outputs, and every value."""
    shape = (pick(rng, (2, 5, 17)),) * 3
    dtypes = [pick(rng, dtypes) for _ in range(2)]
    inputs = [random_array(rng, pick(rng, dtypes), broadcastable_to(rng, shape)) for _ in range(3)]
    values, nodes = list(inputs), []
    for _ in range(rng.integers(2, 9)):
        node, value = exact_node(rng, values)
        nodes.append(node)
        values.append(value)
    outputs = [len(values) - 1, *(i for i in range(len(values)) if rng.random() < 0.3)]
    return inputs, nodes, outputs, values
