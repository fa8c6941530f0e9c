"""Leases, the ids under them, and jobs that arrive before their operands."""

import re
import time

import numpy as np
import pytest
from programs import add_node, expecting, leased, named, operand, program
from reference import assert_same
from refusals import refused
from rpc_client import header
from tensors import MIB, from_data, tensor_type, type_of
from waiting import BRIEF_SECONDS, wait_for

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def start_doubling(client, ref, destination=None):
    """Starts ref + ref for a pending id of X's type, and waits until the job is accepted."""
    before = client.status().jobs
    pending = operand(expecting(ref, X))
    job = client.start("Add", a=pending, b=pending, destination=destination)
    wait_for(lambda: client.status().jobs, before + 1)
    return job


def test_a_lease_is_128_random_bits_and_lasts_a_minute(client):
    replies = [client.call("OpenLease") for _ in range(3)]
    for reply in replies:
        client.call("CloseLease", lease=reply.lease)
        assert re.fullmatch("[0-9a-f]{32}", reply.lease)
        assert reply.ttl.ToSeconds() == 60
    assert len({reply.lease for reply in replies}) == 3


def test_a_lease_outlives_its_connection(server, client, lease):
    with server.connect() as other:
        other.upload(leased(lease, 1), X)
    assert_same(client.download(leased(lease, 1)), X)


def test_leases_have_their_own_ids(client):
    first, second = client.resident(X), client.resident(X + 1)
    assert first["leased"]["id"] == second["leased"]["id"]
    assert_same(client.add(first, second), 2 * X + 1)


@pytest.mark.parametrize("number", [0, 2**64 - 1])
def test_any_id_may_be_picked(client, lease, number):
    client.add(X, X, leased(lease, number))
    info = client.info(leased(lease, number))
    assert (info.name, info.generation, info.size_bytes) == ("", 0, X.nbytes)
    assert (info.type.dtype, info.type.shape) == tuple(type_of(X).values())


def test_closing_a_lease_frees_its_tensors(client):
    before = client.memory()
    ref = client.resident(np.ones(8 * MIB, np.uint8))
    lease = ref["leased"]["lease"]
    assert client.memory()[0] >= before[0] + 8 * MIB
    client.call("CloseLease", lease=lease)
    wait_for(client.memory, before)
    for use in (
        lambda: client.call("RenewLease", lease=lease),
        lambda: client.download(ref),
        lambda: client.add(ref, 1),
        lambda: client.upload(leased(lease, 2), X),
    ):
        with refused("LEASE_GONE"):
            use()


def test_an_unused_lease_lapses(client):
    before = client.holdings()
    lease = client.open_lease(ttl={"seconds": BRIEF_SECONDS})
    client.upload(leased(lease, 1), X)
    wait_for(client.holdings, before)
    with refused("LEASE_GONE"):
        client.call("RenewLease", lease=lease)


def test_any_use_renews_a_lease(client):
    renewed, used, idle = (client.open_lease(ttl={"seconds": ttl}) for ttl in (2, 2, 3))
    client.upload(leased(used, 1), X)
    leases = client.status().leases

    def keep_two_alive():
        client.call("RenewLease", lease=renewed)
        client.info(leased(used, 1))
        return client.status().leases

    wait_for(keep_two_alive, leases - 1)
    with refused("LEASE_GONE"):
        client.call("RenewLease", lease=idle)
    assert_same(client.download(leased(used, 1)), X)


@pytest.mark.parametrize("route", ["RenewLease", "DeleteTensor", "Execute"])
def test_releasing_an_id_frees_its_memory(client, lease, route):
    before = client.holdings()
    ref = client.upload(leased(lease, 1), np.ones(MIB, np.uint8))
    assert client.status().leased_tensors == before["leased_tensors"] + 1
    unknown = leased(lease, 77)["leased"]
    fields = {
        "RenewLease": {"lease": lease, "release": [77, 1]},
        "DeleteTensor": {"tensor": ref},
        "Execute": {"program": program([X]), "release": [unknown, ref["leased"]]},
    }
    client.call(route, **fields[route])
    wait_for(client.holdings, before)


def test_an_id_is_written_once(client, lease):
    ref = client.upload(leased(lease, 1), X)
    with refused("ID_IN_USE"):
        client.add(X, X, ref)
    with refused("ID_IN_USE"):
        client.upload(ref, X.astype(np.float64))
    assert_same(client.download(ref), X)


