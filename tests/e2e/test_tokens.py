"""The token commands, their file, and reloading it."""

import hashlib
import json
import os
import re
import stat
from pathlib import Path

import grpc
import numpy as np
import pytest
from local_client import LocalClient, assert_error
from open_pipeline import OpenPipeline, array_of, job
from programs import add_node, expecting, leased, named, operand
from reference import assert_same
from refusals import refused
from rpc_client import OpenUpload, header
from server_process import run_until_exit
from tenants import TokensFile, token_command
from tensors import type_of
from waiting import in_parallel, wait_for

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "tokens-v1.json"
X = np.arange(4, dtype=np.float32)
SUM = job([X, X], [add_node(0, 1)])


@pytest.fixture
def tokens(tmp_path):
    return TokensFile(tmp_path)


def digest(token):
    return hashlib.sha256(token.encode()).hexdigest()


def id_of(token):
    return digest(token)[:12]


def tenants_in(tokens):
    return json.loads(tokens.path.read_text())["tenants"]


def digests_in(tokens):
    return {token["sha256"] for entry in tenants_in(tokens).values() for token in entry["tokens"]}


def own_tenant(server, token):
    with server.connect(token=token) as client:
        (tenant,) = client.status().tenants
        return tenant


def test_add_prints_the_token_alone_and_keeps_only_its_digest(tokens):
    done = token_command("add", env={"TELEMAT_TOKENS": str(tokens.path)})
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(r"tm_[0-9a-f]{64}\n", done.stdout)
    token = done.stdout.strip()
    assert (list(tenants_in(tokens)), digests_in(tokens)) == (["default"], {digest(token)})
    assert stat.S_IMODE(tokens.path.stat().st_mode) == 0o600
    listing = tokens.run("list")
    assert id_of(token) in listing
    assert token[3:] not in listing + tokens.path.read_text()


def test_terms_belong_to_the_tenant_and_change_without_a_new_token(tokens):
    first = tokens.add("a", "--weight", 3, "--memory-quota", "1GiB", "--disk-quota", 0, "--admin")
    second = tokens.add("a")
    rows = [line.split()[:8] for line in tokens.run("list").splitlines()[1:]]
    terms = ["a", "3", "1", "GiB", "0", "B", "yes"]
    assert sorted(rows) == sorted([*terms, id_of(token)] for token in (first, second))

    tokens.run("set", "--tenant", "a", "--memory-quota", "none", "--no-admin")
    tokens.run("set", "--tenant", "b", "--weight", 0.5)
    assert digests_in(tokens) == {digest(first), digest(second)}
    found = tenants_in(tokens)
    del found["a"]["tokens"]
    assert found == {
        "a": {"weight": 3, "disk_quota_bytes": 0, "admin": False},
        "b": {"weight": 0.5, "admin": False, "tokens": []},
    }
    assert len(tokens.run("list", "--tenant", "b").splitlines()) == 2


