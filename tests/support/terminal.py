"""Runs a program on a pseudo-terminal."""

import errno
import os
import pty
import select
import subprocess
import termios

from waiting import PATIENCE_SECONDS


def shown_on_a_terminal(arguments, env, columns=200):
    """What a program that succeeds writes when its standard output is a terminal."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (50, columns))
    with open(screen, "rb", buffering=0) as reader:
        try:
            process = subprocess.Popen(arguments, env=env, stdin=subprocess.DEVNULL, stdout=device)
        finally:
            os.close(device)
        try:
            shown = b"".join(iter(lambda: _read(reader), b""))
            assert process.wait(PATIENCE_SECONDS) == 0
        finally:
            process.kill()
            process.wait()
    return shown.decode().replace("\r\n", "\n")


def _read(reader):
    assert select.select([reader], [], [], PATIENCE_SECONDS)[0], "the program has hung"
    try:
        return reader.read(65536)
    except OSError as error:
        if error.errno != errno.EIO:  # Which is how a terminal ends.
            raise
        return b""
