"""Names, durable tensors, futures and submitted jobs."""

import asyncio
import concurrent.futures

import numpy as np
import pytest
import telemat
from python_client import endless, holdings, raises, whole_numbers
from waiting import PATIENCE_SECONDS, wait_for

A = whole_numbers(200, 200)


def states(gpu):
    return [job.state for job in gpu.jobs()]


@pytest.mark.parametrize("a", [np.float64(3), A[:2], whole_numbers(900, 900)], ids=np.size)
def test_a_name_passes_an_array_to_another_client(gpu, server, connect, a):
    with connect(server) as other:
        stored = other.put("team/a", a)
    assert (stored.name, stored.shape, stored.dtype) == ("team/a", a.shape, a.dtype)
    assert gpu.info("team/a") == stored
    assert (gpu.list("team/"), gpu.list("other/")) == ([stored], [])
    np.testing.assert_array_equal(gpu.named("team/a"), a, strict=True)
    gpu.remove("team/a")
    with raises("NAME_NOT_FOUND", "team/a", kind=LookupError):
        gpu.named("team/a")


def test_a_named_array_keeps_its_value(gpu):
    gpu.put("a", A)
    x = gpu.named("a")
    gpu.put("a", x + 1)
    assert (gpu.named("a") - x).sum().item() == A.size
    gpu.remove("a")
    assert x.sum().item() == A.sum()


def test_generations(gpu):
    first = gpu.put("a", A, if_generation=0)
    with raises("GENERATION_MISMATCH", kind=telemat.FailedPreconditionError):
        gpu.put("a", A, if_generation=0)
    second = gpu.put("a", A + 1, if_generation=first.generation)
    with raises("GENERATION_MISMATCH"):
        gpu.remove("a", if_generation=first.generation)
    gpu.remove("a", if_generation=second.generation)
    assert gpu.list() == []


@pytest.mark.parametrize("name", ["", "a\n", "\udc80", "a" * 5000], ids=len)
def test_bad_names(gpu, name):
    for call in (lambda: gpu.put(name, A), lambda: gpu.named(name), lambda: gpu.remove(name)):
        with pytest.raises(telemat.InvalidArgumentError):
            call()


def test_a_long_list_comes_whole(start_server, connect):
    gpu = connect(start_server())
    names = [f"{number:04}" for number in range(1100)]
    for name in names:
        gpu.put(name, np.int8(1))
    assert [it.name for it in gpu.list()] == names


def test_after_a_restart_only_durable_arrays_are_left(start_server, connect, tmp_path):
    server = start_server(data_dir=tmp_path)
    gpu = connect(server, resume_timeout=PATIENCE_SECONDS)
    assert gpu.put("kept", A, durable=True).durable
    gpu.put("passing", A)
    kept, passing, uploaded = gpu.named("kept"), gpu.named("passing"), gpu.asarray(A)
    borrowed = gpu.borrow(A)
    server.kill()
    server.restart()

    assert gpu.explain(borrowed + 1).kernels
    np.testing.assert_array_equal(kept + borrowed, 2 * A)
    with raises("LEASE_GONE", "float32[200, 200]", "restarted"):
        uploaded.get()
    with raises("LEASE_GONE"):
        passing.get()
    assert "lost" in repr(uploaded)
    assert gpu.asarray(A).sum().item() == A.sum()


def test_futures(gpu):
    x = gpu.asarray(A)
    futures = {gpu.get_async((x * it).sum()): it for it in range(100)}
    done = concurrent.futures.as_completed(futures, PATIENCE_SECONDS)
    assert {futures[it]: it.result() for it in done} == {it: A.sum() * it for it in range(100)}
    assert gpu.get_async(x.min(), x.max()).result() == (A.min(), A.max())
    assert gpu.eval_async(y := x + 1).result() is y
    assert gpu.get_async(x.take([999], 0)).exception().reason == "INDEX_OUT_OF_RANGE"

    async def awaited():
        return await asyncio.wrap_future(gpu.get_async(y.sum()))

    assert asyncio.run(awaited()) == (A + 1).sum()


def test_batchable_queries_get_their_own_answers(gpu):
    table, merging = gpu.asarray(A), gpu.batchable()
    futures = [merging.get_async(table @ query) for query in A[:40]]
    np.testing.assert_array_equal([it.result() for it in futures], A[:40] @ A.T)


@pytest.mark.parametrize("how", ["get_async", "eval_async"])
def test_cancelling_a_future_ends_its_job(start_server, connect, how):
    gpu = connect(start_server())
    future = getattr(gpu, how)(endless(gpu))
    wait_for(lambda: states(gpu), ["running"])
    with pytest.raises(TimeoutError):
        future.result(0.01)
    assert future.cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()
    assert concurrent.futures.wait([future], PATIENCE_SECONDS).done == {future}
    wait_for(lambda: holdings(gpu), {"jobs": 0, "tensors": 0, "uploads": 0})


def test_closing_ends_the_jobs_and_later_calls(start_server, connect):
    server = start_server()
    gpu, watcher = connect(server), connect(server)
    x, future = gpu.asarray(A), gpu.get_async(endless(gpu))
    wait_for(lambda: states(watcher), ["running"])
    gpu.close()
    assert isinstance(future.exception(PATIENCE_SECONDS), telemat.CancelledError)
    for call in (x.get, gpu.status, lambda: gpu.asarray(A), lambda: gpu.get_async(x)):
        with raises("CANCELLED", "closed"):
            call()
    wait_for(lambda: holdings(watcher), {"jobs": 0, "tensors": 0, "uploads": 0})


def test_a_timeout_ends_the_job(start_server, connect):
    server = start_server()
    gpu = connect(server, timeout=2)
    with raises("DEADLINE_EXCEEDED", kind=telemat.DeadlineExceededError):
        endless(gpu).get()
    watcher = connect(server)
    wait_for(lambda: watcher.status().jobs, 0)


def test_a_submitted_job_outlives_its_client(gpu, server, connect):
    with connect(server) as other:
        job = other.with_priority(-10).submit("square", other.borrow(A) @ A)
    ended = gpu.wait_job(job.id)
    assert (ended.state, ended.priority, ended.error) == ("succeeded", -10, None)
    assert job.id in [it.id for it in gpu.jobs()]
    np.testing.assert_array_equal(gpu.named("square"), A @ A)


def test_a_wait_may_be_longer_than_the_clients_timeout(start_server, connect):
    gpu = connect(start_server(), timeout=3)
    job = gpu.submit("a", endless(gpu))
    assert gpu.wait_job(job.id, 3.2).state == "running"
    assert gpu.cancel_job(job.id).state == "cancelled"


def test_submitted_jobs_that_do_not_succeed(start_server, connect):
    gpu = connect(start_server())
    failed = gpu.wait_job(gpu.submit("a", gpu.arange(3).take([7])).id)
    assert (failed.state, type(failed.error)) == ("failed", telemat.OutOfRangeError)
    late = gpu.wait_job(gpu.submit("a", endless(gpu), timeout=0.2).id)
    assert late.error.reason == "DEADLINE_EXCEEDED"
    job = gpu.submit("a", endless(gpu))
    assert gpu.wait_job(job.id, 0.05).state in ("queued", "running")
    assert gpu.cancel_job(job.id).state == "cancelled"
    assert gpu.list() == []
    with raises("JOB_NOT_FOUND", kind=telemat.NotFoundError):
        gpu.wait_job("0" * 32)