@pytest.mark.parametrize("claimed", [X.T, X.astype(np.int32)], ids=["shape", "dtype"])
def test_a_reference_with_the_wrong_type(client, claimed):
    client.put("x", X)
    for ref in (client.resident(X), named("x")):
        assert_same(client.add(expecting(ref, X), X), X + X)
        with refused("TYPE_MISMATCH"):
            client.add(expecting(ref, claimed), 1)
        with refused("TYPE_MISMATCH"):
            client.download(expecting(ref, claimed))


def test_a_job_waits_for_its_upload(server, client, lease):
    job = start_doubling(client, leased(lease, 1))
    assert_same(client.add(X, 1), X + 1)  # It holds up no other job.
    assert not job.done()
    with server.connect() as other:
        other.upload(leased(lease, 1), X)
    assert_same(from_data(job.result().result.data), 2 * X)


def test_jobs_that_arrive_in_reverse_order(client, lease):
    jobs = [start_doubling(client, leased(lease, i), leased(lease, i + 1)) for i in (3, 2, 1)]
    client.upload(leased(lease, 1), X)
    assert_same(client.download(leased(lease, 4)), 8 * X)
    assert [job.exception() for job in jobs] == [None] * 3


def test_reads_wait_for_a_pending_id(client, lease):
    ref = leased(lease, 1)
    download, description = client.start_download(ref), client.start("GetTensor", tensor=ref)
    client.add(X, X, ref)
    assert b"".join(message.data for message in download) == (X + X).tobytes()
    assert description.result().info.size_bytes == X.nbytes


def test_a_pending_id_that_arrives_with_another_type(client, lease):
    job = start_doubling(client, leased(lease, 1))
    client.upload(leased(lease, 1), X[:1])
    with refused("TYPE_MISMATCH"):
        job.result()


def test_a_job_is_checked_before_its_operand_arrives(client, lease):
    with refused("SHAPE_MISMATCH"):
        client.add(expecting(leased(lease, 1), X), X.T)


def test_an_id_that_never_comes(client_with):
    client = client_with(pending_timeout="300ms")
    lease = client.open_lease()
    started = time.monotonic()
    with refused("ID_NOT_FOUND"):
        client.add(expecting(leased(lease, 1), X), X, leased(lease, 2))
    for number in (2, 3):
        with refused("ID_NOT_FOUND"):
            client.download(leased(lease, number))
    assert time.monotonic() - started < 25, "the default of 30 s was used"
    wait_for(lambda: client.status().jobs, 0)


def test_closing_a_lease_fails_the_jobs_that_wait_on_it(client, lease):
    job = start_doubling(client, leased(lease, 1))
    client.call("CloseLease", lease=lease)
    with refused("LEASE_GONE"):
        job.result()


def test_an_accepted_job_keeps_its_released_operand(client, lease):
    early, late = client.upload(leased(lease, 1), X), expecting(leased(lease, 2), X)
    job = client.start("Execute", program=program([early, late], [add_node(0, 1)]))
    wait_for(lambda: client.status().jobs, 1)
    client.delete(early)
    client.upload(leased(lease, 2), X + 100)
    assert_same(from_data(job.result().results[0].data), 2 * X + 100)


def test_the_error_of_an_unreadable_job_flows_to_what_uses_its_output(client, lease):
    waiting = start_doubling(client, leased(lease, 1), leased(lease, 2))
    short = {"data": {"dtype": "DTYPE_FLOAT32", "shape": [2], "raw": b"1234"}}
    with refused("SIZE_MISMATCH"):
        client.call("Add", a=short, b=short, destination=leased(lease, 1))
    with refused("SIZE_MISMATCH"):
        waiting.result()


def test_the_error_of_a_refused_job_flows_to_what_uses_its_output(client, lease):
    waiting = start_doubling(client, leased(lease, 1), leased(lease, 2))
    with refused("SHAPE_MISMATCH"):
        client.add(X, X.T, leased(lease, 1))
    for use in (
        waiting.result,
        lambda: client.download(leased(lease, 1)),
        lambda: client.info(leased(lease, 2)),
        lambda: client.add(expecting(leased(lease, 2), X), X),
    ):
        with refused("SHAPE_MISMATCH"):
            use()


def test_the_error_of_an_upload_flows_to_the_job_that_waits(client, lease):
    job = start_doubling(client, leased(lease, 1), named("never"))
    with refused("SIZE_MISMATCH"):
        client.send(header(leased(lease, 1), tensor_type(X.dtype, X.shape)), {"data": bytes(8)})
    with refused("SIZE_MISMATCH"):
        job.result()
    assert client.names() == []
