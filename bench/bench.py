"""Measures telemat against its baselines in one run, on a server of its own."""

import argparse
import contextlib
import importlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

Rates = dict[str, float]


@dataclass(frozen=True)
class Row:
    """A row is judged by its worst case, against that case's baseline or else the best one."""

    id: str
    benchmark: str
    baseline: str  # Another benchmark, or after "torch." a function of torch_baselines.
    unit: str
    scale: float
    gpus: str | None = None  # The --devices of a server of its own.
    judged: str | None = None  # If set, the baseline's other cases are only printed beside it.


ROWS = [
    Row("add", "add", "torch.add", "TB/s", 1e12),
    Row("reduce_worst", "reduce", "torch.copy", "TB/s", 1e12),
    Row("matmul_resident", "matmul", "torch.matmul", "TFLOP/s", 1e12),
    Row("upload", "transfer", "raw_tcp", "GB/s", 1e9),
    Row("sharded_matmul", "sharded", "unsharded", "TFLOP/s", 1e12, "cuda:0,0,0,0"),
    Row("fused_chain", "fused_chain", "torch.fused_chain", "TB/s", 1e12, judged="eager"),
    Row("add_transposed", "add_transposed", "torch.copy", "TB/s", 1e12),
    Row("topk", "topk", "torch.topk", "TB/s", 1e12, judged="random rows"),
    Row("kmeans_step", "kmeans_step", "torch.kmeans_step", "steps/s", 1, judged="2*x@c.T"),
]


@contextlib.contextmanager
def server(programs: Path, *flags: str) -> Iterator[str]:
    """Runs a server on loopback, and gives its address."""
    command = [str(programs / "telemat-server"), "--listen", "127.0.0.1:0", "--http", "off"]
    command += ["--log-format", "json", "--log-level", "info", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        try:
            log = []
            for line in process.stderr:
                log.append(line)
                if "serving gRPC on " in line:
                    threading.Thread(target=process.stderr.read, daemon=True).start()
                    yield json.loads(line)["message"].split()[-1]
                    return
            sys.exit("the server did not start:\n" + "".join(log))
        finally:
            process.terminate()
            process.wait()


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{Path(command[0]).name} failed")
    return result.stdout


def measure(programs: Path, address: str, benchmark: str) -> Rates:
    lines = output_of(programs / "telemat-bench", benchmark, "--server", address).splitlines()
    return {name: float(rate) for name, rate in (line.split("\t") for line in lines)}


def load_torch() -> ModuleType | str:
    """The baselines' module, or why it cannot be used."""
    try:
        module = importlib.import_module("torch_baselines")
    except ImportError:
        return f"its baseline needs PyTorch, which {sys.executable} lacks"
    return module if module.usable() else "this PyTorch cannot use the GPU"


def measure_row(programs: Path, address: str, row: Row, on_gpu: bool) -> tuple[Rates, Rates] | str:
    """Our rates and the baseline's, or why the row is skipped."""
    library, _, baseline = row.baseline.rpartition(".")
    if (library or row.gpus) and not on_gpu:
        return "it needs a GPU"
    with contextlib.ExitStack() as stack:
        if row.gpus:
            address = stack.enter_context(server(programs, "--devices", row.gpus))
        if not library:
            baselines = measure(programs, address, baseline)
        elif isinstance(torch := load_torch(), str):
            return torch
        else:
            baselines = getattr(torch, baseline)()
            torch.release_memory()
        return measure(programs, address, row.benchmark), baselines


def judge(row: Row, ours: Rates, baselines: Rates, verbose: bool) -> dict[str, float]:
    if row.judged:
        ours = {name: ours.get(name, ours[row.judged]) for name in baselines}
    cases = {
        name: (rate / row.scale, baselines.get(name, max(baselines.values())) / row.scale)
        for name, rate in ours.items()
    }
    worst = row.judged or min(cases, key=lambda name: cases[name][0] / cases[name][1])
    beside = [name for name in cases if (name != worst if row.judged else verbose)]
    for label, name in [(row.id, worst), *(("", name) for name in beside)]:
        rate, baseline = cases[name]
        case = f"{name} (not judged)" if row.judged and not label else name
        print(
            f"{label:16}{rate:9.3f}{baseline:10.3f} {row.unit:8}{rate / baseline:6.3f}  {case}",
            flush=True,
        )
    rate, baseline = cases[worst]
    return {"ours": rate, "baseline": baseline, "value": rate / baseline}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    known = [row.id for row in ROWS]
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"of {', '.join(known)}; all if none"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--verbose", action="store_true", help="print every case of each row")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"there is no row {min(unknown)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    programs: Path = arguments.programs
    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
    figures = {}
    with server(programs) as address:
        status = output_of(programs / "telemat", "--server", address, "status", "--json")
        device = json.loads(status)["devices"][0]
        print(f"{device['name']} ({device['backend']}), {os.cpu_count()} host cores")
        print(f"{'row':16}{'ours':>9}{'baseline':>10} {'':8}{'ratio':>6}  worst case", flush=True)
        for row in ROWS:
            if arguments.rows and row.id not in arguments.rows:
                continue
            rates = measure_row(programs, address, row, device["backend"] == "cuda")
            if isinstance(rates, str):
                print(f"{row.id:16}skipped: {rates}")
            else:
                figures[row.id] = judge(row, *rates, arguments.verbose)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
