"""Misused operations and extreme arguments get a clear answer, and the server keeps serving."""

import itertools

import numpy as np
import pytest
from formulas import Input, arange, concatenate, eye, random
from programs import add_node, program
from reference_elementwise import BINARY, UNARY
from refusals import refused
from runner import Runner
from tensors import tensor_type
from waiting import PATIENCE_SECONDS

M = np.ones((2, 3), np.float32)
PICKS = np.int64([1, 0])
CELLS = np.zeros((2, 3), np.int64)
LEAST, MOST = -(2**63), 2**63 - 1
EXTREMES = (LEAST, LEAST + 1, -(2**32), -(2**31), 2**31, 2**32 + 1, 2**62, MOST)
BAD_AXES = (2, -3, 2**31 - 1, -(2**31))
BAD_SHAPES = ([-2, 3], [LEAST, 1], [MOST, 1], [2**32, 2**32], [0, 2**62], [1] * 9)
UNIFORM = {"distribution": "DISTRIBUTION_UNIFORM"}


def one(*inputs, **operation):
    return program(inputs, [{"operands": list(range(len(inputs))), **operation}])


def typed(shape, dtype="float32"):
    return {"type": tensor_type(dtype, shape)}


BAD_PROGRAMS = {
    "BAD_AXIS": {
        "concatenate": [one(M, M, concatenate={"axis": axis}) for axis in BAD_AXES],
        "take": [one(M, PICKS, take={"axis": axis}) for axis in BAD_AXES],
        "take_along_axis": [one(M, CELLS, take_along_axis={"axis": axis}) for axis in BAD_AXES],
        "topk": [one(M, topk={"k": 1, "axis": axis}) for axis in BAD_AXES],
        "slice": [one(M, slice={"ranges": [{}] * count}) for count in (3, 10_000)],
        "no-axes": [one(1.5, topk={}), one(1, 2, concatenate={}), one(1, PICKS, take={})],
    },
    "BAD_SHAPE": {
        "reshape": [one(M, reshape={"shape": shape}) for shape in (*BAD_SHAPES, [-1, -1])],
        "broadcast": [one(1, broadcast={"shape": shape}) for shape in BAD_SHAPES],
        "full": [one(1, full=typed(shape)) for shape in BAD_SHAPES],
        "eye": [one(eye=typed(shape)) for shape in (*BAD_SHAPES, [], [3], [3, 3, 3])],
        "random": [one(random=UNIFORM | typed(shape)) for shape in BAD_SHAPES],
        "arange": [
            one(*numbers, arange={})
            for numbers in ((0, MOST, 1), (LEAST, MOST, 1), (MOST, LEAST, -1), (0, 1, 5e-324))
        ],
        "take": [one(np.ones((1,) * 5), np.zeros((1,) * 5, np.int8), take={})],
        "concatenate": [one(*[np.ones((0, 2**49), np.int8)] * 3, concatenate={"axis": 1})],
    },
    "SHAPE_MISMATCH": {
        "reshape": [one(M, reshape={"shape": s}) for s in ([], [7], [4, -1], [0, -1], [2**32 + 6])],
        "broadcast": [one(M, broadcast={"shape": shape}) for shape in ([3], [2, 1], [4, 3])],
        "concatenate": [one(M, other, concatenate={}) for other in (M.T, M[0], 1)],
        "take_along_axis": [one(M, x, take_along_axis={}) for x in (PICKS, CELLS.T)],
        "segment_sum": [
            one(*operands, segment_sum={"segments": 2})
            for operands in ((M.T, PICKS), (M, CELLS), (M, 0), (1, PICKS))
        ],
        "full": [one(M, full=typed([3, 3]))],
    },
    "BAD_VALUE": {
        "slice": [one(M, slice={"ranges": [{}, {"step": 0}]})],
        "topk": [one(M, topk={"k": k}) for k in (-1, 4, *EXTREMES)],
        "segment_sum": [one(M, PICKS, segment_sum={"segments": n}) for n in (-1, *EXTREMES)],
        "full": [one(n, full=typed([2], "int16")) for n in (2**15, *EXTREMES)],
        "arange": [
            one(*numbers, arange={})
            for numbers in ((0, 5, 0), (0, 5, -0.0), (0, np.inf, 1), (np.nan, 5, 1))
        ],
        "narrow-arange": [one(*x, 1, arange={"dtype": "DTYPE_UINT8"}) for x in ((0, 257), (-1, 3))],
    },
    "BAD_DTYPE": {
        "take": [one(M, x, take={}) for x in (M, PICKS.astype(bool), 0.0)],
        "take_along_axis": [one(M, M, take_along_axis={})],
        "segment_sum": [one(M, M[:, 0], segment_sum={"segments": 2})],
        "random": [one(random=UNIFORM | typed([2], dtype)) for dtype in ("bool", "int32")],
        "fractions": [
            one(0.5, full=typed([2], "int32")),
            one(0, 5, 0.5, arange={"dtype": "DTYPE_INT32"}),
        ],
        "unspecified": [one(M, cast={}), one(1, full={}), one(eye={}), one(random=UNIFORM)],
    },
    "UNKNOWN_ENUM": {
        "dtype": [
            each
            for dtype in (11, -1, 256 + 9)
            for each in (
                one(M, cast={"dtype": dtype}),
                one(0, 5, 1, arange={"dtype": dtype}),
                one(1, full={"type": {"dtype": dtype}}),
            )
        ],
        "elementwise": [one(M, elementwise=number) for number in (25, -1, 256 + 6)],
        "distribution": [one(random={"distribution": n} | typed([2])) for n in (3, -1, 256 + 1)],
    },
    "INDEX_OUT_OF_RANGE": {
        "empty-axis": [one(M[:0], PICKS, take={}), one(M[:0], CELLS, take_along_axis={})],
        "no-segments": [one(M, PICKS, segment_sum={})],
    },
    "BAD_REQUEST": {
        "no-distribution": [one(random=typed([2]))],
        "arange-of-tensors": [one(0, np.int64(5), 1, arange={})],
        "later-node": [
            program([M], [{"operands": [0, later], "concatenate": {}}, add_node(0, 0)])
            for later in (1, 2, 2**32 - 1)
        ],
    },
    "RESULT_TOO_LARGE": {
        "made": [one(1, full=typed([2**40])), one(0, 2**40, 1, arange={})],
        "broadcast": [one(M, broadcast={"shape": [2**40, 2, 3]})],
        "segment_sum": [one(M, PICKS, segment_sum={"segments": 2**31 - 1})],
    },
}
OPERAND_COUNTS = [
    *(({"elementwise": f"ELEMENTWISE_OP_{op.upper()}"}, 1) for op in UNARY),
    *(({"elementwise": f"ELEMENTWISE_OP_{op.upper()}"}, 2) for op in BINARY),
    *(({kind: {}}, 1) for kind in ("reshape", "slice", "broadcast", "topk")),
    *(({kind: {}}, 2) for kind in ("take", "take_along_axis", "segment_sum")),
    ({"elementwise": "ELEMENTWISE_OP_WHERE"}, 3),
    ({"cast": {"dtype": "DTYPE_INT8"}}, 1),
    ({"full": typed([2])}, 1),
    ({"eye": typed([2, 2])}, 0),
    ({"random": UNIFORM | typed([2])}, 0),
    ({"arange": {}}, 3),
]


