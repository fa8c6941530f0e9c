"""Waiting jobs of one kind run as one, and plans are reused, with no change to any answer."""

import numpy as np
import pytest
from formulas import Input, Value, apply
from open_pipeline import array_of, job, response_of
from programs import add_node, expecting, matmul_node, matmul_options, named, reduce_node, split
from reference import assert_same
from refusals import assert_failed
from samples import factors, random_array, seeded, small_whole_numbers, with_special_values
from tensors import DTYPES, from_data
from waiting import wait_for

COUNT = 37  # Not a size that a stack has, so that some of its places are padding.


def most_merged(replies):
    return max(response_of(reply).report.merged_jobs for reply in replies)


def inline(array):
    return Input(array, whole=True)


def whole_numbers(rng, *shape, dtype="float32"):
    return small_whole_numbers(rng, dtype, shape)


def as_list(values):
    return values if isinstance(values, list) else [values]


def jobs_for(runner, formulas, batchable=False):
    """A job for each formula, or list of them."""
    return [{"program": runner.program(as_list(x)) | {"batchable": batchable}} for x in formulas]


def assert_answers(replies, formulas):
    for reply, values in zip(replies, formulas, strict=True):
        for result, value in zip(response_of(reply).results, as_list(values), strict=True):
            value.assert_is(from_data(result.data))


class Gate:
    """A tensor that is written only after the jobs that read it, so that they all wait at once."""

    def __init__(self, runner, array, shard=False):
        ref = runner.new_ref()
        self.input = Input(array, ref=expecting(ref, array))
        self._opening = job([array], outputs=[(0, split(ref) if shard else ref)])

    def run(self, pipeline, jobs):
        return pipeline.run(*jobs, self._opening)[:-1]


def assert_merged_as_alone(client, pipeline, node, operands):
    alone = [client.job(each, [node]) for each in operands]
    assert {reply.report.merged_jobs for reply in alone} == {1}
    replies = pipeline.run(*(job(operands[i % len(operands)], [node]) for i in range(COUNT)))
    for i, reply in enumerate(replies):
        expected = from_data(alone[i % len(alone)].results[0].data)
        assert_same(array_of(reply), expected)
        assert array_of(reply).tobytes() == expected.tobytes()  # Even the bits of a NaN.
    assert most_merged(replies) > 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_merged_products_have_the_bits_of_lone_ones(client, pipeline, dtype):
    rng = seeded("products", dtype)
    shapes = [((16, 16), (16, 16)), ((3, 64), (64,)), ((2, 5, 33), (33, 7))]
    if dtype == np.float32:
        shapes += [((64, 64), (64, 64)), ((64,), (64,)), ((1, 1), (1, 1))]
    for a, b in shapes:
        operands = [list(factors(rng, dtype, a, b)) for _ in range(5)]
        assert_merged_as_alone(client, pipeline, matmul_node(0, 1), operands)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_merged_adds_and_argmaxes_have_the_bits_of_lone_ones(client, pipeline, dtype):
    rng = seeded("adds", dtype)

    def operands(*shapes):
        arrays = [[random_array(rng, dtype, shape) for shape in shapes] for _ in range(5)]
        return [[with_special_values(rng, x, share=0.02) for x in each] for each in arrays]

    assert_merged_as_alone(client, pipeline, add_node(0, 1), operands((5, 1, 64), (3, 1)))
    assert_merged_as_alone(client, pipeline, reduce_node("argmax", 0), operands((7, 9)))
    if dtype == np.float32:
        assert_merged_as_alone(client, pipeline, add_node(0, 1), operands((64, 64), ()))
        by_columns = reduce_node("argmax", 0, axes=[0])
        assert_merged_as_alone(client, pipeline, by_columns, operands((64, 64)))


@pytest.mark.parametrize(
    ("dtype", "batchable", "merged"),
    [("float32", False, 1), ("float32", True, COUNT), ("int32", False, COUNT)],
)
def test_float_sums_merge_only_if_batchable(runner, pipeline, dtype, batchable, merged):
    rng = seeded("sums")
    gate = Gate(runner, whole_numbers(rng, 50, dtype=dtype))
    sums = [(inline(whole_numbers(rng, 50, dtype=dtype)) * gate.input).sum() for _ in range(COUNT)]
    replies = gate.run(pipeline, jobs_for(runner, sums, batchable))
    assert_answers(replies, sums)
    assert {response_of(reply).report.merged_jobs for reply in replies} == {merged}


def product(a, b, transpose_a=False, transpose_b=False):
    def oracle(x, y):
        return (x.T if transpose_a else x) @ (y.T if transpose_b else y) + np.float32(0)

    options = matmul_options(transpose_a=transpose_a, transpose_b=transpose_b)
    return Value({"matmul": options}, [a, b], oracle)


