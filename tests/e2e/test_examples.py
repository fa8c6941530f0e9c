"""The C++ examples, on their own data, on files, and on the handwritten digits."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from locations import BUILD, ROOT, clean_environment
from rpc_client import DEADLINE_SECONDS
from samples import seeded

SAMPLES = Path(os.environ.get("TELEMAT_TEST_SAMPLES") or ROOT.parent / "shared" / "samples")
DIGITS = SAMPLES / "real" / "digits.npy"
LABELS = SAMPLES / "real" / "digits_labels.npy"


def run(*arguments, code=0):
    done = subprocess.run(
        [BUILD / "bin" / "telemat-examples", *arguments],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


@pytest.mark.parametrize("name", ["neighbours", "kmeans", "pca", "conjugate-gradients", "grey"])
def test_an_example_checks_its_own_answer(server, client, name):
    assert run(name, server.address).endswith("this CPU agrees\n")


@pytest.mark.skipif(not DIGITS.exists(), reason="set TELEMAT_TEST_SAMPLES to the samples folder")
@pytest.mark.parametrize(
    ("name", "files", "answers"),
    [
        ("neighbours", [DIGITS, LABELS], ["767 of 797 have the same label"]),
        ("kmeans", [DIGITS], ["sum of squared distances 1167859.384 "]),
        ("pca", [DIGITS], [" 179.00693, 163.71775\n"]),
        ("conjugate-gradients", [DIGITS, LABELS], [" 561718\n", " 6907012\n", " 2.538633\n"]),
    ],
    ids=["neighbours", "kmeans", "pca", "conjugate-gradients"],
)
def test_the_digits_give_the_known_answers(server, client, name, files, answers):
    printed = run(name, server.address, *files)
    assert [answer for answer in answers if answer not in printed] == []


def test_pca_of_a_file_finds_the_largest_eigenvalues(server, client, tmp_path):
    x = np.asfortranarray(seeded("pca").standard_normal((200, 6)) * np.arange(1, 7), np.float32)
    np.save(tmp_path / "x.npy", x)
    printed = re.findall(r"\d+\.\d+", run("pca", server.address, tmp_path / "x.npy"))
    wanted = np.linalg.eigvalsh(np.cov(x, rowvar=False))[:-3:-1]
    np.testing.assert_allclose(np.array(printed, float), wanted, atol=1e-5)


def test_unsuitable_files_are_refused(server, client, tmp_path):
    matrix, vector = tmp_path / "matrix.npy", tmp_path / "vector.npy"
    np.save(matrix, np.ones((20, 3)))
    np.save(vector, np.ones(19))
    assert "must hold a matrix" in run("kmeans", server.address, vector, code=1)
    assert "one label for each row" in run("neighbours", server.address, matrix, vector, code=1)
    assert "cannot read" in run("pca", server.address, tmp_path / "absent.npy", code=1)


def test_wrong_usage_and_an_absent_server(dead_address):
    for arguments in ([], ["pca"], ["sort", dead_address], ["neighbours", dead_address, "x.npy"]):
        assert run(*arguments, code=2).startswith("usage:")
    assert "cannot reach" in run("grey", dead_address, code=1)
