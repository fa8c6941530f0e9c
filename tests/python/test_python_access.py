"""Addresses, tokens and TLS, as arguments and from the environment."""

import pytest
import telemat
from certificates import Authority
from python_client import raises, whole_numbers
from tenants import TokensFile

A = whole_numbers(900, 900)  # It goes over several connections.


def works(gpu):
    return (gpu.borrow(A) + 1).get().sum() == (A + 1).sum()


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def start_tls(start_server, ca):
    identity = ca.server()
    return lambda **flags: start_server(tls_cert=identity.cert, tls_key=identity.key, **flags)


def test_no_server(start_server):
    server = start_server()
    server.kill()
    with raises("NO_CONNECTION", server.address, "is running", kind=ConnectionError):
        telemat.connect(server.address)


@pytest.mark.parametrize(
    "options",
    [{"token": "a b"}, {"timeout": -1}, {"connections": 0}, {"lease_ttl": float("nan")}],
    ids=str,
)
def test_bad_options(server, options):
    with raises("BAD_VALUE", *options, kind=ValueError):
        telemat.connect(server.address, **options)


def test_an_empty_address():
    with raises("BAD_VALUE", "HOST:PORT"):
        telemat.connect("")


def test_tokens(start_server, connect, tmp_path, monkeypatch):
    tokens = TokensFile(tmp_path)
    red, blue = tokens.add("red"), tokens.add("blue")
    server = start_server(tokens=tokens.path)
    for token in (None, "x" + red):
        with pytest.raises(PermissionError, match="TELEMAT_TOKEN") as caught:
            connect(server, token=token)
        assert red not in str(caught.value)

    monkeypatch.setenv("TELEMAT_SERVER", server.address)
    monkeypatch.setenv("TELEMAT_TOKEN", red + "\n")
    mine, theirs = connect(None), connect(server, token=blue)
    assert works(mine)
    mine.put("a", A)
    assert ([it.name for it in mine.list()], theirs.list()) == (["a"], [])
    with pytest.raises(telemat.AccessError):
        theirs.list(tenant="red")


def test_tls(start_tls, connect, ca, tmp_path):
    server = start_tls()
    assert works(connect(server, tls=telemat.Tls(ca.cert)))
    assert works(connect(server, tls=telemat.Tls(ca.cert, server_name="localhost")))
    with raises("NO_CONNECTION", "needs TLS"):
        connect(server)
    for tls in (
        telemat.Tls(Authority(tmp_path, "other").cert),
        telemat.Tls(ca.cert, None, None, "x"),
    ):
        with raises("NO_CONNECTION", "not trusted"):
            connect(server, tls=tls)


def test_with_tls_nothing_goes_in_plain_text(start_tls, connect, ca, monkeypatch):
    monkeypatch.setattr("socket.create_connection", lambda *_: pytest.fail("a plain socket"))
    gpu = connect(start_tls(), tls=telemat.Tls(ca.cert))
    assert works(gpu)
    assert gpu.arange(4).sum().item() == 6


def test_mutual_tls_from_the_environment(start_tls, connect, ca, monkeypatch):
    server = start_tls(tls_client_ca=ca.cert)
    monkeypatch.setenv("TELEMAT_TLS_CA", str(ca.cert))
    with raises("NO_CREDENTIALS", "client certificate", "TELEMAT_TLS_CERT"):
        connect(server)
    for part, file in zip(("CERT", "KEY"), ca.client("red"), strict=True):
        monkeypatch.setenv(f"TELEMAT_TLS_{part}", str(file))
    assert works(gpu := connect(server))
    assert [it.name for it in gpu.status().tenants] == ["red"]


def test_tls_files_that_cannot_be_used(server, ca, tmp_path):
    one, other = ca.client("one"), ca.client("other")
    for tls, words in [
        (telemat.Tls(tmp_path / "missing.pem"), "missing.pem"),
        (telemat.Tls(one.key), "authority"),
        (telemat.Tls(ca.cert, one.cert), "together"),
        (telemat.Tls(ca.cert, one.cert, other.key), "key"),
    ]:
        with raises("BAD_VALUE", words):
            telemat.connect(server.address, tls=tls)
