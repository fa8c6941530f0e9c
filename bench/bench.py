"""Measures telemat against its baselines in one run, on servers of its own."""

import argparse
import json
import os
import re
import resource
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any

import peers
import table
from cases import Measured, Scale
from rows import COMPUTE_ROWS, GROUPS, ON_ANY_DEVICE, PRODUCT_ROWS, ROWS, Row
from runner import Runner, missing_package


def parse_arguments() -> argparse.Namespace:
    def listed(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    known = [*(row.id for row in ROWS), *GROUPS]
    add("rows", nargs="*", metavar="ROW", help=f"of {', '.join(known)}; all if none")
    add("--only", type=listed, default=[], metavar="ROW,...", help="the same, with commas")
    add("--side", choices=["ours", "baselines"], help="measure only this side of each row")
    add("--reuse", type=Path, metavar="FILE", help="take the baselines from this earlier JSON")
    names = list(peers.PEERS)
    add("--peers", type=listed, default=names, metavar="PEER,...", help=f"of {', '.join(names)}")
    add("--flags", type=shlex.split, default=[], metavar="TEXT", help="for telemat-bench")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    add("--verbose", action="store_true", help="print every case of each row")
    add("--trial", action="store_true", help="small and brief, on any device; not for figures")
    add("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    chosen = {*arguments.rows, *arguments.only}
    if unknown := chosen - set(known):
        parser.error(f"there is no row {min(unknown)}")
    if unknown := set(arguments.peers) - set(names):
        parser.error(f"there is no peer {min(unknown)}")
    chosen |= {row.id for group in chosen for row in GROUPS.get(group, [])}
    arguments.rows = [row for row in ROWS if not chosen or row.id in chosen]
    try:
        arguments.reused = json.loads(arguments.reuse.read_text()) if arguments.reuse else {}
    except (OSError, ValueError) as failure:
        parser.error(f"cannot read {arguments.reuse}: {failure}")
    return arguments


def prepare_process() -> None:
    """Sets what the servers and the baselines inherit."""
    for variable in ("NVIDIA_TF32_OVERRIDE", "GRPC_EXPERIMENTS"):
        os.environ.pop(variable, None)
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # An exception ends the children on its way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))


def processor_name() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else os.uname().machine


def reason_to_skip(row: Row, arguments: argparse.Namespace, on_gpu: bool) -> str | None:
    on_any_device = row.id in ON_ANY_DEVICE or (
        arguments.trial and row not in COMPUTE_ROWS + PRODUCT_ROWS
    )
    if not on_gpu and not on_any_device:
        return "it needs a GPU"
    if package := missing_package(row, arguments.side != "ours" and not arguments.reuse):
        return f"it needs {package}, which {sys.executable} lacks"
    return None


def measure_row(runner: Runner, row: Row, arguments: argparse.Namespace) -> dict[str, Any]:
    start = time.monotonic()
    if arguments.reuse or arguments.side == "ours":
        baselines = Measured(arguments.reused.get(row.id, {}).get("baselines", {}))
    else:
        baselines = runner.baselines(row, arguments.rows, arguments.peers)
    ours = Measured() if arguments.side == "baselines" else runner.ours(row)
    entry = table.judge(row, ours, baselines, arguments.verbose)
    return entry | {"baselines_reused": bool(arguments.reuse), "seconds": time.monotonic() - start}


def main() -> None:
    arguments = parse_arguments()
    prepare_process()
    figures = {}
    with Runner(arguments.programs, Scale(arguments.trial), arguments.flags) as runner:
        try:
            device = runner.common_server().first_device()
        except RuntimeError as failure:
            sys.exit(str(failure))
        cores = len(os.sched_getaffinity(0))
        machine = {"device": device["name"], "processor": processor_name(), "cores": cores}
        print(f"{device['name']} ({device['backend']}), {cores} cores of {machine['processor']}")
        if arguments.reuse:
            print(f"The baselines are not from this run, but from {arguments.reuse}")
        print(table.HEADER, flush=True)
        for row in arguments.rows:
            if reason := reason_to_skip(row, arguments, device["backend"] == "cuda"):
                print(f"{row.id:16}skipped: {reason}", flush=True)
                continue
            figures[row.id] = measure_row(runner, row, arguments) | {"machine": machine}
            sys.stdout.flush()
            if arguments.json:  # After each row, so that a run that is cut short leaves something.
                arguments.json.write_text(json.dumps(figures, indent=2) + "\n")
    if failed := [name for name, entry in figures.items() if entry["failures"]]:
        sys.exit(f"something failed in {', '.join(failed)}")


if __name__ == "__main__":
    main()
