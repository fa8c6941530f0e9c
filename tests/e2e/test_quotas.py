"""A tenant's quota of memory."""

import numpy as np
import pytest
from programs import add_node, named, reduce_node
from refusals import refused
from tenants import TokensFile
from tensors import MIB
from waiting import in_parallel, wait_for


@pytest.fixture
def tokens(tmp_path):
    return TokensFile(tmp_path)


@pytest.fixture
def node(backend, start_server, tokens):
    """A server, a client of the tenant `small`, which may hold 8 MiB, and one with no quota."""
    small, free = tokens.add("small", "--memory-quota", "8MiB"), tokens.add("free")
    server = start_server(**backend.flags, tokens=tokens.path)
    with server.connect(token=small) as limited, server.connect(token=free) as other:
        yield server, limited, other


def ones(mib):
    return np.ones((mib * 256, 4096), np.int8)


def used(client):
    [tenant] = client.status().tenants
    return tenant.memory_used_bytes


def test_uploads_and_results_count_against_it(node):
    _, client, other = node
    ref = client.resident(ones(5))
    client.put("alias", ref)
    assert used(client) == 5 * MIB

    with refused("QUOTA_EXCEEDED", "needs 4 MiB", "take 5 MiB", "quota of 8 MiB", "release"):
        client.resident(ones(4))
    with refused("QUOTA_EXCEEDED", "the job needs", "take 5 MiB"):
        client.add(ref, ref, named("doubled"))
    assert client.names() == ["alias"]
    other.resident(ones(9))
    assert (used(client), used(other)) == (5 * MIB, 9 * MIB)

    client.release_everything()
    wait_for(lambda: used(client), 0)
    client.resident(ones(8))


def test_jobs_that_fit_only_one_at_a_time_all_run(node):
    _, client, _ = node
    row = np.ones(4096, np.int8)
    # The reshape makes the job store the sum, which takes over 5 MiB.
    nodes = [add_node(0, 1), {"operands": [2], "reshape": {"shape": [-1]}}, reduce_node("sum", 3)]

    def check(number):
        rows = 1280 + number
        assert client.evaluate([np.ones((rows, 1), np.int8), row], nodes) == [2 * rows * 4096]
        assert used(client) <= 8 * MIB

    in_parallel(check, range(8))


def test_it_may_be_lowered_below_what_is_used(node, tokens):
    server, client, _ = node
    ref = client.resident(ones(5))
    tokens.add("small", "--memory-quota", "2MiB")
    server.hang_up()

    with refused("QUOTA_EXCEEDED", "quota of 2 MiB"):
        client.resident(ones(1))
    assert np.array_equal(client.download(ref), ones(5))
    client.delete(ref)
    client.resident(ones(2))
