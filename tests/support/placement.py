"""Checks on where tensors are, and on the bytes that move between devices."""

from itertools import accumulate

import numpy as np


def layout(described):
    """(device, first row, rows) for each shard of a TensorInfo or a Result."""
    return [(shard.device, shard.first_row, shard.rows) for shard in described.shards]


def devices_of(described):
    return [shard.device for shard in described.shards]


def assert_covers(described, rows):
    """The shards hold each of `rows` rows once, in order, and no two share a device."""
    sizes = [shard.rows for shard in described.shards]
    starts = [shard.first_row for shard in described.shards]
    assert [*starts, rows] == list(accumulate(sizes, initial=0))
    assert min(sizes) > 0
    assert len(set(devices_of(described))) == len(sizes)


def assert_even(described, rows, device_count):
    """The shards are on devices 0, 1, 2 and so on, and of about one size.

    The server rounds the boundaries to suit its kernels, by up to a sixteenth of a shard.
    """
    assert_covers(described, rows)
    assert devices_of(described) == list(range(min(rows, device_count)))
    share = rows / len(described.shards)
    for shard in described.shards:
        assert abs(shard.rows - share) < 1 + share / 16


def occupy(client, device, size_bytes):
    """Takes up some of a device's memory, until the tensor that it returns is deleted."""
    return client.resident(np.zeros(size_bytes, np.uint8), device=device)


def placed(client, array, where):
    """An operand that is "inline", "sharded", or whole on the device with that index."""
    if where == "inline":
        return array
    return client.sharded(array) if where == "sharded" else client.resident(array, device=where)


def traffic(client, *job, **options):
    """Runs a job alone. Returns its reply and the bytes that it moved on each link it used."""
    before = client.moved_bytes()
    reply = client.job(*job, **options)
    moved = {
        pair: total - before[pair]
        for pair, total in client.moved_bytes().items()
        if total != before[pair]
    }
    assert reply.report.peer_bytes == sum(moved.values())
    return reply, moved
