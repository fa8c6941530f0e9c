"""What a recording sends, what its job keeps on the server, and when that is freed."""

import contextlib
import gc

import numpy as np
import pytest
import telemat
from python_client import holdings, raises, uploaded_bytes, whole_numbers
from waiting import in_parallel, wait_for

A = whole_numbers(200, 200)  # Too large to ride in a job.


@pytest.fixture
def jobs():
    return []


@pytest.fixture
def gpu(gpu, server, connect, jobs):
    """It lists its jobs, and the garbage collector is off: counting references must suffice."""
    gc.disable()
    with connect(server, on_job=jobs.append) as client:
        yield client
    gc.enable()


def tensors(gpu):
    return holdings(gpu)["tensors"]


def test_a_formula_is_one_job_and_none_before_it_is_read(gpu, jobs):
    x = gpu.asarray(A)
    y = np.maximum(x @ x.T - 3, 0).sum(axis=0)
    assert (y.shape, y.dtype, jobs) == ((200,), np.float32, [])
    np.testing.assert_array_equal(np.asarray(y), np.maximum(A @ A.T - 3, 0).sum(axis=0))
    assert len(jobs) == 1
    np.asarray(y)
    assert len(jobs) == 1


def test_small_arrays_ride_in_their_job(gpu):
    leases, a = gpu.status().leases, A[:32, :32]
    np.testing.assert_array_equal(gpu.asarray(a) @ a, a @ a)
    assert gpu.status().leases == leases


def test_more_small_arrays_than_one_message_holds(start_server, connect):
    gpu, a = connect(start_server(max_message="4MiB")), A[:100, :150]
    total = sum(gpu.asarray(a + it) for it in range(100))
    np.testing.assert_array_equal(total, a * 100 + 4950)


def test_several_results_share_a_job(gpu, jobs):
    x = gpu.asarray(A)
    low, high, again = gpu.get(x.min(), top := x.max(), top)
    assert (low, high, again, len(jobs)) == (A.min(), A.max(), A.max(), 1)
    assert high is not again


def test_handles_free_themselves(gpu):
    x = gpu.asarray(A)
    y, z = gpu.eval(x + 1, x * 2)
    assert tensors(gpu) == 3
    del x, y
    wait_for(lambda: tensors(gpu), 1)
    later = z + 1
    del z
    np.testing.assert_array_equal(later.get(), A * 2 + 1)
    del later
    wait_for(lambda: tensors(gpu), 0)


def test_a_failed_job_holds_nothing_while_its_exception_lives(gpu):
    x = gpu.borrow(np.tile(A, (8, 1)))
    with pytest.raises(IndexError) as caught:
        np.asarray((x + 1).take([5000], 0))
    wait_for(lambda: tensors(gpu), 0)
    assert caught.value.reason == "INDEX_OUT_OF_RANGE"
    assert x.sum().item() == 8 * A.sum()


def test_a_failed_future_frees_its_operands_when_it_is_dropped(gpu):
    future = gpu.get_async(gpu.asarray(A).take([5000], 0))
    with contextlib.suppress(IndexError):
        future.result()
    assert isinstance(future.exception(), IndexError)
    del future
    wait_for(lambda: tensors(gpu), 0)


def test_a_client_that_is_dropped_closes_itself(gpu, server):
    leases = gpu.status().leases
    x = telemat.connect(server.address).asarray(A)
    assert x.sum().item() == A.sum()
    del x
    wait_for(lambda: (gpu.status().leases, tensors(gpu)), (leases, 0))


def test_a_step_with_a_name_is_kept_and_a_temporary_is_not(gpu):
    x = gpu.asarray(A)
    ((x - 1) ** 2).sum().get()
    assert tensors(gpu) == 1
    step = x - 1
    (step**2).sum().get()
    assert tensors(gpu) == 2
    assert "not computed" not in repr(step)


def test_a_value_larger_than_the_inputs_is_not_kept_unasked(gpu):
    x = gpu.asarray(whole_numbers(900, 30))
    gram = x @ x.T
    gram.max().get()
    assert "not computed" in repr(gram)
    assert gpu.eval(gram) is gram
    assert "not computed" not in repr(gram)


def test_an_array_crosses_the_wire_once(gpu):
    before = uploaded_bytes(gpu)
    for x in (gpu.asarray(A), gpu.borrow(A)):
        assert [(x + it).sum().item() for it in range(3)] == [(A + it).sum() for it in range(3)]
    assert uploaded_bytes(gpu) - before == 2 * A.nbytes


def test_a_loop_that_reads_nothing_sends_itself(gpu, jobs):
    x = gpu.asarray(A)
    for _ in range(1500):
        x = x + 1
    assert 2 <= len(jobs) <= 6
    wait_for(lambda: tensors(gpu), 1)
    np.testing.assert_array_equal(x.get(), A + 1500)


def test_a_recording_longer_than_a_program_goes_in_parts(start_server, connect, jobs):
    gpu = connect(start_server(max_nodes=30), send_long_recordings=False, on_job=jobs.append)
    first = x = gpu.asarray(A) * 2
    for step in range(1200):
        x = x + step % 3
    assert jobs == []
    np.testing.assert_array_equal((x - first).get(), np.full_like(A, 1200))


def test_a_job_with_no_room_to_keep_its_steps_runs_without(start_server, connect):
    gpu = connect(start_server(device_memory="16MiB"))
    a = whole_numbers(1024, 1536)
    x = gpu.asarray(a)
    steps = [x + 1, x + 2, x + 3]
    assert (steps[0] + steps[1] - steps[2]).sum().item() == a.sum()
    with raises("OUT_OF_MEMORY", kind=telemat.ResourceExhaustedError):
        gpu.eval(*steps)


def test_threads_share_a_client_and_its_recordings(gpu):
    shared = gpu.borrow(A) @ A

    def work(number):
        return [((shared + number) * it).max().item() for it in range(1, 9)]

    expected = [[((A @ A) + number).max() * it for it in range(1, 9)] for number in range(8)]
    assert in_parallel(work, range(8)) == expected


def test_the_lease_is_renewed(gpu, server, connect):
    brief = connect(server, lease_ttl=2)
    x = brief.asarray(A)
    with server.connect() as raw:
        leases = gpu.status().leases
        raw.call("OpenLease", ttl={"seconds": 2, "nanos": 500_000_000})
        wait_for(lambda: gpu.status().leases, leases)
    assert x.sum().item() == A.sum()


def test_devices_and_shards(gpu, jobs):
    last = len(gpu.status().devices) - 1
    there = gpu.on_device(last)
    assert there.get(there.asarray(A).sum()) == A.sum()
    assert jobs[-1].device == last
    table = gpu.put("table", gpu.asarray(np.tile(A, (16, 1)), shard=True), shard=True)
    assert [it.device for it in table.shards] == list(range(last + 1))
    np.testing.assert_array_equal(gpu.named("table").sum(axis=0), 16 * A.sum(axis=0))
    with pytest.raises(ValueError, match="device"):
        gpu.on_device(last + 1).asarray(A)
