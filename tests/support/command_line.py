"""Runs the telemat command."""

import subprocess

import numpy as np
from locations import COMMAND, clean_environment
from rpc_client import DEADLINE_SECONDS


class CommandLine:
    """The command in one folder, always pointed at one address."""

    def __init__(self, address, folder):
        self.address = address
        self.folder = folder

    def save(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def load(self, name):
        return np.load(self.folder / name)

    def run(self, *arguments, stdin=b"", code=0):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=clean_environment({"TELEMAT_SERVER": self.address}),
            input=stdin,
            capture_output=True,
            timeout=DEADLINE_SECONDS,
        )
        assert done.returncode == code, done.stderr.decode(errors="replace")
        return done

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
