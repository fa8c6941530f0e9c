"""The baselines that PyTorch gives, in this process. Each is work a second, by case."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

REPEATS = 21
SIDE = 16384
SETTLE_SECONDS = 2  # Products reach the power limit, and the clock must settle under it.


def _uniform(rows: int, columns: int | None = None, dtype: Any = torch.float32) -> Any:
    return (torch.rand(rows, columns or rows, device="cuda", dtype=torch.float64) * 2 - 1).to(dtype)


def _median(sample: Callable[[], float]) -> float:
    return statistics.median([sample() for _ in range(REPEATS + 2)][2:])


def _settled_median(sample: Callable[[], float]) -> float:
    spent = 0.0
    while spent < SETTLE_SECONDS:
        spent += sample()
    return _median(sample)


def _wall_seconds(work: Callable[[], object]) -> float:
    """Times a call that ends by waiting for the GPU."""

    def sample() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    work()  # It may compile, which must not count as settling.
    return _settled_median(sample)


def _device_seconds(work: Callable[[], object]) -> float:
    """Times one call between events, behind another so that no launch delay is counted."""

    def sample() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    return _median(sample)


def usable() -> bool:
    return bool(torch.cuda.is_available())


def release_memory() -> None:
    torch.cuda.empty_cache()


def add() -> dict[str, float]:
    a, b, out = _uniform(SIDE), _uniform(SIDE), _uniform(SIDE)
    return {"add": 3 * a.nbytes / _device_seconds(lambda: torch.add(a, b, out=out))}


def copy() -> dict[str, float]:
    source, out = _uniform(SIDE), _uniform(SIDE)
    return {"copy": 2 * source.nbytes / _device_seconds(lambda: out.copy_(source))}


def _products(dtype: Any, side: int) -> float:
    operands = [_uniform(side, dtype=dtype) for _ in range(7)]
    outputs = [torch.empty_like(operands[0]) for _ in range(10)]

    def work() -> None:
        for i, out in enumerate(outputs):
            torch.matmul(operands[i // 2], operands[5 + i % 2], out=out)
        torch.cuda.synchronize()

    return 20 * side**3 / _wall_seconds(work)


def matmul() -> dict[str, float]:
    torch.set_float32_matmul_precision("highest")
    return {
        "bfloat16 8192": _products(torch.bfloat16, 8192),
        "float32 4096": _products(torch.float32, 4096),
        "float64 4096": _products(torch.float64, 4096),
    }


def fused_chain() -> dict[str, float]:
    def chain(x: Any, y: Any, w: Any) -> Any:
        return torch.sum((x - y) ** 2 * w)

    x, y, w = _uniform(SIDE), _uniform(SIDE), _uniform(SIDE)
    rates = {"eager": 3 * x.nbytes / _wall_seconds(lambda: chain(x, y, w).item())}
    try:
        compiled = torch.compile(chain)
        rates["torch.compile"] = 3 * x.nbytes / _wall_seconds(lambda: compiled(x, y, w).item())
    except Exception as failure:  # It needs Triton and a C compiler, and fails in many ways.
        why = f"{type(failure).__name__}: {failure}".splitlines()[0]
        print(f"torch.compile cannot compile here, so it is left out: {why}", file=sys.stderr)
    return rates


def topk() -> dict[str, float]:
    def rate(x: Any) -> float:
        return float(x.nbytes) / _device_seconds(lambda: torch.topk(x, 10, dim=1))

    ascending = torch.arange(65536, device="cuda", dtype=torch.float32).repeat(4096, 1)
    return {"random rows": rate(_uniform(4096, 65536)), "ascending rows": rate(ascending)}


def kmeans_step() -> dict[str, float]:
    torch.set_float32_matmul_precision("highest")
    x = _uniform(10**6, 128)
    c = x[:256].clone()
    ones = torch.ones(len(x), device="cuda")  # bincount would wait for the GPU, to size its result.

    def step(doubled_products: Any) -> Any:
        labels = torch.argmin(torch.sum(c * c, 1) - doubled_products, 1)
        sums = torch.zeros_like(c).index_add_(0, labels, x)
        counts = torch.zeros(len(c), device="cuda").index_add_(0, labels, ones)
        return (sums / counts[:, None]).cpu()

    return {
        "2*x@c.T": 1 / _wall_seconds(lambda: step(2 * x @ c.T)),
        "2*(x@c.T)": 1 / _wall_seconds(lambda: step(2 * (x @ c.T))),
    }
