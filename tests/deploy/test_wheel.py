"""The Python client installs in a clean environment, with no compiler, and runs the README."""

import shutil
import sys

import pytest
from checkouts import copy_as_repository, run
from documents import python_examples
from locations import README, clean_environment


def wheel(repository, folder):
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "-w",
        folder,
        repository / "client/python",
    )
    [built] = folder.glob("telemat-*-py3-none-any.whl")
    return built


def git_url(repository, _):
    return f"git+{repository.as_uri()}#subdirectory=client/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install_runs_the_readme(tmp_path, start_server, source, monkeypatch):
    repository = copy_as_repository(tmp_path / "repository")
    package = source(repository, tmp_path)
    python, tools = tmp_path / "venv/bin/python", tmp_path / "tools"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tools))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", package)
    shutil.rmtree(repository)

    environment = clean_environment({"TELEMAT_SERVER": start_server(devices="cpu").address})
    assert run(python, "-Ic", python_examples(README), env=environment, cwd=tools) == "[2 0]\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/telemat/py.typed"))
    with pytest.raises(AssertionError, match=r"telemat\[dask\]"):
        run(python, "-Ic", "import telemat.dask")
