"""Timing and checking, as telemat-bench does them, for the baselines that run in Python."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from cases import Figures


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def samples_for(seconds: float, least: int, sample: Callable[[], float]) -> list[float]:
    """The times that `sample` returns, until there are `least` and they come to `seconds`."""
    samples: list[float] = []
    spent = 0.0
    while spent < seconds or len(samples) < least:
        samples.append(sample())
        spent += samples[-1]
    return samples


def latency_figures(seconds: list[float]) -> Figures:
    """By nearest rank, so the p99 of fewer than 100 samples is the slowest."""
    ordered = sorted(seconds)
    median, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
    return {"median_ms": median * 1e3, "p99_ms": p99 * 1e3, "samples": len(ordered)}


def one_at_a_time(seconds: float, sample: Callable[[], float], least: int = 5) -> Figures:
    """The figures of calls made one at a time, after a warm-up. The rate is that of the median."""
    sample()
    samples_for(seconds / 4, 1, sample)
    figures = latency_figures(samples_for(seconds, least, sample))
    return {"rate": 1e3 / figures["median_ms"], **figures}


def random_matrices(*shape: int) -> Any:
    """float32, uniform in [-1, 1)."""
    return np.random.default_rng(1).random(shape, np.float32) * 2 - 1


def require_product(a: Any, b: Any, c: Any) -> None:
    """Freivalds' check, which reads every element. einsum leaves no BLAS threads spinning."""

    def times(matrix: Any, vector: Any) -> Any:
        return np.einsum("ij,j->i", matrix, vector)

    v = np.random.default_rng(2).uniform(-1, 1, len(c))
    if not np.abs(times(c, v) - times(a, times(b, v))).max() <= 2e-5 * len(c):
        raise RuntimeError(f"wrong answer in the product of side {len(c)}")
