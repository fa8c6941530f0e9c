"""Fixtures for the tests that put a server of their own under load.

TELEMAT_TEST_SEED          seeds the storm (default: 0)
TELEMAT_TEST_SOAK_SECONDS  runs the soak for that long, with all its clients
"""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
pytest.register_assert_rewrite(
    "open_pipeline", "refusals", "rpc_client", "soak_load", "storm_jobs", "storm_user", "waiting"
)

from server_process import ServerProcess  # noqa: E402
from shared_servers import SharedServers  # noqa: E402
from tenants import TokensFile  # noqa: E402


@pytest.fixture
def backend(request, tmp_path_factory):
    """One of those that `on_backends` gives, if this machine can run it."""
    if request.param.kind != "cpu":
        with SharedServers(tmp_path_factory.mktemp) as servers:
            servers.of(request.param)
    return request.param


@pytest.fixture
def tokens(tmp_path):
    return TokensFile(tmp_path)


@pytest.fixture
def start_with_tokens(backend, tokens, tmp_path):
    """Starts the test's server, which must exit with 0 afterwards."""
    with ExitStack() as stack:

        def start(**flags):
            server = ServerProcess(tmp_path, tokens=tokens.path, **backend.flags | flags)
            stack.callback(server.stop)
            return server

        yield start
