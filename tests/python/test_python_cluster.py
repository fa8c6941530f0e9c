"""telemat.dask on a real cluster: three worker processes and three servers, all on loopback."""

import os

import numpy as np
import pytest
import telemat
from python_client import PACKAGE, uploaded_bytes, whole_numbers
from tenants import TokensFile
from waiting import wait_for

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from telemat.dask import Servers  # noqa: E402

LIMIT = 16 << 20


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=3,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit=0,
            env={"PYTHONPATH": str(PACKAGE)},
        ) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def jobs_done(gpu):
    return gpu.status().devices[0].finished_jobs


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_matrices_too_large_for_any_server_with_one_killed(cluster, start_server, connect):
    servers = [start_server(device_memory=LIMIT) for _ in range(3)]
    watchers = [connect(it) for it in servers]
    a, b = whole_numbers(2560, 2048), whole_numbers(2048, 2560, seed=1)
    assert min(a.nbytes, b.nbytes) > LIMIT
    gpus = Servers([it.address for it in servers])
    x, y = cluster.persist([da.from_array(a, 512), da.from_array(b, 512)])
    product = cluster.persist(gpus.matmul(x, y))
    blocks = distributed.futures_of(product)

    def halfway():
        return sum(it.done() for it in blocks) >= 10 and all(map(jobs_done, watchers))

    wait_for(halfway, True, 120)
    servers[1].kill()
    assert not all(it.done() for it in blocks)
    np.testing.assert_array_equal(product.compute(), a @ b)
    assert gpus.reduce("max", product).compute() == (a @ b).max()


def test_workers_that_share_a_server_upload_each_block_once(cluster, start_server, connect):
    server = start_server()
    a = whole_numbers(1024, 1024)
    x = da.from_array(a, 256)
    np.testing.assert_array_equal(Servers(server.address).matmul(x, x).compute(), a @ a)
    assert uploaded_bytes(connect(server)) // x.blocks[0, 0].nbytes == x.npartitions


def test_a_worker_prefers_the_server_that_its_environment_names(cluster, start_server, connect):
    servers = [start_server(), start_server()]

    def set_own(address):
        os.environ["TELEMAT_SERVER"] = address

    cluster.run(set_own, servers[1].address)
    try:
        x = da.arange(1000, chunks=50)
        for gpus in (Servers(), Servers([it.address for it in servers])):
            assert gpus.reduce("sum", x).compute() == 499_500
    finally:
        cluster.run(set_own, "")
    assert [jobs_done(connect(it)) > 0 for it in servers] == [False, True]


def test_a_servers_refusal_reaches_the_caller(cluster, start_server, tmp_path):
    tokens = TokensFile(tmp_path)
    token = tokens.add("red")
    address, x = start_server(tokens=tokens.path).address, da.ones(10, chunks=5)
    with pytest.raises(telemat.AccessError, match="needs a token"):
        Servers(address).add(x, 1).compute()
    assert Servers(address, token=token).add(x, 1).sum().compute() == 20
