"""An output never costs the user data that it was not meant to replace."""

import os
import subprocess
import zipfile

import numpy as np
import pytest
from command_line import CommandLine
from locations import COMMAND, clean_environment
from reference import assert_same
from safetensors.numpy import save


@pytest.fixture
def command(start_server, tmp_path):
    return CommandLine(start_server(devices="cpu").address, tmp_path)


def test_a_descriptors_path_is_appended_to(command):
    log = command.folder / "log.csv"
    log.write_text("earlier\n")
    words = [COMMAND, "--server", command.address, "eval", "arange(2)", "--format", "csv", "-o"]
    for path in ("/dev/stdout", "/dev/fd/1"):
        with log.open("a") as stdout:
            subprocess.run([*words, path], stdout=stdout, env=clean_environment(), check=True)
    assert log.read_text() == "earlier\n0\n1\n0\n1\n"


def test_a_file_of_several_arrays_is_not_replaced(command):
    np.savez(command.folder / "d.npz", x=[1], y=[2])
    assert '"x", "y"' in command.complaint("add", "d.npz:x", "d.npz:y", "-o", "d.npz")
    assert sorted(command.load("d.npz")) == ["x", "y"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner(command):
    path = command.folder / "theirs.csv"
    path.touch()
    os.chown(path, 1234, 1234)
    command.run("eval", "arange(2)", "-o", path)
    assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == ("0\n1\n", 1234, 1234)


def test_zipped_safetensors_and_exact_integers_in_a_real_matrix(command):
    with zipfile.ZipFile(command.folder / "a.zip", "w") as archive:
        archive.writestr("a.safetensors", save({"a": np.array([[1]])}))
    (command.folder / "b.mtx").write_text(
        f"%%MatrixMarket matrix array real general\n1 1\n{2**53 + 1}\n"
    )
    total = command.result("add", "a.zip", "b.mtx", "--dtype", "int64")
    assert_same(total, np.array([[2**53 + 2]]))