# Each is one small change away from another. `x` is inline, and `m` and `n` are on the server.
NEAR_MISSES = [
    lambda x, m, n: (x + m) * 2.0,
    lambda x, m, n: (x + m) * 3.0,
    lambda x, m, n: (x + m) * 0.0,
    lambda x, m, n: (x + m) * -0.0,
    lambda x, m, n: (x + m).astype("int32") * 2,
    lambda x, m, n: (x + m).astype("int32") * 2.0,
    lambda x, m, n: (x + m).astype("int16") * 2,
    lambda x, m, n: x - m,
    lambda x, m, n: x - n,
    lambda x, m, n: m - x,
    lambda x, m, n: inline(x.source[:1]) - m,
    lambda x, m, n: inline(x.source[:1].T) - m,
    lambda x, m, n: inline(x.source[0]) - m,
    lambda x, m, n: inline(x.source.view(np.int32) >> 24) - m,
    lambda x, m, n: product(x, m),
    lambda x, m, n: product(x, n),
    lambda x, m, n: product(x, m, transpose_a=True),
    lambda x, m, n: product(x, m, transpose_b=True),
    lambda x, m, n: (x + m).reduce("argmax", 0),
    lambda x, m, n: (x + m).reduce("argmin", 0),
    lambda x, m, n: (x + m).reduce("argmax", 1),
    lambda x, m, n: (x + m).reduce("argmax", 1, keepdims=True),
    lambda x, m, n: (x + m)[0:2],
    lambda x, m, n: (x + m)[1:3],
    lambda x, m, n: [x + m, x * m],
    lambda x, m, n: [x * m, x + m],
]


def test_jobs_that_differ_a_little_are_never_confused(client, runner, pipeline):
    rng = seeded("near misses")
    m, n = (Input(x, ref=client.resident(x)) for x in whole_numbers(rng, 2, 6, 6))

    def formulas(repeats):
        return [f(inline(whole_numbers(rng, 6, 6)), m, n) for f in NEAR_MISSES * repeats]

    one_by_one = formulas(2)
    assert_answers([pipeline.run(x)[0] for x in jobs_for(runner, one_by_one)], one_by_one)
    together = formulas(12)
    assert_answers(pipeline.run(*jobs_for(runner, together)), together)


def test_jobs_merge_only_with_those_that_read_the_same_tensors(client, runner, pipeline):
    rng = seeded("tables")
    gate = Gate(runner, whole_numbers(rng, 8))
    tables = [Input(x, ref=client.resident(x)) for x in whole_numbers(rng, 3, 8)]
    sums = [inline(whole_numbers(rng, 8)) + tables[i % 3] + gate.input for i in range(30)]
    replies = gate.run(pipeline, jobs_for(runner, sums))
    assert_answers(replies, sums)
    assert {response_of(reply).report.merged_jobs for reply in replies} == {10}


def test_a_repeat_reuses_its_plan_and_nothing_else(client):
    rng = seeded("reuse")
    multiply = {"operands": [0, 1], "elementwise": "ELEMENTWISE_OP_MULTIPLY"}

    def reused(factor):
        x = random_array(rng, "float32", (3, 59))
        reply = client.job([x, factor], [multiply], device=0)
        assert_same(from_data(reply.results[0].data), x * factor)
        return reply.report.plan_reused

    assert not reused(0.0)
    assert reused(0.0)
    reused(-0.0)
    assert reused(-0.0)
    assert reused(0.0)


def test_a_name_that_is_written_again_is_read_again(client, runner, pipeline):
    rng = seeded("names")
    gate = Gate(runner, whole_numbers(rng, 8))
    sums, tags = [], []
    for shape, dtype in [((8,), "float32"), ((8,), "float32"), ((8,), "int8"), ((2, 8), "float32")]:
        table = Input(whole_numbers(rng, *shape, dtype=dtype), ref=named("table"))
        client.put("table", table.source)
        lone = inline(whole_numbers(rng, 8)) + table
        assert_answers(pipeline.run(*jobs_for(runner, [lone])), [lone])
        sums += [inline(whole_numbers(rng, 8)) + table + gate.input for _ in range(4)]
        tags += pipeline.send(*jobs_for(runner, sums[-4:]))
        pipeline.wait_until_accepted()
    gate.run(pipeline, [])
    assert_answers(pipeline.replies(tags), sums)
    assert most_merged(pipeline.replies(tags)) == 4


SEARCHES = {
    "table-by-vector": lambda q, t: (t @ inline(q)).reduce("argmax"),
    "vector-by-transpose": lambda q, t: (inline(q) @ t.T).reduce("argmax", 0),
    "row-by-transpose": lambda q, t: (inline(q[None]) @ t.T).reduce("argmax", 1),
    "table-by-column": lambda q, t: (t @ inline(q[:, None])).reduce("argmin", 0, keepdims=True),
    "transposed-operand": lambda q, t: product(inline(q[None]), t, transpose_b=True).topk(5),
    "two-queries": lambda q, t: (inline(np.stack([q, q[::-1]])) @ t.T).topk(3, smallest=True),
    "topk": lambda q, t: (t @ inline(q)).topk(10),
    "scores": lambda q, t: t @ inline(q),
    "best-score": lambda q, t: (t @ inline(q)).reduce("max"),
    "distances": lambda q, t: ((d := t - inline(q)) * d).sum(1).reduce("argmin"),
    "expanded": lambda q, t: ((t * t).sum(1) - 2 * (t @ inline(q))).topk(4, smallest=True),
    "best-rows": lambda q, t: t.take(apply("abs", t @ inline(q)).topk(2)[1]),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=list(SEARCHES))
