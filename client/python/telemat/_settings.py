"""What `connect` is told, by its arguments and by the environment."""

import os
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from ._errors import invalid
from ._records import JobReport, Progress

FilePath = str | os.PathLike[str]

_LONGEST_TOKEN = 4096


@dataclass(frozen=True)
class Tls:
    """How connections are secured. The files are PEM."""

    ca_file: FilePath | None = None
    """The authorities that may vouch for the server; gRPC's public ones if None."""
    cert_file: FilePath | None = None
    """The client's certificate, for mutual TLS."""
    key_file: FilePath | None = None
    """Its unencrypted key."""
    server_name: str | None = None
    """The name that the server's certificate must hold, if not the host in the address."""


@dataclass(frozen=True)
class Settings:
    token: str = field(repr=False)
    tls: Tls | None
    timeout: float | None
    resume_timeout: float
    lease_ttl: float
    connections: int
    use_proxy: bool
    send_long_recordings: bool
    on_job: Callable[[JobReport], object] | None
    on_progress: Callable[[Progress], object] | None

    def __post_init__(self) -> None:
        if len(self.token) > _LONGEST_TOKEN or not all("!" <= it <= "~" for it in self.token):
            rule = f"a token is up to {_LONGEST_TOKEN} visible ASCII characters"
            raise invalid("BAD_VALUE", f"the token cannot go in a header: {rule}, with no space")
        for name, value, least, most in [
            ("timeout", 1 if self.timeout is None else self.timeout, 0, 1e8),
            ("resume_timeout", self.resume_timeout, 0, 1e8),
            ("lease_ttl", self.lease_ttl, 0.1, 86400),
            ("connections", self.connections, 1, 64),
        ]:
            if not least <= value <= most:
                raise invalid("BAD_VALUE", f"{name} is {value}, and must be {least} to {most:g}")


def addresses_from(given: str | Sequence[str] | None) -> list[str]:
    if given is None:
        given = os.environ.get("TELEMAT_SERVER") or "127.0.0.1:50051"
    addresses = [it.strip() for it in (given.split(",") if isinstance(given, str) else given)]
    if not addresses or not all(addresses):
        raise invalid("BAD_VALUE", f"{given!r} has an empty address; give HOST:PORT")
    return addresses


def tls_from(given: Tls | bool | None) -> Tls | None:
    if given is not None:
        return Tls() if given is True else given or None
    parts = ("CA", "CERT", "KEY", "SERVER_NAME")
    found = Tls(*(os.environ.get(f"TELEMAT_TLS_{part}") or None for part in parts))
    asked = os.environ.get("TELEMAT_TLS", "").lower() not in ("", "0", "false", "no", "off")
    return found if asked or found != Tls() else None


def credentials_of(tls: Tls) -> grpc.ChannelCredentials:
    """gRPC takes any bytes, and would only fail to connect; so `ssl` tries the files first."""
    if (tls.cert_file is None) != (tls.key_file is None):
        raise invalid("BAD_VALUE", "a TLS certificate and its key must be given together")
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    files = (tls.ca_file, tls.key_file, tls.cert_file)
    what = "the TLS authority"
    try:
        if tls.ca_file is not None:
            what = f"{os.fspath(tls.ca_file)!r} as the TLS authority"
            trial.load_verify_locations(tls.ca_file)
        if tls.cert_file is not None and tls.key_file is not None:
            pair = f"{os.fspath(tls.cert_file)!r} and {os.fspath(tls.key_file)!r}"
            what = f"{pair} as a TLS certificate and its unencrypted key"
            trial.load_cert_chain(tls.cert_file, tls.key_file, password="")
        return grpc.ssl_channel_credentials(*(it and Path(it).read_bytes() for it in files))
    except OSError as failure:
        raise invalid("BAD_VALUE", f"cannot use {what}: {failure.strerror}") from None
