"""Many clients offer twice what the server can do. `./run test soak` gives it its full size."""

import asyncio
import os
import resource
import time
from dataclasses import dataclass

import numpy as np
import pytest
from backends import BACKENDS, on_backends
from soak_load import Client, Tenant
from tensors import MIB
from waiting import wait_for

OVERLOAD = 2
SHARES_OF_CLIENTS = {"crowd": 0.55, "team": 0.25, "few": 0.15, "handful": 0.05}
BUSY_CLIENTS = 6  # Enough to keep every stream of the device busy.


@dataclass(frozen=True)
class Size:
    seconds: float
    clients: int
    queued_jobs: int
    probe_seconds: float


FULL = "TELEMAT_TEST_SOAK_SECONDS" in os.environ
if FULL:
    SIZE = Size(float(os.environ["TELEMAT_TEST_SOAK_SECONDS"]), 1000, 1024, 5)
else:
    SIZE = Size(2, 40, 16, 0.5)


@pytest.fixture(autouse=True)
def enough_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2 * SIZE.clients:
        pytest.skip(f"needs {2 * SIZE.clients} open files, and the limit is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * SIZE.clients), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def capacity_of(server, tenant):
    """Jobs a second and processor seconds a job, for a few clients that wait for each answer."""
    client = Client(server.address, tenant, 0)

    async def keep_busy(end):
        await client.execute()
        while time.monotonic() < end:
            await client.execute()

    async with client.channel:
        for seconds in (SIZE.probe_seconds / 5, SIZE.probe_seconds):
            tenant.counts.clear()
            start, used = time.monotonic(), server.processor_seconds()
            await asyncio.gather(*(keep_busy(start + seconds) for _ in range(BUSY_CLIENTS)))
        capacity = tenant.counts["right"] / (time.monotonic() - start)
    cost = (server.processor_seconds() - used) / tenant.counts["right"]
    tenant.counts.clear()
    tenant.waits.clear()
    return capacity, cost


async def overload(server, tenants, rate):
    """Returns the server's resident bytes over time, and each tenant's counts as the load ends."""
    owners = [t for t in tenants for _ in range(round(SHARES_OF_CLIENTS[t.name] * SIZE.clients))]
    clients = [Client(server.address, tenant, seed) for seed, tenant in enumerate(owners)]
    for client in clients:
        await client.channel.channel_ready()
    end, resident = time.monotonic() + SIZE.seconds, []
    async with asyncio.TaskGroup() as group:
        for number, client in enumerate(clients):
            offer = client.offer_on_pipeline if number % 10 == 0 else client.offer_calls
            group.create_task(offer(rate / len(clients), end))
        while time.monotonic() < end:
            resident.append(server.resident_bytes())
            await asyncio.sleep(min(SIZE.seconds / 60, end - time.monotonic()))
        counts = {tenant.name: tenant.counts.copy() for tenant in tenants}
    for client in clients:
        await client.channel.close()
    return resident, counts


# One process could not overload a GPU with jobs whose answers it can check.
@on_backends(cpu=BACKENDS["cpu"])
def test_twice_the_capacity_gives_right_answers_or_clear_refusals(tokens, start_with_tokens):
    secrets = {name: tokens.add(name) for name in SHARES_OF_CLIENTS}
    server = start_with_tokens(max_queued_jobs=SIZE.queued_jobs, env={"OPENBLAS_NUM_THREADS": "1"})
    tenants = [Tenant(server, *pair, seed) for seed, pair in enumerate(secrets.items())]

    capacity, cost = asyncio.run(capacity_of(server, tenants[0]))
    used = server.processor_seconds()
    # A short probe may have met a busy moment, and then twice its rate is no overload.
    for rate in [OVERLOAD * capacity * 2**i for i in range(1 if FULL else 5)]:
        resident, counts = asyncio.run(overload(server, tenants, rate))
        if all(any(own[key] for own in counts.values()) for key in ("right", "refused")):
            break
    loaded_cost = (server.processor_seconds() - used) / sum(t.counts["right"] for t in tenants)
    sent, right = (sum(each[key] for each in counts.values()) for key in ("sent", "right"))
    thirds = [max(part, default=0) / MIB for part in np.array_split(resident, 3)]
    print(f"\n{SIZE.clients} clients for {SIZE.seconds:g} s; jobs a second:", end=" ")
    print(
        f"{capacity:.0f} alone, {sent / SIZE.seconds:.0f} offered, {right / SIZE.seconds:.0f} done"
    )
    print(f"the server's processor ms a job: {cost * 1e3:.1f} alone, {loaded_cost * 1e3:.1f} now")
    for tenant in tenants:
        waits = np.percentile(tenant.waits or [np.nan], [50, 99])
        print(f"{tenant.name}: {dict(tenant.counts)}, p50 {waits[0]:.2f} s, p99 {waits[1]:.2f} s")
    print("most resident MiB in each third:", *(f"{mib:.0f}" for mib in thirds))

    for tenant in tenants:
        assert tenant.counts["sent"] == tenant.counts["right"] + tenant.counts["refused"]
    assert right > 0
    assert sum(tenant.counts["refused"] for tenant in tenants) > 0
    with server.connect(token=secrets["crowd"]) as client:
        wait_for(lambda: (client.status().jobs, client.memory()[1]), (0, 0))
    if FULL:  # A short run is too noisy for these.
        assert sent > 0.9 * OVERLOAD * capacity * SIZE.seconds, "the clients fell behind"
        for name, own in counts.items():
            assert own["right"] > 0.75 * min(own["sent"], right / len(tenants)), f"{name} starved"
        assert thirds[2] < 1.1 * thirds[1]