def test_batchable_searches_share_a_pass(runner, pipeline, search):
    rng = seeded("search")
    table = whole_numbers(rng, 301, 72)
    for shard in [False, True][: runner.device_count]:
        gate = Gate(runner, table, shard)
        queries = [search(q, gate.input) for q in whole_numbers(rng, 19, 72)]
        replies = gate.run(pipeline, jobs_for(runner, queries, batchable=True))
        assert_answers(replies, queries)
        assert most_merged(replies) == len(queries)


def test_a_large_search_is_merged_only_if_batchable(runner, pipeline):
    rng = seeded("unmarked")
    gate = Gate(runner, whole_numbers(rng, 301, 72))
    queries = [SEARCHES["topk"](q, gate.input) for q in whole_numbers(rng, 8, 72)]
    replies = gate.run(pipeline, jobs_for(runner, queries))
    assert_answers(replies, queries)
    assert most_merged(replies) == 1


def test_a_lone_batchable_job_waits_for_no_other(client, runner, pipeline):
    rng = seeded("lone")
    array = whole_numbers(rng, 301, 72)
    table = Input(array, ref=client.resident(array))
    for q in whole_numbers(rng, 3, 72):
        queries = [SEARCHES["topk"](q, table)]
        replies = pipeline.run(*jobs_for(runner, queries, batchable=True))
        assert_answers(replies, queries)
        assert most_merged(replies) == 1


def test_unary_calls_on_other_connections_merge_too(server, client, runner, pipeline):
    rng = seeded("unary")
    gate = Gate(runner, whole_numbers(rng, 8))
    sums = [inline(x) + gate.input for x in whole_numbers(rng, 6, 8)]
    with server.connect() as other:
        calls = [other.start("Execute", **each) for each in jobs_for(runner, sums[:3])]
        wait_for(lambda: client.status().jobs, 3)
        replies = gate.run(pipeline, jobs_for(runner, sums[3:]))
        responses = [call.result() for call in calls] + [response_of(x) for x in replies]
    for response, value in zip(responses, sums, strict=True):
        value.assert_is(from_data(response.results[0].data))
        assert response.report.merged_jobs == 6


@pytest.mark.parametrize("bad", [0, 5, COUNT - 1])
def test_an_index_out_of_range_fails_only_its_own_job(runner, pipeline, bad):
    rng = seeded("indices")
    gate = Gate(runner, whole_numbers(rng, 10, 4))
    indices = rng.integers(-10, 10, (COUNT, 3))
    indices[bad, 1] = 10
    rows = [gate.input.take(inline(each)) for each in indices]
    replies = gate.run(pipeline, jobs_for(runner, rows))
    assert_failed(replies.pop(bad), "INDEX_OUT_OF_RANGE")
    del rows[bad]
    assert_answers(replies, rows)


def test_an_index_cannot_reach_another_jobs_operand(runner, pipeline):
    rng = seeded("neighbours")
    gate = Gate(runner, np.zeros(1, np.int64))
    indices = np.array([[3], [4], [-1], [-5], [0]])
    picks = [inline(whole_numbers(rng, 4)).take(inline(i) + gate.input) for i in indices]
    replies = gate.run(pipeline, jobs_for(runner, picks))
    assert_answers(replies[::2], picks[::2])
    for reply in replies[1::2]:
        assert_failed(reply, "INDEX_OUT_OF_RANGE")


def test_each_merged_job_is_answered_in_its_own_encoding(runner, pipeline):
    gate = Gate(runner, np.array([0.5, 1.5]))

    def adding(operand, encoding):
        return job([operand, gate.input.ref], [add_node(0, 1)], [(2, {"reply": encoding})])

    jobs = []
    for i in range(5):
        raw, numbers = np.full(2, float(i)), {"data": {"shape": [2], "floats": [i, i]}}
        jobs += [adding(numbers, 0), adding(raw, "ENCODING_NUMBERS")]
        jobs += [adding(raw, 0), adding(numbers, "ENCODING_RAW")]
    replies = gate.run(pipeline, jobs)
    for place, reply in enumerate(replies):
        expected, data = gate.input.source + place // 4, response_of(reply).results[0].data
        as_numbers = place % 4 < 2
        assert list(data.floats) == (list(expected) if as_numbers else [])
        assert data.raw == (b"" if as_numbers else expected.tobytes())
        assert reply.execute.report.merged_jobs >= 5


def test_the_status_counts_each_merged_job(client, runner, pipeline):
    rng = seeded("count")
    before, gate = client.finished_jobs(), Gate(runner, whole_numbers(rng, 8))
    sums = [inline(x) + gate.input for x in whole_numbers(rng, COUNT, 8)]
    assert most_merged(gate.run(pipeline, jobs_for(runner, sums))) == COUNT
    assert client.finished_jobs() - before == COUNT + 1
