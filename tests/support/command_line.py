"""Runs the telemat command."""

import subprocess
from contextlib import contextmanager

import numpy as np
from locations import COMMAND, clean_environment
from rpc_client import DEADLINE_SECONDS

# Long work on the CPU, in short launches, which is what a cancel waits for. Its result is too large
# for a reply, so the job writes a leased id.
SLOW = " @ ".join(["eye(3000)"] * 120)


class CommandLine:
    """The command in one folder, always pointed at one address."""

    def __init__(self, address, folder, variables=None):
        self.address = address
        self.folder = folder
        self._variables = {name: str(value) for name, value in (variables or {}).items()}

    def _environment(self):
        return clean_environment({"TELEMAT_SERVER": self.address} | self._variables)

    def save(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def load(self, name):
        return np.load(self.folder / name)

    def run(self, *arguments, stdin=b"", code=0):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self._environment(),
            input=stdin,
            capture_output=True,
            timeout=DEADLINE_SECONDS,
        )
        assert done.returncode == code, done.stderr.decode(errors="replace")
        return done

    @contextmanager
    def started(self, *arguments):
        """Gives the running process, with its stderr piped, and kills it at the end if need be."""
        # Whatever started the tests may ignore SIGINT, and the command would inherit that.
        with subprocess.Popen(
            ["env", "--default-signal", COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def lines(self, *arguments):
        return self.run(*arguments).stdout.decode().splitlines()

    def result(self, *arguments):
        """The array that the command writes with -o."""
        (self.folder / "result.npy").unlink(missing_ok=True)
        self.run(*arguments, "-o", "result.npy")
        return self.load("result.npy")

    def complaint(self, *arguments, code=1):
        """What a command that fails writes to stderr."""
        done = self.run(*arguments, code=code)
        assert done.stdout == b""
        assert done.stderr
        return done.stderr.decode(errors="replace")
