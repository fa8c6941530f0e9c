"""Starts and stops telemat-server."""

import http.client
import os
import re
import signal
import socket
import subprocess
import time
import weakref
from pathlib import Path

from locations import SERVER, clean_environment
from rpc_client import RpcClient
from waiting import PATIENCE_SECONDS, wait_for

ANY_PORT = "127.0.0.1:0"
START_SECONDS = 120
DEFAULT_FLAGS = {"listen": ANY_PORT, "http": ANY_PORT, "spill_memory": 0}


class StartError(Exception):
    """The server exited before it was ready."""


def _arguments(flags, program=SERVER):
    """Keywords as flags: a list repeats one, True gives it no value, and None leaves it out."""
    arguments = [program]
    for name, values in (DEFAULT_FLAGS | flags).items():
        flag = f"--{name.replace('_', '-')}"
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                arguments += [flag] if value is True else [flag, str(value)]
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

    def __init__(self, folder, env=None, program=SERVER, **flags):
        self.folder = folder
        self._log_path = folder / "server.log"
        self._env, self._program = env, program
        self._flags = {"listen": self._reserve_port(), "http": self._reserve_port()} | flags
        self._start()

    def _reserve_port(self):
        """An address that the server can bind, but that no other is given while this restarts."""
        holder = socket.socket()
        weakref.finalize(self, holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def _start(self):
        self._killed = False
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                _arguments(self._flags, self._program),
                env=clean_environment(self._env),
                stdin=subprocess.DEVNULL,
                stderr=log,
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
            self.kill()
            print(self.log())
            raise

    def _ready(self):
        return self.starts() > 0

    def starts(self):
        """How many times this process has become ready, which it does again after a fault."""
        return len(re.findall(r'info ready$|"ready"', self.log(), re.MULTILINE))

    def kill(self):
        """Sends SIGKILL and waits. `stop` then has nothing to check."""
        self._killed = True
        self.process.kill()
        self.process.wait()

    def restart(self, **flags):
        """Stops it unless it was killed, and starts another on the same ports, with a new log."""
        self.stop()
        self._flags |= {"listen": self.addresses, "http": self.http_address or "off"} | flags
        self._start()

    def hang_up(self):
        """Sends SIGHUP, waits for the reload, and returns what that logged."""
        start = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: bool(re.search("(reloaded|cannot reload).*\n", self.log()[start:])), True)
        return self.log()[start:]

    def log(self):
        return self._log_path.read_text(errors="replace")

    def connect(self, **options):
        return RpcClient(self.address, **options)

    def http_get(self, path, headers=None):
        """Returns the response, with its bytes in `body`."""
        connection = http.client.HTTPConnection(self.http_address, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def resident_bytes(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024

    def processor_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def settle(self):
        """Waits out the kernels that compile after the start, and the memory that they take."""

        def is_idle():
            before = self.processor_seconds()
            time.sleep(1)
            return self.processor_seconds() - before < 0.1

        wait_for(is_idle, True, timeout=120)

    def forget_peak_memory(self):
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def stop(self):
        """Sends SIGTERM and expects exit code 0, which a sanitizer's report would change."""
        if self._killed:
            return
        self.process.terminate()
        try:
            code = self.process.wait(START_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            code = "none: it hung"
        assert code == 0, f"the server's exit code is {code}. Its log ends:\n{self.log()[-20000:]}"
