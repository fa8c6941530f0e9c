"""Measures how the command reads large files: its time against NumPy's, and its memory."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from programs import Server

MIB = 1 << 20
COLUMNS = 100
LOADTXT = """
import sys, time, numpy
start = time.perf_counter()
table = numpy.loadtxt(sys.argv[1], delimiter=",")
print(time.perf_counter() - start, table.sum())
"""


class Command:
    def __init__(self, programs: Path, address: str) -> None:
        self._start = [str(programs / "telemat"), "--server", address]

    def output(self, *words: str) -> str:
        return subprocess.check_output([*self._start, *words], text=True)

    def cost(self, *words: str, piped: Path | None = None) -> tuple[float, float]:
        """Its seconds, and its peak resident MiB. `piped` comes through a pipe."""
        start = time.perf_counter()
        with subprocess.Popen(["cat", piped or os.devnull], stdout=subprocess.PIPE) as source:
            process = subprocess.Popen([*self._start, *words], stdin=source.stdout)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            source.kill()
        if process.returncode != 0:
            sys.exit(f"telemat {' '.join(words)} failed")
        return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure_table(telemat: Command, path: Path, size_bytes: int, form: str, repeats: int) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < size_bytes:
            np.savetxt(file, random.uniform(-1000, 1000, (1000, COLUMNS)), form, ",")
    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(telemat.cost("put", "table", str(path))[0])
        printed = subprocess.check_output([sys.executable, "-c", LOADTXT, path], text=True)
        seconds, total = map(float, printed.split())
        theirs.append(seconds)
    if not np.isclose(float(telemat.output("reduce", "sum", "@table")), total, rtol=1e-9):
        sys.exit("the table was misread")
    telemat.output("rm", "table")
    put, loadtxt = statistics.median(ours), statistics.median(theirs)
    print(
        f"CSV of {path.stat().st_size / 1e6:.0f} MB, {form:6}: put {put:.2f} s, "
        f"numpy.loadtxt {loadtxt:.2f} s, ratio {loadtxt / put:.2f}",
        flush=True,
    )
    path.unlink()


def measure_npy(telemat: Command, path: Path, rows: int) -> None:
    row = np.arange(MIB // 4, dtype=np.int32)
    with path.open("wb") as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": (rows, row.size)}
        np.lib.format.write_array_header_1_0(file, header)  # type: ignore[no-untyped-call]
        for index in range(rows):
            file.write((row + index).tobytes())
    total = rows * int(row.sum()) + row.size * rows * (rows - 1) // 2
    routes: dict[str, tuple[Sequence[str], Path | None]] = {
        "over TCP": ([str(path), "--shared-memory", "off"], None),
        "through shared memory": ([str(path)], None),
        "from a pipe": (["-"], path),
    }
    for route, (words, piped) in routes.items():
        seconds, peak = telemat.cost("put", "large", *words, piped=piped)
        if int(telemat.output("reduce", "sum", "@large")) != total:
            sys.exit("the array was misread")
        telemat.output("rm", "large")
        print(f".npy of {rows} MiB {route}: {seconds:.1f} s, peak {peak:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench files", description=__doc__)
    parser.add_argument("--trial", action="store_true", help="small and brief; not for figures")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    table_bytes, repeats, rows = (1, 1, 3) if arguments.trial else (500_000_000, 3, 5 << 10)
    with tempfile.TemporaryDirectory() as folder, Server(arguments.programs) as server:
        telemat = Command(arguments.programs, server.address)
        for form in ("%.18e", "%.3f", "%d"):
            measure_table(telemat, Path(folder) / "table.csv", table_bytes, form, repeats)
        measure_npy(telemat, Path(folder) / "large.npy", rows)


if __name__ == "__main__":
    main()
