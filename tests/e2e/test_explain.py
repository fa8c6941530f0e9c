"""What the planner makes of a program, as explain shows it. Counts are for each device."""

import numpy as np
import pytest
from formulas import Input, apply, arange, eye, full, random
from programs import expecting, named
from refusals import refused
from runner import launches, peak_bytes
from samples import seeded, small_whole_numbers
from tensors import dtype_number

ROWS, COLUMNS = 512, 64
SIZE_BYTES = ROWS * COLUMNS * 4


def numbers(*shape, seed=0, whole=False):
    return Input(small_whole_numbers(seeded(shape, seed), "float32", shape), whole)


@pytest.fixture
def x():
    return numbers(ROWS, COLUMNS)


@pytest.fixture
def y():
    return numbers(ROWS, COLUMNS, seed=1)


@pytest.fixture
def w():
    return numbers(COLUMNS, COLUMNS, whole=True)


def operations(reply):
    return {tuple(kernel.operations) for kernel in reply.explanation.kernels}


def test_a_plan_is_described(runner, x, y):
    reply = runner.explain(x + y, places=[runner.new_ref()])
    plan, (result,) = reply.explanation, reply.results
    assert (result.data.dtype, result.data.shape) == (dtype_number("float32"), [ROWS, COLUMNS])
    assert not result.data.raw
    assert not reply.HasField("report")
    every_device = list(range(runner.device_count))
    assert sorted(kernel.device for kernel in plan.kernels) == every_device
    assert [device.device for device in plan.devices] == every_device
    assert sum(np.prod(kernel.space.shape) for kernel in plan.kernels) == ROWS * COLUMNS
    assert sum(device.kept_bytes for device in plan.devices) == SIZE_BYTES
    assert plan.peer_bytes == 0
    for device in plan.devices:
        assert device.kept_bytes <= device.peak_bytes < device.room_bytes
        assert device.estimated_seconds > 0
    for kernel in plan.kernels:
        assert (kernel.operations, kernel.launches) == (["add"], 1)
        assert kernel.estimated_seconds > 0


def test_the_plan_is_the_one_that_runs(runner, x, y):
    value, device = (x.T @ y).sum(0), runner.device_count - 1
    for options in ({}, {"device": device}):
        plan, ran = runner.explain(value, **options).explanation, runner.execute(value, **options)
        assert not ran.HasField("explanation")
        assert {kernel.method for kernel in plan.kernels} == set(ran.report.methods)
        assert [each.device for each in plan.devices] == ran.report.devices
        assert plan.peer_bytes == ran.report.peer_bytes
    assert plan.device == ran.report.device == device


def test_dead_nodes_are_dropped(runner, x, y, w):
    vast = full("float32", (2**20, 2**20), 1)
    dead = [x @ w, apply("exp", y).sum(), *x.topk(3), vast @ vast]
    assert operations(runner.explain(x + y, dead=dead)) == {("add",)}
    assert runner.execute(x + y, dead=dead).results[0].data.raw == (x + y).array.tobytes()


def test_repeated_nodes_are_shared(runner, x, w):
    assert launches(runner.explain((x @ w) * (x @ w), x @ w), "matmul") == 1
    assert launches(runner.explain((x * 2.5) @ w, (x * 2.5) @ w), "matmul") == 1
    assert launches(runner.explain((x + 1).sum(1) - (x + 1).sum(1)), "sum") == 1


def test_nodes_that_differ_are_not_shared(runner, x, y):
    small = Input(np.int8([100, -100]))
    runner.check(
        *(x * number for number in (0.0, -0.0, 2, 3)),
        *(small + number for number in (1, 1.0, True)),
        *(x - y, y - x, x.sum(0), x.sum(1), x.sum(1, keepdims=True), x[1:], x[:-1]),
        *(x.reduce("var", 1, ddof=ddof) for ddof in (0, 1)),
        *(x.topk(3)[1], x.topk(4)[1], x.topk(3, smallest=True)[1], x.topk(3, axis=0)[1]),
        *(random("uniform", "float32", (5,), seed) for seed in (1, 2)),
        *(eye("float32", 4, 4, diagonal) for diagonal in (0, 1)),
    )


def test_a_chain_is_one_kernel(runner, x, y):
    reply = runner.explain(apply("tanh", (x - y) * x + 1))
    assert operations(reply) == {("subtract", "multiply", "add", "tanh")}
    assert launches(reply) == 1


