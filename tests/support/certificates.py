"""Certificates for tests, made with the openssl command."""

import itertools
import subprocess
from pathlib import Path
from typing import NamedTuple


class Identity(NamedTuple):
    cert: Path
    key: Path


def _make(stem, subject, *options):
    made = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"))
    command = ["openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-noenc"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", subject]
    command += ["-out", made.cert, "-keyout", made.key, *options]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return made


class Authority:
    """A new certificate authority, whose own certificate is `cert`. Its files go in `folder`."""

    def __init__(self, folder, name="ca"):
        self._stems = (folder / f"{name}-{number}" for number in itertools.count())
        self.cert, self._key = _make(
            next(self._stems),
            f"/CN={name}",
            *("-addext", "basicConstraints=critical,CA:TRUE"),
            *("-addext", "keyUsage=keyCertSign"),
        )

    def _issue(self, subject, *options):
        return _make(next(self._stems), subject, "-CA", self.cert, "-CAkey", self._key, *options)

    def server(self):
        """An Identity for a server on loopback."""
        return self._issue("/CN=server", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost")

    def client(self, common_name):
        """An Identity for a client. With None, its subject has no common name."""
        subject = "/O=tests" if common_name is None else f"/O=tests/CN={common_name}"
        return self._issue(subject, "-addext", "extendedKeyUsage=clientAuth")
