"""Fixtures for the Python client's tests, which import it from the source tree.

TELEMAT_TEST_EXAMPLES  makes Hypothesis try that many new examples, where it otherwise repeats a few
"""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS / "support"), str(TESTS.parent / "client" / "python")]
pytest.register_assert_rewrite("python_client", "reference", "rpc_client", "waiting")

import hypothesis  # noqa: E402
import telemat  # noqa: E402
from backends import BACKENDS  # noqa: E402
from python_client import holdings  # noqa: E402
from server_process import ServerProcess  # noqa: E402
from shared_servers import SharedServers  # noqa: E402
from waiting import wait_for  # noqa: E402

examples = int(os.environ.get("TELEMAT_TEST_EXAMPLES", 0))
hypothesis.settings.register_profile(
    "telemat",
    max_examples=examples or 60,
    derandomize=not examples,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("telemat")


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in ("SERVER", "TOKEN", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY", "TLS_SERVER_NAME"):
        monkeypatch.delenv(f"TELEMAT_{name}", raising=False)


@pytest.fixture(scope="session")
def shared_servers(tmp_path_factory):
    with SharedServers(tmp_path_factory.mktemp) as servers:
        yield servers


@pytest.fixture(params=["cpu4", "cuda"])
def server(request, shared_servers):
    return shared_servers.of(BACKENDS[request.param])


@pytest.fixture
def gpu(server):
    """A client of the shared server, which must hold nothing once the client is closed."""
    with telemat.connect(server.address) as watcher:
        with telemat.connect(server.address) as client:
            yield client
        for it in watcher.list():
            watcher.remove(it.name)
        wait_for(lambda: holdings(watcher), {"jobs": 0, "tensors": 0, "uploads": 0})


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(tmp_path_factory, stack):
    """Starts a CPU server for this test alone, with flags given as keywords."""

    def start(**flags):
        server = ServerProcess(tmp_path_factory.mktemp("server"), **{"devices": "cpu"} | flags)
        stack.callback(server.stop)
        return server

    return start


@pytest.fixture
def connect(stack):
    """Connects to a server, a proxy or an address, until the test ends."""
    return lambda where, **options: stack.enter_context(
        telemat.connect(getattr(where, "address", where), **options)
    )
