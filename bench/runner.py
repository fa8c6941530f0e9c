"""Measures each side of a row, on the server that it needs."""

import contextlib
import importlib.util
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import peers
from cases import Measured, Scale
from children import run_in_child
from programs import Server, make_tokens, run_bench
from relay import delayed
from rows import WEIGHTS, Row, Run, Setting

DELAY_SECONDS = 5e-3  # Each way. telemat-bench counts round trips of twice this.


class Runner:
    """Owns the common server, and replaces it after any failure."""

    def __init__(self, programs: Path, scale: Scale, flags: Sequence[str]) -> None:
        """The flags are for telemat-bench."""
        self._programs = programs
        self._scale = scale
        self._flags = list(flags)
        if scale.trial:
            self._flags[:0] = ["--shrink", str(scale.shrink), "--seconds", str(scale.seconds(1))]
        self._stack = contextlib.ExitStack()
        self._common: Server | None = None
        self._peers: dict[str, Measured] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_common()

    def _stop_common(self) -> None:
        self._common = None
        self._stack.close()

    def common_server(self) -> Server:
        self._common = self._common or self._stack.enter_context(Server(self._programs))
        return self._common

    def ours(self, row: Row) -> Measured:
        measured = Measured()
        if row.setting is Setting.FRESH_AT_ONCE:
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(lambda run: self._run(row, run), row.runs))
        else:
            results = [self._run(row, run) for run in row.runs]
        for run, result in zip(row.runs, results, strict=True):
            measured.extend(result, run.suffix)
        return measured

    def _fresh_server(self, row: Row, folder: Path) -> Server:
        flags = ["--devices", row.gpus] if row.gpus else []
        if row.setting is Setting.FAULTY:
            flags += ["--data-dir", str(folder)]
            return Server(self._programs, *flags, name="telemat-faulty-server")
        if row.setting is Setting.TENANTS:
            flags += ["--tokens", str(make_tokens(self._programs, folder, WEIGHTS))]
        return Server(self._programs, *flags)

    def _run(self, row: Row, run: Run) -> Measured:
        fresh = row.setting not in (Setting.COMMON, Setting.DELAYED)
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="telemat-bench-")))
            try:
                if fresh:
                    server = stack.enter_context(self._fresh_server(row, folder))
                else:
                    server = self.common_server()
            except RuntimeError as failure:
                return Measured(failures=[str(failure)])
            address = server.address
            if row.setting is Setting.DELAYED:
                address = stack.enter_context(delayed(address, DELAY_SECONDS))
            if run.in_python:
                function = f"python_jobs.{run.arguments}"
                measured = run_in_child(function, (address, self._scale), row.limit_seconds)
            else:
                arguments = [word.format(folder=folder) for word in run.arguments.split()]
                arguments += ["--server", address, "--server-pid", str(server.pid), *self._flags]
                measured = run_bench(self._programs, arguments, row.limit_seconds)
            if measured.failures:
                print(server.account(), file=sys.stderr)
        if measured.failures and not fresh:
            self._stop_common()
        return measured

    def baselines(self, row: Row, rows: Sequence[Row], peer_names: Sequence[str]) -> Measured:
        """The peers are started once, and then measured for all of `rows`."""
        library, _, name = row.baseline.partition(".")
        if not library:
            return Measured()
        if library == "bench":
            return self._run(row, Run(name))
        if library == "peers":
            if not self._peers:
                parts = (other.baseline.partition(".") for other in rows)
                jobs = sorted({job for kind, _, job in parts if kind == "peers"})
                self._peers = peers.measure(peer_names, jobs, self._scale)
            return self._peers[name]
        return run_in_child(f"{library}_baselines.{name}", (self._scale,), row.limit_seconds)


def missing_package(row: Row, with_baseline: bool) -> str | None:
    """One that the row needs and this Python lacks."""
    needed = {"peers": ["torch", "numpy"], "torch": ["torch", "numpy"]}
    needed |= {"cupy": ["cupy"], "numpy": ["numpy"]}
    packages = needed.get(row.baseline.partition(".")[0], []) if with_baseline else []
    if any(run.in_python for run in row.runs):
        packages += ["numpy", "ml_dtypes", "grpc", "google"]
    return next((name for name in packages if not importlib.util.find_spec(name)), None)
