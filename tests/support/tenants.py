"""A tokens file, kept with the server's own command."""

import subprocess

from locations import SERVER, clean_environment
from waiting import PATIENCE_SECONDS


def token_command(*arguments, env=None):
    return subprocess.run(
        [SERVER, "token", *map(str, arguments)],
        env=clean_environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


class TokensFile:
    def __init__(self, folder):
        self.path = folder / "tokens.json"

    def run(self, verb, *arguments):
        """A command that must succeed. Returns what it printed."""
        done = token_command(verb, "--tokens", self.path, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def add(self, tenant, *arguments):
        """Returns the new token. The arguments are such as "--weight", 3."""
        return self.run("add", "--tenant", tenant, *arguments).strip()
