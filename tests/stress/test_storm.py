"""Jobs are cancelled, run out of time or lose their connection at random moments."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from backends import BACKENDS, on_backends
from programs import named
from storm_jobs import CANCELLED, LATE, LEASE_GONE, OK, UNKNOWN, Residents
from storm_user import StormUser, outcome_of_record, read_all
from waiting import in_parallel, wait_for

JOBS = 100_000
TENANTS = {"light": 1, "middle": 2, "heavy": 4}
USERS_EACH = 2
SEED = int(os.environ.get("TELEMAT_TEST_SEED", 0))

# What the storm must have met. That depends on timing, so it goes on if it has not.
AT_LEAST = {
    "merged": 1000,
    ("broken_pipeline", UNKNOWN): 1000,
    ("unary", UNKNOWN): 100,
    ("unary", OK): 10,
    ("after upload", LEASE_GONE): 10,
    **{("pipeline", outcome): 1000 for outcome in (OK, CANCELLED, LATE)},
    **{
        (kind, outcome): 30
        for kind in ("submit", "sum", "query", "link", "after upload", "names")
        for outcome in (OK, CANCELLED, LATE)
    },
}


def lacking(counts):
    short = {key: counts[key] for key, least in AT_LEAST.items() if counts[key] < least}
    stopped = sum(counts["long", outcome] for outcome in (CANCELLED, LATE, UNKNOWN))
    return short | ({"long": stopped} if stopped < 5 else {})


def check_names(client, jobs):
    """A job has written both of its names or neither, as it was told."""
    present = set(client.names()) - {"table", "permutation"}
    written = [job for job in jobs if job.outcome == OK or job.names[0] in present]
    assert [str(job) for job in written if job.outcome not in (OK, UNKNOWN)] == []
    assert present == {name for job in written for name in job.names}
    pairs = [(job, named(name)) for job in written for name in job.names]
    replies = read_all(client, [ref for _, ref in pairs], [None] * len(pairs))
    for (job, _), reply in zip(pairs, replies, strict=True):
        job.check_bytes(reply.execute.results[0].data.raw)


def check_records(client, jobs):
    """No submitted job has changed its outcome since, and no other job is left."""
    listed, token = {}, None
    while token != "":
        page = client.call("ListJobs", page_token=token)
        listed |= {info.id: outcome_of_record(info) for info in page.jobs}
        token = page.next_page_token
    assert listed == {str(job.number): job.outcome for job in jobs}


def all_that_is_held(admin):
    status = admin.status()
    held = {name: getattr(status, name) for name in ("jobs", "leases", "uploads", "spilled_bytes")}
    held |= {"leased": status.leased_tensors, "named": status.named_tensors}
    for device in status.devices:
        held[device.index, "memory"] = device.memory_used_bytes
        held[device.index, "pinned"] = device.pinned_used_bytes
    for tenant in status.tenants:
        held[tenant.name, "memory"] = tenant.memory_used_bytes
        held[tenant.name, "disk"] = tenant.disk_used_bytes
        held[tenant.name, "jobs"] = tenant.jobs
    return {what: amount for what, amount in held.items() if amount}


@on_backends(cpu4=BACKENDS["cpu4"], cuda4=BACKENDS["cuda4"])
def test_each_job_ends_once_and_all_memory_returns(backend, tokens, start_with_tokens, tmp_path):
    quotas = ("--memory-quota", "1GiB", "--disk-quota", "1GiB")
    secrets = [tokens.add(name, "--weight", weight, *quotas) for name, weight in TENANTS.items()]
    admin_token = tokens.add("admin", "--admin")
    # No timeout may clear up what a cancel has left behind.
    server = start_with_tokens(data_dir=tmp_path / "data", pending_timeout="10m")

    users = {}
    for index, token in enumerate(secrets):
        with server.connect(token=token) as client:
            residents = Residents(client, [SEED, index])
            job = residents.long_job()
            plan = client.call("Execute", program=job.program, explain=True).explanation
            slices = sum(each.launches for each in plan.kernels if "matmul" in each.operations)
            assert slices > 1 or backend.kind != "cpu", plan
        seeds = [f"{SEED} {index} {each}" for each in range(USERS_EACH)]
        users[token] = [StormUser(server, token, residents, seed) for seed in seeds]
    everyone = [user for each in users.values() for user in each]
    for jobs in range(JOBS, 5 * JOBS, JOBS):
        with ThreadPoolExecutor(len(everyone)) as pool:
            list(pool.map(StormUser.run, everyone, [jobs / len(everyone)] * len(everyone)))
        counts = sum((user.counts for user in everyone), Counter())
        if not lacking(counts):
            break

    print(f"TELEMAT_TEST_SEED={SEED}", *sorted(f"{k}: {n}" for k, n in counts.items()), sep="\n")
    assert counts["disturbed"] >= JOBS
    assert lacking(counts) == {}

    with server.connect(token=admin_token) as admin:
        wait_for(lambda: admin.status().jobs, 0)
        for token, own in users.items():
            with server.connect(token=token) as client:
                check_names(client, [job for user in own for job in user.name_writers])
                check_records(client, [job for user in own for job in user.submitted])
                in_parallel(client.delete, map(named, client.names()))
        wait_for(lambda: all_that_is_held(admin), {})
