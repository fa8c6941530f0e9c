"""The command's tokens and TLS."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from certificates import Authority
from command_line import SLOW, CommandLine
from server_process import ServerProcess
from tenants import TokensFile

LARGE = np.arange(1 << 19, dtype=np.float32)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with tokens, one with tokens and TLS, and one with mutual TLS."""
    folder = tmp_path_factory.mktemp("access")
    ca, tokens = Authority(folder), TokensFile(folder)
    own = ca.server()
    tls = {"tls_cert": own.cert, "tls_key": own.key}
    made = SimpleNamespace(folder=folder, ca=ca, stranger=Authority(folder, "stranger"))
    made.alice, made.root = tokens.add("alice"), tokens.add("root", "--admin")
    (folder / "alice").write_text(made.alice + "\n")
    np.save(folder / "a.npy", LARGE)
    with ExitStack() as stack:

        def start(**flags):
            server = ServerProcess(tmp_path_factory.mktemp("server"), devices="cpu", **flags)
            stack.callback(server.stop)
            return server.address

        made.plain = start(tokens=tokens.path)
        made.tls = start(tokens=tokens.path, **tls)
        made.mutual = start(tls_client_ca=ca.cert, **tls)
        made.at = lambda address, **variables: CommandLine(address, folder, variables)
        yield made


@pytest.mark.parametrize("memory", ["auto", "off"])
def test_a_token_and_tls_go_with_jobs_calls_and_transfers(site, memory):
    flags = ["--tls-ca", site.ca.cert, "--token-file", "alice", "--shared-memory", memory]
    telemat = site.at(site.tls, TELEMAT_TOKEN="the-file-prevails")
    assert np.array_equal(telemat.result(*flags, "add", "a.npy", "a.npy"), 2 * LARGE)


def test_a_certificate_names_the_tenant(site):
    own = site.ca.client("carol")
    telemat = site.at(
        site.mutual, TELEMAT_TLS_CA=site.ca.cert, TELEMAT_TLS_CERT=own.cert, TELEMAT_TLS_KEY=own.key
    )
    status = json.loads(telemat.run("status", "--json").stdout)
    assert [tenant["name"] for tenant in status["tenants"]] == ["carol"]


def test_tls_alone_trusts_the_default_authorities(site):
    variables = {"TELEMAT_TOKEN": site.alice}
    assert "not trusted" in site.at(site.tls, **variables).complaint("--tls", "ls")
    variables["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] = site.ca.cert
    assert site.at(site.tls, **variables).lines("--tls", "ls") == []


@pytest.mark.parametrize("words", ["ls", "eval ones(1)", "put x a.npy", "eval ones(1) -o @x"])
def test_a_missing_or_wrong_token_says_how_to_give_one(site, words):
    missing = site.at(site.plain).complaint(*words.split())
    wrong = site.at(site.plain, TELEMAT_TOKEN="wrong-secret").complaint(*words.split())
    assert "Give a token with --token-file, TELEMAT_TOKEN" in missing
    assert "Check the token" in wrong
    assert "wrong-secret" not in wrong
    assert "outcome" not in missing + wrong


def test_a_token_that_cannot_be_sent_is_not_shown(site):
    for token in ("secret one", "secret\none", "secreté", "secret" * 1000):
        complaint = site.at(site.plain, TELEMAT_TOKEN=token).complaint("ls")
        assert "token" in complaint
        assert "secret" not in complaint
    telemat = site.at(site.plain)
    (site.folder / "empty").write_text("\n")
    assert "is empty" in telemat.complaint("--token-file", "empty", "ls")
    complaint = telemat.complaint("--token-file", "secret", "ls")
    assert "No such file" in complaint
    assert "secret" not in complaint + telemat.complaint("--token", "secret", "ls", code=2)


def test_files_that_tls_cannot_use_are_named(site):
    telemat = site.at(site.tls)
    one, other = site.ca.client("one"), site.ca.client("other")
    for flags, culprit, fault in [
        (["--tls-ca", "absent.pem"], "absent.pem", "No such file"),
        (["--tls-ca", "."], '"."', "directory"),
        (["--tls-ca", "a.npy"], "a.npy", "no certificate"),
        (["--tls-cert", one.cert, "--tls-key", one.cert], one.cert.name, "private key"),
        (["--tls-cert", one.cert, "--tls-key", other.key], other.key.name, "does not belong"),
    ]:
        complaint = telemat.complaint(*flags, "ls")
        assert culprit in complaint
        assert fault in complaint
    assert "together" in telemat.complaint("--tls-cert", one.cert, "ls", code=2)


@pytest.mark.parametrize("words", ["ls", "eval ones(1) -o @x"])
def test_a_failed_handshake_says_what_to_check(site, words):
    trust = ["--tls-ca", site.ca.cert]
    unknown = site.stranger.client("mallory")
    for address, flags, advice in [
        (site.tls, [], "whether the server needs TLS"),
        (site.plain, trust, "not speak TLS"),
        (site.tls, ["--tls-ca", site.stranger.cert], "certificate is not trusted"),
        (site.mutual, trust, "a certificate with --tls-cert"),
        (site.mutual, [*trust, "--tls-cert", unknown.cert, "--tls-key", unknown.key], "--tls-cert"),
    ]:
        complaint = site.at(address).complaint(*flags, *words.split())
        assert advice in complaint
        assert "outcome" not in complaint


def test_the_command_ends_in_good_order_while_a_handshake_is_under_way(site):
    unknown = site.stranger.client("eve")
    flags = ["--tls-ca", site.ca.cert, "--tls-cert", unknown.cert, "--tls-key", unknown.key]

    def complain(_):
        return site.at(site.mutual).complaint(*flags, "eval", "ones(1)", "-o", "@x")

    with ThreadPoolExecutor(4) as pool:
        assert all("handshake" in each for each in pool.map(complain, range(100)))


def test_only_an_admin_sees_and_cancels_for_other_tenants(site):
    alice = site.at(site.plain, TELEMAT_TOKEN=site.alice)
    root = site.at(site.plain, TELEMAT_TOKEN=site.root)
    alice.run("eval", "ones(1)", "-o", "@hers")
    [job] = alice.lines("eval", SLOW, "-o", "@slow", "--detach")
    assert root.lines("ls") == root.lines("jobs") == []
    assert [line.split("\t")[0] for line in root.lines("ls", "--tenant", "alice")] == ["hers"]
    assert [line.split("\t")[:2] for line in root.lines("jobs", "--all")] == [[job, "alice"]]
    root.run("cancel", job, "--tenant", "alice")
    assert "cancelled" in alice.complaint("wait", job)
    assert "admin" in alice.complaint("ls", "--tenant", "root")
    assert "admin" in alice.complaint("jobs", "--all")
