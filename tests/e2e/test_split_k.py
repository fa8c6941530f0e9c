"""Long, thin products, for which cuBLASLt's first choice of algorithm drops the tail of k.

The operands are float16 ones, made on the server, so each float32 result must be exactly k.
"""

import itertools

import numpy as np
import pytest
from programs import add_node, matmul_node, program
from reference import assert_same
from tensors import from_data
from waiting import in_parallel

TRANSPOSES = list(itertools.product((False, True), repeat=2))


def check_ones(client, m, n, k, transpose_a=False, transpose_b=False):
    """Returns the methods used."""
    inputs = []
    for rows, columns in ((k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n)):
        inputs += [np.ones((rows, 1), np.float16), np.zeros(columns, np.float16)]
    product = matmul_node(
        4, 5, transpose_a=transpose_a, transpose_b=transpose_b, out_dtype="float32"
    )
    reply = client.call(
        "Execute", program=program(inputs, [add_node(0, 1), add_node(2, 3), product])
    )
    assert_same(from_data(reply.results[0].data), np.full((m, n), k, np.float32))
    return reply.report.methods


@pytest.mark.parametrize(("size", "k"), [(128, 32769), (64, 24584)])
def test_the_shapes_known_to_go_wrong(client, backend, size, k):
    methods = check_ones(client, size, size, k)
    assert backend.kind != "cuda" or "cublaslt" in methods


@pytest.mark.parametrize(("transpose_a", "transpose_b"), TRANSPOSES)
def test_similar_shapes(client, backend, transpose_a, transpose_b):
    sides = [(64, 64), (128, 128), (64, 128), (256, 256)]
    depths = [
        base + tail for base in (8192, 16384, 24576, 32768, 65536) for tail in (1, 2, 8, 24, 72)
    ]
    shapes = [(m, n, k) for m, n in sides for k in depths]
    if (
        backend.kind == "cpu"
    ):  # The fault is cuBLASLt's, and the whole sweep is slow on a processor.
        shapes = shapes[:50:13]
    in_parallel(lambda shape: check_ones(client, *shape, transpose_a, transpose_b), shapes, 4)