def test_revoking_by_id_and_by_tenant(tokens):
    first, second, third = tokens.add("a", "--weight", 2), tokens.add("a"), tokens.add("a")
    other = tokens.add("b")
    for wrong in (["--id", first], ["--tenant", "c"], ["--tenant", "b", "--id", id_of(first)]):
        done = token_command("revoke", "--tokens", tokens.path, *wrong)
        assert done.returncode == 1
        assert "has no token" in done.stderr
        assert first not in done.stderr
    assert "1 token" in tokens.run("revoke", "--id", id_of(first))
    assert digests_in(tokens) == {digest(second), digest(third), digest(other)}
    assert "2 tokens" in tokens.run("revoke", "--tenant", "a")
    assert digests_in(tokens) == {digest(other)}
    assert tenants_in(tokens)["a"]["weight"] == 2


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        (["add", "--tenant", "../a"], "tenant's name"),
        (["add", "--tenant", "a" * 65], "tenant's name"),
        (["add", "--tenant", "a\nb"], r'"a\nb"'),
        (["add", "--weight", "0"], "0.001 to 1000"),
        (["add", "--weight", "nan"], "0.001 to 1000"),
        (["add", "--weight", "heavy"], "not a number"),
        (["add", "--disk-quota", "lots"], "--disk-quota"),
        (["set", "--weight", "2"], "--tenant"),
        (["set", "--tenant", "a"], "--weight"),
        (["revoke"], "--id or --tenant"),
    ],
)
def test_wrong_usage_changes_nothing(tokens, arguments, mention):
    done = token_command(*arguments, "--tokens", tokens.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert mention in done.stderr
    assert not tokens.path.exists()


def test_commands_at_once_lose_nothing(tokens):
    made = in_parallel(lambda number: tokens.add(f"t{number % 3}"), range(16))
    assert digests_in(tokens) == set(map(digest, made))
    assert len(set(made)) == 16
    assert set(os.listdir(tokens.path.parent)) == {"tokens.json", "tokens.json.lock"}


def test_a_link_to_an_empty_file_stays_a_link(tokens, tmp_path):
    (tmp_path / "real").touch()
    tokens.path.symlink_to("real")
    token = tokens.add("a")
    assert tokens.path.is_symlink()
    assert digests_in(tokens) == {digest(token)}


def with_tenant(entry):
    return json.dumps({"version": 1, "tenants": {"a": entry}})


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("tm_secret", "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"tm_secret": "a"}', "no version"),
        ('{"version": 2, "groups": []}', "format version 2"),
        ('{"version": 1, "tenants": {}, "groups": []}', 'unknown key "groups"'),
        ('{"version": 1, "tenants": {"a": {}, "a": {}}}', '"a" twice'),
        ('{"version": 1, "tenants": {"a/b": {}}}', "tenant's name"),
        (with_tenant({"memory_quota": 1}), 'unknown key "memory_quota"'),
        (with_tenant({"disk_quota_bytes": -1}), "whole number"),
        (with_tenant({"weight": -1}), "a weight"),
        (with_tenant({"admin": "no"}), "true or false"),
        (with_tenant({"tokens": [{"sha256": "tm_secret"}]}), "64 hexadecimal"),
        (with_tenant({"tokens": [{"sha256": "0" * 64}] * 2}), "twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_and_left_alone(tokens, text, mention):
    tokens.path.write_text(text)
    done = token_command("add", "--tokens", tokens.path)
    assert (done.returncode, done.stdout) == (1, "")
    assert mention in done.stderr
    assert tokens.path.name in done.stderr
    assert "secret" not in done.stderr
    assert tokens.path.read_text() == text


def test_a_server_does_not_start_without_a_sound_file(tokens):
    missing = run_until_exit(tokens=tokens.path)
    tokens.path.touch()
    for done, mention in ((missing, "No such file"), (run_until_exit(tokens=tokens.path), "JSON")):
        assert done.returncode == 1
        assert all(text in done.stderr for text in ("--tokens", tokens.path.name, mention))


def test_a_file_of_version_1_is_served(start_server):
    server = start_server(devices="cpu", tokens=VERSION_1)
    own = own_tenant(server, "the token of research")
    assert (own.name, own.weight) == ("research", 2.5)
    assert (own.memory_quota_bytes, own.disk_quota_bytes) == (1 << 30, 1 << 20)
    with server.connect(token="the token of ops") as admin:
        assert [tenant.name for tenant in admin.status().tenants] == ["ops", "research"]


def test_a_reload_takes_new_tokens_and_terms_and_survives_a_bad_file(tokens, start_server):
    old = tokens.add("a")
    server = start_server(devices="cpu", tokens=tokens.path)
    with server.connect(token=old) as client:
        pipeline = OpenPipeline(client)
        pipeline.run(SUM)
        new = tokens.add("a", "--weight", 4, "--memory-quota", "1MiB")
        with refused("BAD_CREDENTIALS", "SIGHUP"):
            own_tenant(server, new)
        assert "reloaded" in server.hang_up()
        assert own_tenant(server, new).weight == 4
        with refused("QUOTA_EXCEEDED"):
            client.resident(np.zeros(2 << 20, np.uint8))

        tokens.path.write_text("{")
        assert re.search("keeping the old tokens: .*not valid JSON", server.hang_up())
        assert own_tenant(server, new).weight == 4
        assert_same(array_of(pipeline.run(SUM)[0]), X + X)
        pipeline.finish()


def test_a_revoked_token_loses_what_it_has_open(tokens, start_server):
    doomed, spare = tokens.add("a"), tokens.add("a")
    server = start_server(devices="cpu", tokens=tokens.path)
    with server.connect(token=doomed) as client, server.connect(token=spare) as colleague:
        client.put("w", X)
        opened = client.call("OpenLease")
        pipeline, kept_pipeline = OpenPipeline(client), OpenPipeline(colleague)
        pipeline.run(SUM)
        kept_pipeline.run(SUM)
        upload = OpenUpload(client)
        upload.send(header(leased(opened.lease, 1), type_of(X)))
        pending = expecting(leased(opened.lease, 2), X)
        waiting = client.start("Add", a=operand(pending), b=operand(X), destination=named("w"))
        download = client.start_download(pending)
        wait_for(lambda: (colleague.status().uploads, colleague.status().jobs), (1, 1))

        with LocalClient(opened) as local, LocalClient.of(colleague) as kept_local:
            tokens.run("revoke", "--id", id_of(doomed))
            server.hang_up()
            assert_error(local.receive(), "BAD_CREDENTIALS", "revoked")
            assert local.receive() is None
            kept_local.catch_up()
        with pytest.raises(grpc.RpcError):
            pipeline.run(SUM)
        for call in (pipeline.call, upload.call, waiting, download):
            assert call.code() == grpc.StatusCode.UNAUTHENTICATED
            assert "revoked" in call.details()
        with LocalClient(opened, hello=False) as local:
            assert_error(local.call(hello={"ticket": opened.local.ticket}), "BAD_CREDENTIALS")
        with refused("BAD_CREDENTIALS"):
            client.names()

        wait_for(lambda: (colleague.status().uploads, colleague.status().jobs), (0, 0))
        assert_same(colleague.download(named("w")), X)
        assert_same(array_of(kept_pipeline.run(SUM)[0]), X + X)
        kept_pipeline.finish()
