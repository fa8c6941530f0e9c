"""The links between devices: what the status says of them, and that bytes cross them intact."""

import itertools
import json
import re

import numpy as np
from backends import on_several_devices
from command_line import CommandLine
from placement import devices_of, traffic
from programs import leased, matmul_node, named, reduce_node
from reference import assert_same
from samples import random_array, seeded
from tensors import MIB
from waiting import in_parallel

on_both_routes = on_several_devices(host_too=True)


def pairs(device_count):
    return list(itertools.permutations(range(device_count), 2))


@on_both_routes
def test_each_link_is_direct_or_says_why_not(client, backend, device_count):
    links = client.status().links
    assert [(link.source, link.destination) for link in links] == pairs(device_count)
    routes = {(link.direct, link.note) for link in links}
    if backend.peer_access == "off":
        assert routes == {(False, "--peer-access is off")}
    elif backend.multi_gpu:  # It depends on the hardware.
        assert all(direct == (note == "") for direct, note in routes)
    else:
        assert routes == {(True, "")}


@on_both_routes
def test_bytes_cross_each_link_intact_and_are_counted(client, device_count):
    for source, destination in pairs(device_count):
        array = random_array(seeded(source, destination), "uint8", (MIB + 3,))
        ref = client.resident(array, device=source)
        reply, moved = traffic(client, [ref], [], [(0, named("copy"))], device=destination)
        assert moved == {(source, destination): array.nbytes}
        assert devices_of(reply.results[0]) == [destination]
        assert_same(client.download(named("copy")), array)


@on_both_routes
def test_a_copy_larger_than_the_host_buffers(client):
    array = random_array(seeded("long"), "int64", (9 * MIB + 1,))
    ref = client.resident(array, device=1)
    _, moved = traffic(client, [ref], [], [(0, named("copy"))], device=0)
    assert moved == {(1, 0): array.nbytes}
    assert_same(client.download(named("copy")), array)


@on_both_routes
def test_all_links_at_once(client, lease, device_count):
    arrays = {pair: random_array(seeded(pair), "int64", (400_009,)) for pair in pairs(device_count)}
    refs = {pair: client.resident(array, device=pair[0]) for pair, array in arrays.items()}
    copies = {pair: leased(lease, number) for number, pair in enumerate(arrays)}
    in_parallel(
        lambda pair: client.execute([refs[pair]], [], [(0, copies[pair])], device=pair[1]),
        arrays,
        threads=len(arrays),
    )
    for pair, array in arrays.items():
        assert_same(client.download(copies[pair]), array)


@on_several_devices()
def test_the_route_does_not_change_the_bits(client, backend, shared_servers):
    table = random_array(seeded("route"), "float32", (3001, 96))
    nodes = [matmul_node(0, 0, transpose_a=True), matmul_node(0, 1)]
    nodes += [reduce_node("sum", 2), reduce_node("var", 0, axes=[0])]

    def run(each):
        results = each.execute([each.sharded(table)], nodes, [1, 2, 3, 4])
        return [result.data.raw for result in results]

    with shared_servers.of(backend.through_host()).connect() as relayed:
        try:
            assert run(relayed) == run(client)
        finally:
            relayed.release_everything()


@on_several_devices()
def test_the_command_prints_a_matrix_of_links(backend, start_server, tmp_path):
    server = start_server(**backend.flags)
    with server.connect() as client:
        client.execute(
            [client.resident(np.ones(3 * MIB, np.uint8), device=1)], [], [(0, named("x"))], device=0
        )
        status = client.status()
    cells = [["-"] * len(status.devices) for _ in status.devices]
    for link in status.links:
        moved = "3 MiB" if (link.source, link.destination) == (1, 0) else "0 B"
        cells[link.source][link.destination] = f"{'direct' if link.direct else 'host'} {moved}"
    lines = CommandLine(server.address, tmp_path).lines("status")
    rows = [re.split(r"\s\s+", line.strip()) for line in lines if line.startswith("  from ")]
    assert rows == [[f"from {source}", *row] for source, row in enumerate(cells)]


@on_both_routes
def test_the_command_and_http_give_the_links_of_the_rpc(server, client, telemat):
    client.evaluate([client.resident(np.ones(5), device=1)], [reduce_node("sum", 0)], device=0)
    links = client.status().links
    fields = ("source", "destination", "direct", "note", "moved_bytes")
    expected = [{field: getattr(link, field) for field in fields} for link in links]
    assert json.loads(telemat.run("status", "--json").stdout)["links"] == expected
    assert json.loads(server.http_get("/v1/status").body)["links"] == expected
    text = telemat.run("status").stdout.decode()
    routes = ["direct" if link.direct else "host" for link in links]
    assert re.findall(r"(direct|host) [\d.]+ \w*B", text) == routes
    assert all(link.note in text for link in links)
