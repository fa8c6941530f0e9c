"""The baselines that PyTorch gives, in this process. Each is work a second, by case."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

REPEATS = 21
SIDE = 16384
SETTLE_SECONDS = 2  # Products reach the power limit, and the clock must settle under it.


def _uniform(side: int, dtype: Any = torch.float32) -> Any:
    return (torch.rand(side, side, device="cuda", dtype=torch.float64) * 2 - 1).to(dtype)


def _median(sample: Callable[[], float]) -> float:
    return statistics.median([sample() for _ in range(REPEATS + 2)][2:])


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


def add() -> dict[str, float]:
    a, b, out = _uniform(SIDE), _uniform(SIDE), _uniform(SIDE)
    return {"add": 3 * a.nbytes / _device_seconds(lambda: torch.add(a, b, out=out))}


def copy() -> dict[str, float]:
    source, out = _uniform(SIDE), _uniform(SIDE)
    return {"copy": 2 * source.nbytes / _device_seconds(lambda: out.copy_(source))}


def _products(dtype: Any, side: int) -> float:
    operands = [_uniform(side, dtype) for _ in range(7)]
    outputs = [torch.empty_like(operands[0]) for _ in range(10)]

    def sample() -> float:
        start = time.perf_counter()
        for i, out in enumerate(outputs):
            torch.matmul(operands[i // 2], operands[5 + i % 2], out=out)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    spent = 0.0
    while spent < SETTLE_SECONDS:
        spent += sample()
    return 20 * side**3 / _median(sample)


def matmul() -> dict[str, float]:
    torch.set_float32_matmul_precision("highest")
    return {
        "bfloat16 8192": _products(torch.bfloat16, 8192),
        "float32 4096": _products(torch.float32, 4096),
        "float64 4096": _products(torch.float64, 4096),
    }
