"""What the command says of itself: --help, --version, --time and completion in real shells."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from command_line import CommandLine
from locations import COMMAND, clean_environment
from matrix_files import ON_ONE_SERVER, assert_mentions, write
from rpc_client import DEADLINE_SECONDS

READING = ["--dtype", "--delimiter", "--decimal", "--comment", "--header", "--columns", "--missing"]


@pytest.fixture
def offline(dead_address, tmp_path):
    return CommandLine(dead_address, tmp_path)


def test_help_has_examples_on_lines_of_their_own(offline):
    assert any(re.match(r"\s*telemat add \w+\.\w+ ", line) for line in offline.lines("--help"))
    lines = offline.lines("reduce", "--help")
    assert_mentions("\n".join(lines), "--format", *READING)
    assert any(re.match(r"\s*telemat reduce mean ", line) for line in lines)


@ON_ONE_SERVER
def test_the_version_is_that_of_the_server_built_with_it(offline, client):
    (line,) = offline.lines("--version")
    assert re.search(r"\d+\.\d+\.\d+", line)
    assert client.status().version in line


@ON_ONE_SERVER
def test_time_gives_the_stages_on_standard_error(telemat):
    write(telemat, {"a.csv": "1.5,2,3\n"})
    done = telemat.run("add", "a.csv", "a.csv", "--time")
    assert done.stdout == b"3.0 4.0 6.0\n"
    found = re.findall(r"^ *(\w+) +(\d+\.\d+) ms$", done.stderr.decode(), re.MULTILINE)
    stages = {stage: float(time) for stage, time in found}
    assert list(stages) == ["read", "remote", "queue", "transfer", "compute", "write", "total"]
    parts = [stages[stage] for stage in ("read", "remote", "write")]
    assert min(parts) > 0
    assert np.isclose(sum(parts), stages["total"], rtol=0, atol=0.0021)  # Four roundings.


# What is typed, and the line once Tab has been pressed.
COMPLETIONS = {
    "telemat red": "telemat reduce",
    "telemat --device 0 reduce argmi": "telemat --device 0 reduce argmin",
    "telemat add a b --deli": "telemat add a b --delimiter",
    "telemat put x a --dtype bf": "telemat put x a --dtype bfloat16",
    "telemat put x a --dtype=bf": "telemat put x a --dtype=bfloat16",
    "telemat add tab": "telemat add table.csv",
    "telemat eval x x=tab": "telemat eval x x=table.csv",
}


def run_shell(folder, *arguments, stdin=""):
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    (folder / "table.csv").touch()
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    homes = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(folder))
    done = subprocess.run(
        arguments,
        cwd=folder,
        env=clean_environment({"PATH": path, "TERM": "dumb", "INPUTRC": os.devnull} | homes),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
        start_new_session=True,  # An interactive shell would take over the tests' terminal.
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


# Each line is completed, and then Ctrl-A puts a command in front that records it.
KEYS = "".join(f"{typed}\t\x01echo >>lines \n" for typed in COMPLETIONS)


def test_completion_in_bash(tmp_path):
    run_shell(tmp_path, "bash", "--norc", "-i", stdin=f"source <(telemat completion bash)\n{KEYS}")
    assert (tmp_path / "lines").read_text().splitlines() == list(COMPLETIONS.values())


def test_completion_in_zsh(tmp_path):
    # Its line editor needs a terminal, on which keys may be typed only once a prompt is up.
    script = r"""
        zmodload zsh/zpty
        zpty shell zsh -fi
        zpty -w shell 'PS1="<$((6 * 7))>"; bindkey -e; autoload compinit; compinit -uD;' \
            'source <(telemat completion zsh)'
        while IFS= read -r keys; do
          zpty -r shell seen '*<42>*'
          zpty -w shell "$keys"
        done
        zpty -r shell seen '*<42>*'
        zpty -d shell
    """
    run_shell(tmp_path, "zsh", "-fc", script, stdin=KEYS)
    assert (tmp_path / "lines").read_text().splitlines() == list(COMPLETIONS.values())


def test_completion_in_fish(tmp_path):
    script = "telemat completion fish | source; while read typed; complete -C $typed; end"
    offered = run_shell(tmp_path, "fish", "--no-config", "-c", script, stdin="\n".join(COMPLETIONS))
    words = [line.split("\t")[0] for line in offered.splitlines()]
    assert words == [line.split()[-1] for line in COMPLETIONS.values()]
