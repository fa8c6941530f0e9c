"""Ctrl-C, exits and forks, each in a program of its own."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from locations import clean_environment
from python_client import PACKAGE, holdings
from waiting import PATIENCE_SECONDS, wait_for

NOTHING = {"jobs": 0, "tensors": 0, "uploads": 0}
START = """
import os, signal, sys
import numpy as np, telemat
from python_client import endless
signal.signal(signal.SIGINT, signal.default_int_handler)
gpu = telemat.connect(sys.argv[1])
"""


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def run(server, stack):
    def start(text):
        path = f"{PACKAGE}:{Path(__file__).parents[1] / 'support'}"
        process = subprocess.Popen(
            [sys.executable, "-B", "-c", START + textwrap.dedent(text), server.address],
            env=clean_environment({"PYTHONPATH": path}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return start


def ending(process):
    return *process.communicate("\n", PATIENCE_SECONDS), process.returncode


@pytest.mark.parametrize(
    "wait",
    [
        "endless(gpu).get()",
        "gpu.get_async(endless(gpu)).result()",
        "(gpu.borrow(np.ones((2000, 500))) + endless(gpu)).get()",
    ],
)
def test_ctrl_c_cancels_the_job_and_the_client_goes_on(server, connect, run, wait):
    watcher = connect(server)
    process = run(f"""
        try:
            {wait}
        except KeyboardInterrupt:
            pass
        input()
        print(gpu.arange(5).sum().item())
    """)
    wait_for(lambda: [it.state for it in watcher.jobs()], ["running"])
    process.send_signal(signal.SIGINT)
    wait_for(lambda: holdings(watcher), NOTHING)
    assert ending(process) == ("10\n", "", 0)


def test_an_exit_frees_everything_and_waits_for_nothing(server, connect, run):
    watcher = connect(server)
    process = run("""
        x = gpu.asarray(np.ones((500, 500)))
        future = gpu.eval_async(endless(gpu))
        input()
    """)
    wait_for(lambda: watcher.status().jobs, 1)
    assert ending(process) == ("", "", 0)
    assert watcher.status().leases == 0
    wait_for(lambda: holdings(watcher), NOTHING)


def test_a_forked_child_is_refused_and_frees_nothing(run):
    process = run("""
        x = gpu.asarray(np.ones((500, 500)))
        if not os.fork():
            try:
                x.get()
            except telemat.Error as failure:
                print(failure.reason, flush=True)
            del x
            gpu.close()
            os._exit(0)
        os.wait()
        print(x.sum().item())
    """)
    printed, _, code = ending(process)
    assert (printed, code) == ("FORKED\n250000.0\n", 0)
