"""Fixtures for the tests of deploying and watching a server.

`./run test deploy` installs the programs that they use, and puts those on the PATH.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
pytest.register_assert_rewrite("command_line", "refusals", "rpc_client", "waiting")

from server_process import ServerProcess  # noqa: E402
from tenants import TokensFile  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes; left out of `./run test deploy quick`")


@pytest.fixture
def tokens(tmp_path):
    return TokensFile(tmp_path)


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts a server for this test alone, with flags given as keywords."""
    with ExitStack() as stack:

        def start(**flags):
            server = ServerProcess(tmp_path_factory.mktemp("server"), **flags)
            stack.callback(server.stop)
            return server

        yield start
