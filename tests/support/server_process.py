"""Starts and stops telemat-server."""

import http.client
import re
import subprocess
from pathlib import Path

from locations import SERVER, clean_environment
from rpc_client import RpcClient
from waiting import PATIENCE_SECONDS, wait_for

ANY_PORT = "127.0.0.1:0"
START_SECONDS = 120


class StartError(Exception):
    """The server exited before it was ready."""


def _arguments(flags):
    """Keywords as flags: a list repeats one, and None leaves it out."""
    arguments = [SERVER]
    for name, values in ({"listen": ANY_PORT, "http": ANY_PORT} | flags).items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                arguments += [f"--{name.replace('_', '-')}", str(value)]
    return arguments


def run_until_exit(env=None, **flags):
    """Runs a server that is expected not to start."""
    return subprocess.run(
        _arguments({"devices": "cpu"} | flags),
        env=clean_environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


class ServerProcess:
    """A server that is ready, on loopback ports that the system picked."""

    def __init__(self, folder, env=None, **flags):
        self._log_path = folder / "server.log"
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                _arguments(flags), env=clean_environment(env), stdin=subprocess.DEVNULL, stderr=log
            )
        try:
            wait_for(lambda: self._ready() or self.process.poll() is not None, True, START_SECONDS)
            if not self._ready():
                raise StartError(f"the server exited with {self.process.returncode}:\n{self.log()}")
            self.addresses = re.findall(r"serving gRPC on (127\.0\.0\.1:\d+)", self.log())
            self.address = self.addresses[0]
            found = re.search(r"serving HTTP on (127\.0\.0\.1:\d+)", self.log())
            self.http_address = found and found[1]
        except BaseException:
            self._kill()
            print(self.log())
            raise

    def _ready(self):
        return re.search(r'\bready$|"ready"', self.log(), re.MULTILINE) is not None

    def _kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log_path.read_text(errors="replace")

    def connect(self):
        return RpcClient(self.address)

    def http_get(self, path):
        """Returns the response, with its bytes in `body`."""
        connection = http.client.HTTPConnection(self.http_address, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def resident_bytes(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024

    def stop(self):
        """Sends SIGTERM and expects exit code 0, which a sanitizer's report would change."""
        self.process.terminate()
        try:
            code = self.process.wait(START_SECONDS)
        except subprocess.TimeoutExpired:
            self._kill()
            code = "none: it hung"
        assert code == 0, f"the server's exit code is {code}. Its log ends:\n{self.log()[-20000:]}"
