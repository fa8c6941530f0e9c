"""Which device gets an upload or a job, when the server chooses and when the client does."""

import itertools

import numpy as np
import pytest
from backends import SMALL_DEVICE_BYTES, on_several_devices
from placement import assert_even, devices_of, layout, occupy, traffic
from programs import add_node, expecting, leased, named, operand, program, reduce_node, split
from reference import assert_same
from refusals import refused
from rpc_client import header
from samples import random_array, seeded
from tensors import KIB, MIB, from_data, type_of
from waiting import in_parallel, wait_for

pytestmark = on_several_devices(small=True)

X = random_array(seeded("placement"), "int32", (100, 64))
ROW = X[0]


def test_uploads_spread_over_idle_devices_from_the_first(client):
    refs = [client.resident(X) for _ in range(8)]
    assert [layout(client.info(ref)) for ref in refs] == [[(i % 4, 0, 100)] for i in range(8)]


def test_an_upload_goes_where_most_memory_is_free(client):
    for device, mebibytes in enumerate((3, 2, 1, 2)):
        occupy(client, device, mebibytes * MIB)
    assert devices_of(client.info(client.resident(X))) == [2]


def test_an_upload_stays_whole_while_one_device_has_room(client):
    for device in range(3):
        occupy(client, device, 4 * MIB)
    assert devices_of(client.info(client.resident(np.ones(14 * MIB, np.uint8)))) == [3]


@pytest.mark.parametrize("device", range(4))
def test_an_upload_to_a_chosen_device(client, device):
    ref = client.resident(X, device=device)
    assert layout(client.info(ref)) == [(device, 0, 100)]
    used = [each.memory_used_bytes for each in client.status().devices]
    assert used == [X.nbytes * (index == device) for index in range(4)]
    assert_same(client.download(ref), X)


def test_a_chosen_device_that_lacks_room_is_not_replaced(client, lease):
    with refused("OUT_OF_MEMORY"):
        occupy(client, 1, SMALL_DEVICE_BYTES + 1)
    sides = [np.ones((17 * KIB, 1), np.uint8), np.ones(KIB, np.uint8)]
    with refused("OUT_OF_MEMORY"):
        client.execute(sides, [add_node(0, 1)], [(2, leased(lease, 1))], device=1)


def test_the_stream_that_opens_an_upload_places_it(client, lease):
    ref = leased(lease, 1)
    client.send(header(ref, type_of(X), partial=True, device=2))
    client.upload(ref, X, device=1)
    assert devices_of(client.info(ref)) == [2]


@pytest.mark.parametrize("device", range(4))
def test_a_job_and_its_result_stay_with_its_operand(client, device):
    inputs = [ROW, client.resident(X, device=device)]
    reply, moved = traffic(client, inputs, [add_node(0, 1)], [(2, named("sum"))])
    assert (reply.report.device, reply.report.devices, moved) == (device, [device], {})
    assert layout(reply.results[0]) == layout(client.info(named("sum"))) == [(device, 0, 100)]
    assert_same(client.download(named("sum")), X + ROW)


@pytest.mark.parametrize(("large", "small"), [(1, 3), (3, 0)])
def test_the_smaller_operand_travels(client, large, small):
    inputs = [client.resident(ROW, device=small), client.resident(X, device=large)]
    reply, moved = traffic(client, inputs, [add_node(0, 1)])
    assert (reply.report.device, moved) == (large, {(small, large): ROW.nbytes})
    assert_same(from_data(reply.results[0].data), X + ROW)
    assert devices_of(client.info(inputs[0])) == [small]


def test_operands_on_one_device_count_together(client):
    halves = [client.resident(X.astype(np.int16), device=2) for _ in range(3)]
    nodes = [add_node(0, 1), add_node(4, 2), add_node(5, 3)]
    reply, moved = traffic(client, [client.resident(X, device=1), *halves], nodes)
    assert (reply.report.device, moved) == (2, {(1, 2): X.nbytes})
    assert_same(from_data(reply.results[0].data), X + 3 * X.astype(np.int16).astype(np.int32))


def test_an_operand_that_is_read_twice_travels_once(client):
    nodes = [add_node(0, 0), add_node(1, 0)]
    reply, moved = traffic(client, [client.resident(X, device=0)], nodes, device=3)
    assert moved == {(0, 3): X.nbytes}
    assert_same(from_data(reply.results[0].data), 3 * X)


