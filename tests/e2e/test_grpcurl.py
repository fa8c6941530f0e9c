"""The README's grpcurl example works as it is written."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from locations import BUILD, README, clean_environment
from protocol import SERVICES
from rpc_client import DEADLINE_SECONDS

README_ADDRESS = "127.0.0.1:50051"


@pytest.fixture
def grpcurl():
    path = shutil.which("grpcurl") or shutil.which("grpcurl", path=BUILD / "bin")
    if not path:
        pytest.skip("grpcurl is not installed")

    def run(*arguments):
        done = subprocess.run(
            [path, *arguments],
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def readme_arguments():
    blocks = re.findall(r"^```.*?\n(.*?)^```", README.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    # Quoted text and escaped characters may span lines; any other newline ends the command.
    command = r"""^grpcurl ((?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^'"\\\n])*)"""
    (found,) = re.findall(command, "\n".join(blocks), re.MULTILINE | re.DOTALL)
    return shlex.split(found.replace("\\\n", ""), comments=True)


def test_the_readme_example(server, grpcurl):
    arguments = readme_arguments()
    arguments[arguments.index(README_ADDRESS)] = server.address
    assert json.loads(grpcurl(*arguments))["result"]["data"]["floats"] == [11, 22, 33, 44]


def test_listing_the_services(server, grpcurl):
    assert set(grpcurl("-plaintext", server.address, "list").split()) >= set(SERVICES)


def test_checking_health(server, grpcurl):
    reply = grpcurl("-plaintext", server.address, "grpc.health.v1.Health/Check")
    assert json.loads(reply) == {"status": "SERVING"}
