"""Runs Python measurements in processes of their own, so that one that hangs can be ended."""

import importlib
import multiprocessing
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, Self

from cases import Measured

# Importing PyTorch takes seconds, so it is done once, in the process that children are forked from.
# That one never starts CUDA or gRPC, which do not survive a fork.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch"])


def _send_items(pipe: Connection, function: str, arguments: tuple[Any, ...]) -> None:
    try:
        module, _, name = function.rpartition(".")
        for item in getattr(importlib.import_module(module), name)(*arguments):
            pipe.send(("item", item))
        pipe.send(("end", None))
    except Exception as failure:
        traceback.print_exc()
        pipe.send(("failure", f"{type(failure).__name__}: {failure}".splitlines()[0]))


class Child:
    """Runs the generator "module.function" for the length of a `with`, and is then killed."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self._function = function
        self._pipe, self._far_end = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(
            target=_send_items, args=(self._far_end, function, arguments)
        )

    def __enter__(self) -> Self:
        self._process.start()
        self._far_end.close()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def items(self, limit_seconds: float) -> Iterator[Any]:
        """What it yields. Raises RuntimeError if it fails or passes the limit."""
        deadline = time.monotonic() + limit_seconds
        while self._pipe.poll(max(0, deadline - time.monotonic())):
            try:
                kind, item = self._pipe.recv()
            except EOFError:
                raise RuntimeError(f"{self._function} died") from None
            if kind == "end":
                return
            if kind == "failure":
                raise RuntimeError(f"{self._function} failed: {item}")
            yield item
        raise RuntimeError(f"{self._function} was ended after {limit_seconds:g} s")


def run_in_child(function: str, arguments: tuple[Any, ...], limit_seconds: float) -> Measured:
    """Runs a generator of names and figures. Those that came before any failure are kept."""
    measured = Measured()
    with Child(function, *arguments) as child:
        try:
            for name, figures in child.items(limit_seconds):
                measured.cases[name] = figures
        except RuntimeError as failure:
            measured.failures.append(str(failure))
    return measured
