"""Waiting on conditions, and running requests side by side."""

import time
from concurrent.futures import ThreadPoolExecutor

# Only a hang takes this long. It is below the server's default timeouts of 30 s, so that their
# clean-up cannot pass for a prompt one.
PATIENCE_SECONDS = 25

# For a timeout that a test waits out, but that must not pass while the test is between two steps.
BRIEF_SECONDS = 2
BRIEF = f"{BRIEF_SECONDS}s"


def wait_for(read, expected, timeout=PATIENCE_SECONDS):
    """Polls until `read()` equals `expected`."""
    deadline = time.monotonic() + timeout
    while (actual := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.005)
    assert actual == expected, f"gave up after {timeout} s"


def in_parallel(function, cases, threads=8):
    """Maps `function` over `cases` on threads, so that a GPU's kernels compile side by side."""

    def run(case):
        try:
            return function(case)
        except Exception as error:
            raise AssertionError(f"case {case!r:.300}: {error}") from error

    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(run, cases))
    assert results, "there were no cases"
    return results
