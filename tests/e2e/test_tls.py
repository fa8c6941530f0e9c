"""TLS, client certificates, and replacing them while the server runs."""

import http.client
import json
import shutil
import ssl
from contextlib import closing

import grpc
import numpy as np
import pytest
from certificates import Authority
from local_client import LocalClient
from open_pipeline import OpenPipeline, array_of, job
from reference import assert_same
from refusals import refused
from rpc_client import RpcClient
from server_process import ANY_PORT, run_until_exit
from tenants import TokensFile
from waiting import PATIENCE_SECONDS

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


def tls_flags(identity):
    return {"devices": "cpu", "tls_cert": identity.cert, "tls_key": identity.key}


def connect(server, ca, identity=(None, None), token=None):
    return server.connect(token=token, tls_ca=ca.cert, tls_cert=identity[0], tls_key=identity[1])


def https_get(server, path, ca, identity=None, token=None):
    """Returns the code and the body."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca.cert)
    if identity:
        context.load_cert_chain(*identity)
    options = {"timeout": PATIENCE_SECONDS, "context": context}
    with closing(http.client.HTTPSConnection(server.http_address, **options)) as connection:
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {token}"} if token else {}
        )
        response = connection.getresponse()
        return response.status, response.read()


def tenants_seen(server, *credentials, **token):
    """Over gRPC, and alike over HTTP."""
    with connect(server, *credentials, **token) as client:
        names = [tenant.name for tenant in client.status().tenants]
    code, body = https_get(server, "/v1/status", *credentials, **token)
    assert (code, [tenant["name"] for tenant in json.loads(body)["tenants"]]) == (200, names)
    return names


def assert_refused(reason, server, *credentials, **token):
    with connect(server, *credentials, **token) as client, refused(reason):
        client.status()
    assert https_get(server, "/v1/status", *credentials, **token)[0] == 401


def assert_no_handshake(server, *credentials):
    with connect(server, *credentials) as client, pytest.raises(grpc.RpcError) as failure:
        client.status()
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
    with pytest.raises((ssl.SSLError, ConnectionError)):
        https_get(server, "/v1/status", *credentials)


def test_tls_serves_every_port_and_no_plaintext(start_server, ca):
    server = start_server(**tls_flags(ca.server()), listen=[ANY_PORT, ANY_PORT])
    large = np.arange(3 << 20, dtype=np.int32)
    for address in server.addresses:
        with RpcClient(address, tls_ca=ca.cert) as client:
            assert_same(client.download(client.resident(large)), large)
    assert tenants_seen(server, ca, ca.client("unasked")) == ["default"]
    with server.connect() as plain, pytest.raises(grpc.RpcError) as failure:
        plain.status()
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        server.http_get("/healthz")


def test_a_certificate_names_the_tenant(start_server, ca, tmp_path):
    server = start_server(**tls_flags(ca.server()), tls_client_ca=ca.cert)
    alice = ca.client("alice")
    assert tenants_seen(server, ca, alice) == ["alice"]
    with connect(server, ca, alice) as client, connect(server, ca, ca.client("bob")) as bob:
        client.put("w", X)
        assert (client.names(), bob.names()) == (["w"], [])
        with LocalClient.of(client) as local:
            local.catch_up()

    assert_refused("NO_CREDENTIALS", server, ca)
    for name in ("two words", None):
        assert_refused("BAD_CREDENTIALS", server, ca, ca.client(name))
    (tmp_path / "forger").mkdir()
    assert_no_handshake(server, ca, Authority(tmp_path / "forger").client("alice"))

    assert https_get(server, "/readyz", ca) == (200, b"ok\n")
    with connect(server, ca) as probe:
        check = probe.channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"", timeout=PATIENCE_SECONDS) == b"\x08\x01"


def test_a_token_comes_before_a_certificate_whose_terms_are_in_the_file(start_server, ca, tmp_path):
    tokens = TokensFile(tmp_path)
    token = tokens.add("bob")
    tokens.run("set", "--tenant", "ops", "--admin")
    server = start_server(**tls_flags(ca.server()), tls_client_ca=ca.cert, tokens=tokens.path)
    ops = ca.client("ops")
    assert tenants_seen(server, ca, ops) == ["bob", "ops"]
    assert tenants_seen(server, ca, ops, token=token) == ["bob"]
    assert tenants_seen(server, ca, token=token) == ["bob"]
    assert_refused("BAD_CREDENTIALS", server, ca, ops, token="wrong")


def test_a_reload_replaces_the_certificates_and_drops_no_connection(start_server, ca, tmp_path):
    tokens = TokensFile(tmp_path)
    token = tokens.add("bob")
    live, client_ca = ca.server(), shutil.copy(ca.cert, tmp_path / "clients.pem")
    server = start_server(
        **tls_flags(live), tls_client_ca=client_ca, tokens=tokens.path, listen=[ANY_PORT, ANY_PORT]
    )
    alice, new_ca = ca.client("alice"), Authority(tmp_path, "new")
    fresh = new_ca.server()
    with connect(server, ca, alice) as client:
        pipeline = OpenPipeline(client)
        pipeline.run(job([X]))

        shutil.copy(fresh.cert, live.cert)
        later = tokens.add("carol")
        assert "keeping the old certificates: --tls-key does not match" in server.hang_up()
        assert tenants_seen(server, ca, token=later) == ["carol"]

        shutil.copy(fresh.key, live.key)
        shutil.copy(new_ca.cert, client_ca)
        assert "reloaded" in server.hang_up()
        assert tenants_seen(server, new_ca, new_ca.client("alice")) == ["alice"]
        with RpcClient(server.addresses[1], token=token, tls_ca=new_ca.cert) as second:
            assert second.names() == []
        assert_no_handshake(server, ca)
        assert_no_handshake(server, new_ca, alice)

        assert_same(array_of(pipeline.run(job([X]))[0]), X)
        pipeline.finish()


def test_bad_files_stop_the_start(ca, tmp_path):
    own, other = ca.server(), ca.server()
    cut = tmp_path / "cut.pem"
    cut.write_text(own.cert.read_text() + ca.cert.read_text()[:200])
    for changes, mention in (
        ({"tls_key": None}, "--tls-cert and --tls-key go together"),
        ({"tls_cert": None}, "--tls-cert and --tls-key go together"),
        ({"tls_cert": None, "tls_key": None, "tls_client_ca": ca.cert}, "--tls-client-ca needs"),
        ({"tls_key": tmp_path / "absent"}, 'absent": No such file'),
        ({"tls_cert": tmp_path}, "not a regular file"),
        ({"tls_key": other.key}, "--tls-key does not match"),
        ({"tls_key": own.cert}, "--tls-key has no private key"),
        ({"tls_cert": own.key}, "--tls-cert has no certificate"),
        ({"tls_cert": cut}, "--tls-cert has a damaged certificate"),
        ({"tls_client_ca": own.key}, "--tls-client-ca has no certificate"),
    ):
        done = run_until_exit(**tls_flags(own) | changes)
        assert done.returncode == 1, done.stderr
        assert mention in done.stderr
