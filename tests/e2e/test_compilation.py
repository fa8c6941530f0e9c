"""A GPU compiles a kernel once for each formula, and one sender's formulas delay no other's."""

import itertools

import numpy as np
from backends import BACKENDS, on_backends
from formulas import Input, apply, arange, eye, full, random
from runner import Runner
from samples import seeded, small_whole_numbers
from tensors import from_data
from waiting import wait_for

pytestmark = on_backends(cuda=BACKENDS["cuda"])

SHAPES = [(40, 50), (41, 51), (64, 1024), (3001, 7), (7, 3001), (1000, 1003)]
FLOOD = 64


def numbers(*shape):
    return Input(small_whole_numbers(seeded(shape), "float32", shape))


def built_kernels(client):
    return client.status().devices[0].built_kernels


def assert_compiled_once(runner, formula, cases):
    first, *others = cases
    runner.check(*formula(*first))
    built = built_kernels(runner.client)
    assert built > 0
    for case in others:
        runner.check(*formula(*case))
        assert built_kernels(runner.client) == built, case


def test_sizes_and_scalars_of_a_chain(runner):
    def formula(shape, number):
        return [numbers(*shape) * number + (numbers(*shape) - 1) / 3]

    scalars = (2.5, 0.0, 1.0, -1, 2, np.inf)
    assert_compiled_once(runner, formula, itertools.product([*SHAPES, (5,), (3, 4, 5)], scalars))


def test_sizes_and_axes_of_a_reduction(runner):
    def formula(shape, axes):
        return [(numbers(*shape) * shape[0] + 1).reduce(op, *axes) for op in ("sum", "argmax")]

    assert_compiled_once(runner, formula, itertools.product(SHAPES, [(1,), (0,), ()]))


def test_sizes_axes_and_k_of_a_topk(runner):
    def formula(shape, axis, k):
        return (numbers(*shape) + k).topk(min(k, shape[axis]), axis)

    assert_compiled_once(runner, formula, itertools.product(SHAPES, (1, 0), (5, 2, 33, 300)))


def test_seeds_offsets_and_counts(runner):
    def formula(m, n):
        x, picks = numbers(m, n), np.arange(m) % 7
        made = [random("uniform", "float32", (m, n), m), eye("float32", m, n, m % 5)]
        made += [arange(m, m + 3 * n, 3), full("float32", (m, n), n)]
        return [*made, -x[m // 3 :, 1 :: n % 3 + 1], x.take(picks), x.segment_sum(picks, n)]

    assert_compiled_once(runner, formula, SHAPES)


def test_a_flood_of_novel_programs_slows_only_its_sender(backend, start_server, tmp_path):
    server = start_server(**backend.flags, kernel_cache=tmp_path)
    x, y = Input(np.arange(50, dtype=np.int32)), Input(np.arange(50, 0, -1, dtype=np.int32))

    def novel(ops):
        value = x
        for op in ops:
            value = apply(op, value, y) + x
        return value

    choices = ("subtract", "multiply", "maximum", "minimum")
    values = [novel(ops) for ops in itertools.product(choices, repeat=3)][:FLOOD]
    with server.connect() as flooding, server.connect() as other:
        sender, bystander = Runner(flooding), Runner(other)
        bystander.check(x * y)
        built = built_kernels(other)
        programs = [sender.program([value]) for value in values]
        flood = [flooding.start("Execute", program=each) for each in programs]

        def finished():
            return sum(job.done() for job in flood)

        wait_for(lambda: finished() + other.status().jobs >= FLOOD, True)
        bystander.check(x * y)
        assert finished() <= FLOOD // 4
        bystander.check(abs(x - y) * 3)
        assert finished() <= FLOOD // 2
        for value, job in zip(values, flood, strict=True):
            value.assert_is(from_data(job.result().results[0].data))
        assert built_kernels(other) - built > FLOOD