def large_inputs():
    """Large enough that the CPU's scratch for a long chain is small beside each."""
    return [Input(np.ones((2**15, COLUMNS), np.float32)) for _ in range(2)]


def test_a_chain_is_fused_into_its_reduction(runner):
    x, y = large_inputs()
    reply = runner.explain(((x - y) ** 2).sum(1))
    assert operations(reply) == {("subtract", "power", "sum")}
    assert launches(reply) == 1
    for axes in ((), (0,), (1,)):
        assert peak_bytes(runner.explain(((x - y) ** 2).sum(*axes))) < x.array.nbytes / 4


def test_made_tensors_are_never_stored(runner, x):
    made = arange(0, ROWS).reshape(ROWS, 1).astype("float32") * eye("float32", ROWS, COLUMNS)
    noise = random("normal", "float32", (ROWS, COLUMNS), 1)
    assert launches(runner.explain((x * made + noise + full("float32", (COLUMNS,), 2)).sum(1))) == 1


def test_the_values_and_indices_of_a_topk_share_their_work(runner, x, y):
    values, indices = (x - y).topk(5)
    both = runner.explain(values, indices)
    assert launches(both, "topk") == launches(runner.explain(values), "topk") == 1
    assert ("subtract", "topk") in operations(both)


def test_views_make_no_copy(runner, x, w):
    views = [x[:, 3::2], x.reshape(ROWS, 8, 8).transpose(0, 2, 1)]
    views += [x.reshape(ROWS, 1, COLUMNS).broadcast_to(ROWS, 3, COLUMNS), x[5:-5]]
    for value in [view.sum(-1) for view in views] + [x.T.sum(0), -x[:, 1:], x @ w.T]:
        assert launches(runner.explain(value)) == 1, value


@pytest.mark.parametrize("step", ["elementwise", "product", "reduction"])
def test_intermediates_are_freed_at_their_last_use(runner, w, step):
    x, y = large_inputs()
    value = x
    for _ in range(300):
        if step == "elementwise":
            value = value * y + x
        else:
            value = (value @ w if step == "product" else value.sum(1, keepdims=True)) - value
    constants = runner.device_count * w.array.nbytes
    reply = runner.explain(value, places=[runner.new_ref()])
    assert peak_bytes(reply) <= 4 * x.array.nbytes + constants


def test_nothing_runs_and_nothing_is_written(runner, client, x):
    def state():
        status = client.status()
        counts = [(each.finished_jobs, each.memory_used_bytes) for each in status.devices]
        return counts, status.leased_tensors, client.names(), client.info(named("old")).generation

    client.put("old", np.float32([1]))
    ref, failing = runner.new_ref(), x.take(np.int64([ROWS]))
    runner.program([failing])  # Uploads the inputs.
    before = state()
    reply = runner.explain(failing, -x, x, places=[ref, named("new"), named("old")])
    assert [result.generation for result in reply.results] == [0, 0, 0]
    assert state() == before
    client.upload(ref, x.array)


def test_a_leased_input_need_hold_nothing_yet(runner, client, x):
    ref = runner.new_ref()
    absent = Input(x.array, ref=expecting(ref, x.array))
    reply = runner.explain((absent * absent).sum(1))
    assert operations(reply) == {("multiply", "sum")}
    assert client.status().leased_tensors == 0
    client.upload(ref, x.array)
    runner.check((absent * absent).sum(1))


def test_a_bad_program_is_refused_and_leaves_no_error_behind(runner, client, x):
    ref = runner.new_ref()
    with refused("SHAPE_MISMATCH", "matmul"):
        runner.explain(x @ x, places=[ref])
    with refused("BAD_AXIS"):
        runner.explain(x.sum(2), places=[ref])
    with refused("NAME_NOT_FOUND"):
        runner.explain(-Input(x.array, ref=named("absent")), places=[ref])
    with refused("UNKNOWN_ENUM"):
        unreadable = runner.program([-x], places=[ref])
        unreadable["nodes"][0]["elementwise"] = 999
        client.call("Execute", program=unreadable, explain=True)
    assert client.status().leased_tensors == 1
    client.upload(ref, x.array)


def test_a_bias_does_not_repeat_a_product_that_is_also_used_plain(runner, x, w):
    product = x @ w
    both = (product + numbers(COLUMNS, whole=True)).reshape(-1) * product.reshape(-1)
    plain = launches(runner.explain(product), "matmul")
    assert launches(runner.explain(both), "matmul") == plain
