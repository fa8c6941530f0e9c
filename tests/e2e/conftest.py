"""Fixtures for the end-to-end tests, which drive the built programs from outside.

TELEMAT_TEST_BUILD           the folder with bin/ and share/ (default: build)
TELEMAT_TEST_REQUIRE_CUDA=1  fail rather than skip if a CUDA server does not start
TELEMAT_TEST_LARGE=1         also run the tests that need many gigabytes
"""

import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
pytest.register_assert_rewrite(
    "command_line",
    "open_pipeline",
    "placement",
    "reference",
    "refusals",
    "rpc_client",
    "runner",
    "waiting",
)

from backends import BACKENDS  # noqa: E402
from command_line import CommandLine  # noqa: E402
from open_pipeline import OpenPipeline  # noqa: E402
from runner import Runner  # noqa: E402
from server_process import ServerProcess  # noqa: E402
from shared_servers import SharedServers  # noqa: E402
from waiting import wait_for  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "large: needs gigabytes; runs if TELEMAT_TEST_LARGE=1")
    config.addinivalue_line("markers", "multi_gpu: needs two or more GPUs; skipped with fewer")


def pytest_collection_modifyitems(items):
    if os.environ.get("TELEMAT_TEST_LARGE") != "1":
        for item in items:
            if item.get_closest_marker("large"):
                item.add_marker(pytest.mark.skip(reason="set TELEMAT_TEST_LARGE=1"))


@pytest.fixture(scope="session")
def shared_servers(tmp_path_factory):
    with SharedServers(tmp_path_factory.mktemp) as servers:
        yield servers


@pytest.fixture(params=BACKENDS.values(), ids=list(BACKENDS))
def backend(request, shared_servers):
    """A Backend that this machine can run. `on_several_devices` replaces the choices."""
    shared_servers.of(request.param)
    return request.param


@pytest.fixture
def server(backend, shared_servers):
    """The backend's shared server, which has the default limits."""
    return shared_servers.of(backend)


@pytest.fixture
def device_count(server):
    with server.connect() as client:
        return len(client.status().devices)


@pytest.fixture
def client(server):
    """A client of the shared server. Afterwards the server must hold just what it held before."""
    with server.connect() as client:
        before = client.holdings()
        yield client
        client.release_everything()
        wait_for(client.holdings, before)


@pytest.fixture
def lease(client):
    return client.open_lease(ttl={"seconds": 600})


@pytest.fixture
def pipeline(client):
    return OpenPipeline(client)


@pytest.fixture
def runner(client):
    """Runs formulas on the shared server: with sharded inputs, if it has several devices."""
    return Runner(client)


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts a server for this test alone, with flags given as keywords."""
    with ExitStack() as stack:

        def start(**flags):
            server = ServerProcess(tmp_path_factory.mktemp("server"), **flags)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def client_with(backend, start_server):
    """Gives a client of a server that is started on the backend with the given flags."""
    with ExitStack() as stack:
        yield lambda **flags: stack.enter_context(start_server(**backend.flags | flags).connect())


@pytest.fixture
def telemat(server, client, tmp_path):
    """The command, pointed at the shared server. `client` clears up after it."""
    return CommandLine(server.address, tmp_path)


@pytest.fixture
def dead_address():
    """An address that refuses connections. The port stays bound, so that nothing else takes it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