def assert_serving(runner):
    runner.check(Input(M) + M)


@pytest.mark.parametrize("reason", BAD_PROGRAMS)
def test_bad_programs(runner, client, reason):
    for case, programs in BAD_PROGRAMS[reason].items():
        for number, bad in enumerate(programs):
            print(case, number)  # Shown if it fails.
            with refused(reason):
                client.call("Execute", program=bad)
    assert_serving(runner)


def test_the_wrong_number_of_operands(client):
    for (operation, wanted), count in itertools.product(OPERAND_COUNTS, (0, 1, 2, 3, 4, 100)):
        if count != wanted:
            with refused("BAD_REQUEST", "operands", str(count)):
                client.execute([1], [{"operands": [0] * count, **operation}])
    with refused("BAD_REQUEST", "concatenate"):
        client.call("Execute", program=one(concatenate={}))


def test_a_message_gives_the_node_the_operation_and_the_shape(runner):
    with refused("BAD_VALUE", "node 1", "topk", "7", "[2, 3]"):
        runner.execute((-Input(M)).topk(7)[0])


def test_extreme_slices_are_clipped_as_in_python(runner):
    x, ends = Input(np.arange(35, dtype=np.int32).reshape(7, 5)), (None, LEAST, 2**32 + 1, MOST, 2)
    cuts = [slice(*each) for each in itertools.product(ends, ends, (1, -1, *EXTREMES))]
    runner.check(*(x[cut] for cut in cuts), *(x[:, cut][::MOST, ::LEAST] for cut in cuts[::3]))


