"""The documents' Python examples run as they are written. Each asserts or prints its answer."""

import subprocess
import sys

import pytest
from documents import python_examples
from locations import ROOT, clean_environment
from python_client import PACKAGE

PRINTED = {"README.md": "[2 0]\n", "client/python/README.md": "14.0\n"}


@pytest.mark.parametrize("page", [*PRINTED, "docs/python.md", "docs/dask.md"])
def test_examples(page, start_server, tmp_path):
    if "dask" in page:
        pytest.importorskip("distributed")
    server = start_server(data_dir=tmp_path / "data")
    done = subprocess.run(
        [sys.executable, "-Bc", python_examples(ROOT / page)],
        env=clean_environment({"PYTHONPATH": str(PACKAGE), "TELEMAT_SERVER": server.address}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == PRINTED.get(page, "")