def test_a_job_that_waits_goes_where_its_operand_arrives(client, lease):
    ref = leased(lease, 1)
    job = client.start("Execute", program=program([expecting(ref, X), ROW], [add_node(0, 1)]))
    wait_for(lambda: client.status().jobs, 1)
    client.upload(ref, X, device=2)
    reply = job.result()
    assert (reply.report.devices, reply.report.peer_bytes) == ([2], 0)
    assert_same(from_data(reply.results[0].data), X + ROW)


def test_a_job_with_no_resident_operand_goes_where_there_is_room(client):
    for device in (0, 1, 3):
        occupy(client, device, 14 * MIB)
    sides = [np.ones((4 * KIB, 1), np.uint8), np.ones(KIB, np.uint8)]
    reply = client.job(sides, [add_node(0, 1)], [(2, named("twos"))])
    assert reply.report.devices == devices_of(reply.results[0]) == [2]
    assert_same(client.download(named("twos")), np.full((4 * KIB, KIB), 2, np.uint8))


@pytest.mark.parametrize("method", ["Add", "MatMul", "Reduce"])
def test_one_operation_on_a_chosen_device(client, method):
    fields, expected = {
        "Add": ({"b": operand(ROW)}, X + ROW),
        "MatMul": ({"b": operand(ROW)}, X @ ROW),
        "Reduce": ({"op": "REDUCE_OP_MAX"}, X.max()),
    }[method]
    for device in range(4):
        a = operand(client.resident(X, device=1))
        reply = client.call(method, a=a, device=device, **fields)
        assert (reply.report.device, reply.report.devices) == (device, [device])
        assert reply.report.peer_bytes == (0 if device == 1 else X.nbytes)
        assert_same(from_data(reply.result.data), expected)


def test_a_chosen_device_gathers_sharded_operands(client):
    ref = client.sharded(X)
    nodes = [add_node(0, 0), reduce_node("max", 0, axes=[0])]
    reply, moved = traffic(client, [ref], nodes, [(1, named("twice")), 2], device=2)
    assert reply.report.devices == devices_of(reply.results[0]) == [2]
    assert moved == {(source, 2): X.nbytes // 4 for source in (0, 1, 3)}
    assert_same(client.download(named("twice")), X + X)
    assert_same(from_data(reply.results[1].data), X.max(axis=0))


@pytest.mark.parametrize("placement", [{"device": 0}, {"shard": True}], ids=["whole", "sharded"])
def test_an_input_that_is_kept_moves_to_the_chosen_device(client, placement):
    ref = client.resident(X, **placement)
    before = layout(client.info(ref))
    (result,) = client.execute([ref], outputs=[(0, named("moved"))], device=3)
    assert layout(result) == layout(client.info(named("moved"))) == [(3, 0, 100)]
    assert layout(client.info(ref)) == before
    client.delete(ref)
    assert_same(client.download(named("moved")), X)


def test_a_result_from_a_chosen_device_may_be_sharded(client):
    outputs = [(2, split(named("split"))), (2, named("whole"))]
    results = client.execute([X, ROW], [add_node(0, 1)], outputs, device=2)
    assert_even(results[0], 100, 4)
    assert devices_of(results[1]) == [2]
    for name in ("split", "whole"):
        assert_same(client.download(named(name)), X + ROW)


def test_jobs_side_by_side_on_operands_that_are_spread(client):
    arrays = [random_array(seeded(i), "int32", (300, 301)) for i in range(5)]
    refs = [client.resident(array) for array in arrays]

    def check(pair):
        i, j = pair
        assert_same(client.add(refs[i], refs[j]), arrays[i] + arrays[j])

    in_parallel(check, itertools.permutations(range(5), 2))


def test_the_command_works_on_a_chosen_device(telemat, client):
    telemat.save(x=X)
    telemat.run("--device", 3, "put", "x", "x.npy")
    telemat.run("--device", 1, "add", "@x", "x.npy", "-o", "@y")
    assert [line.split("\t")[4] for line in telemat.lines("ls")] == ["3", "1"]
    before = client.moved_bytes()[1, 2]
    assert_same(telemat.result("--device", 2, "reduce", "max", "@y"), (X + X).max())
    assert client.moved_bytes()[1, 2] == before + X.nbytes
    assert "device" in telemat.complaint("--device", 4, "add", "x.npy", "x.npy")
