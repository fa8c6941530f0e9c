"""Runs telemat's programs, each under a time limit."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from cases import Measured

START_SECONDS = 30


class Server:
    """A server on loopback, for the length of a `with`."""

    def __init__(self, programs: Path, *flags: str, name: str = "telemat-server") -> None:
        self._name = name
        self._programs = programs
        self._flags = flags

    def __enter__(self) -> Self:
        command = [str(self._programs / self._name), "--listen", "127.0.0.1:0"]
        command += ["--http", "off", "--log-format", "text", "--log-level", "info"]
        command += ["--drain-timeout", "1s", *self._flags]
        self._log = tempfile.NamedTemporaryFile(prefix="telemat-bench-")  # noqa: SIM115
        self._process = subprocess.Popen(command, stderr=self._log)
        self.pid = self._process.pid
        try:
            self.address = self._await_address()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(3)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()

    def _await_address(self) -> str:
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if found := re.search(r"serving gRPC on (\S+)\n(?s:.*)\bready\n", self.log()):
                return found[1]
            time.sleep(0.01)
        raise RuntimeError(f"the server did not start:\n{self.log()}")

    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def account(self) -> str:
        """Whether it still runs, and its last words, for whoever must explain a failure."""
        status = self._process.poll()
        state = "is running" if status is None else f"has ended with status {status}"
        return "\n    ".join([f"  the server {state}", *self.log().splitlines()[-5:]])

    def first_device(self) -> Any:
        command = [str(self._programs / "telemat"), "--server", self.address, "status", "--json"]
        return json.loads(subprocess.check_output(command, timeout=START_SECONDS))["devices"][0]


def make_tokens(programs: Path, folder: Path, weights: Mapping[str, int]) -> Path:
    """Gives a tokens file, and leaves each tenant's token beside it in a file of its name."""
    tokens = folder / "tokens.json"
    for tenant, weight in weights.items():
        command = [str(programs / "telemat-server"), "token", "add", "--tokens", str(tokens)]
        command += ["--tenant", tenant, "--weight", str(weight)]
        (folder / tenant).write_bytes(subprocess.check_output(command, timeout=START_SECONDS))
    return tokens


def run_bench(programs: Path, arguments: Sequence[str], limit_seconds: float) -> Measured:
    """Runs telemat-bench. The cases that it printed before any failure are kept."""
    measured = Measured()
    command = [str(programs / "telemat-bench"), *arguments]
    try:
        result = subprocess.run(command, stdout=subprocess.PIPE, timeout=limit_seconds, check=False)
        output = result.stdout
        if result.returncode != 0:
            measured.failures.append(f"{arguments[0]} ended with status {result.returncode}")
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
        measured.failures.append(f"{arguments[0]} was ended after {limit_seconds:g} s")
    for line in output.decode().splitlines():
        name, *figures = line.split("\t")
        pairs = (figure.split("=") for figure in figures)
        measured.cases[name] = {key: float(value) for key, value in pairs}
    return measured