def test_extreme_diagonals_seeds_and_steps(runner):
    for diagonal in EXTREMES:
        (matrix,) = runner.evaluate(eye("float32", 3, 4, diagonal))
        assert matrix.tobytes() == bytes(48)
    runner.check(*(random("uniform", "float64", (3,), seed % 2**64) for seed in EXTREMES))
    ends = [(LEAST, MOST, MOST), (MOST, LEAST, LEAST), (0, 1, MOST), (MOST, MOST, 1), (0, 5, LEAST)]
    runner.check(*(arange(*each) for each in ends))


def test_vast_tensors_with_no_elements(runner):
    vast = Input(np.ones((0, 2**40), np.float32), whole=True)
    values = [-vast, vast.T, vast.reshape(2**40, 0), vast.take(PICKS, 1), vast.topk(2**39)[1]]
    shapes = [[0, 2**40], [2**40, 0], [2**40, 0], [0, 2], [0, 2**39]]
    assert [result.data.shape for result in runner.execute(*values).results] == shapes


@pytest.mark.parametrize("consumer", ["sum", "rows", "topk", "product"])
def test_work_on_an_absurd_broadcast_is_refused_at_once(backend, client_with, consumer):
    # A GPU might get through some of these within the default limit.
    runner = Runner(client_with(max_job_time="10s" if backend.kind == "cuda" else None))
    vast = Input(np.int8([1]), whole=True).broadcast_to(2**47, 8)
    value = {
        "sum": vast.sum(),
        "rows": vast.reduce("max", 0),
        "topk": vast.topk(1, axis=0)[0],
        "product": vast.T @ vast,
    }[consumer]
    job = runner.client.start("Execute", program=runner.program([value]))
    with refused("OUT_OF_MEMORY" if consumer == "product" else "LIMIT_EXCEEDED"):
        job.result(timeout=PATIENCE_SECONDS)
    assert_serving(runner)


def test_a_made_tensor_that_cannot_fit(runner, client):
    ref = runner.new_ref()
    with refused("OUT_OF_MEMORY"):
        runner.execute(arange(0, 2**38), places=[ref])
    with refused("OUT_OF_MEMORY"):
        client.download(ref)
    assert_serving(runner)


def nested(kind, depth):
    x = value = Input(np.arange(16, dtype=np.int32).reshape(4, 4))
    steps = {
        "chain": [lambda v: x - v],
        "views": [lambda v: v.T, lambda v: v[::-1]],
        "mixed": [lambda v: v.T, lambda v: v + x, lambda v: v @ x, lambda v: v.sum(1)],
    }[kind]
    for step in itertools.islice(itertools.cycle(steps), depth):
        value = step(value)
    return value


@pytest.mark.parametrize("kind", ["chain", "views", "mixed"])
def test_nesting_to_the_limit_works_and_beyond_it_is_refused(runner, kind):
    runner.check(nested(kind, 4096))
    with refused("LIMIT_EXCEEDED", "10000", "4096"):
        runner.execute(nested(kind, 10_000))


def test_the_operands_of_a_program_are_limited(runner):
    one = Input(np.int8([1]), whole=True)
    runner.check(concatenate([one] * 300))
    with refused("LIMIT_EXCEEDED"):
        runner.execute(concatenate([one] * (4 * 4096 + 1)))
