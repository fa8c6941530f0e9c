"""Measures a peer from its client, with ordinary arrays in and out, and checks the answers."""

import collections
import functools
import importlib
import itertools
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cases import Figures, Scale
from sampling import (
    latency_figures,
    one_at_a_time,
    random_matrices,
    require_product,
    samples_for,
    wall_seconds,
)
from small_jobs import SmallJobs

from peers.lanes import Lane, Opener, Share, keep_freed_memory

CALLERS = 16
IN_FLIGHT = 64
LANE_COUNTS = (1, 4, 8, 16)

Found = Iterator[tuple[str, Figures]]


@functools.cache
def _lane(opener: Opener, share: Share, caller: int = 0) -> Lane:
    """Lanes are never closed, because the process is killed when it has been measured."""
    return opener.open(share)


def _small_latency(opener: Opener, seconds: float) -> Figures:
    jobs, lane = SmallJobs(), _lane(opener, Share())
    order = itertools.cycle(range(jobs.COUNT))
    answers = []

    def work() -> None:
        job = next(order)
        lane.send(jobs.operands[job])
        answers.append((job, lane.receive()))

    for _ in range(64):  # Each of the server's threads sets cuBLAS up.
        work()
    figures = one_at_a_time(seconds, lambda: wall_seconds(work))
    jobs.require(answers)
    return figures


def _small_rate(opener: Opener, seconds: float) -> Figures:
    """A job may wait for much of the run, so the rate is from the first send to the last answer."""
    jobs = SmallJobs()
    lanes = [_lane(opener, Share(), caller) for caller in range(CALLERS)]
    answers: list[tuple[int, Any]] = []
    latencies: list[float] = []

    def call(caller: int, in_flight: int, end: float) -> None:
        order = (job % jobs.COUNT for job in itertools.count(caller * 17))
        sent: collections.deque[tuple[int, float]] = collections.deque()
        while True:
            while len(sent) < in_flight and (now := time.perf_counter()) < end:
                sent.append((next(order), now))
                lanes[caller].send(jobs.operands[sent[-1][0]])
            if not sent:
                return
            job, at = sent.popleft()
            answers.append((job, lanes[caller].receive()))
            latencies.append(time.perf_counter() - at)

    def run(in_flight: int, duration: float) -> None:
        end = time.perf_counter() + duration
        list(pool.map(lambda caller: call(caller, in_flight, end), range(CALLERS)))

    with ThreadPoolExecutor(CALLERS) as pool:
        run(2, seconds / 4)
        latencies.clear()
        wall = wall_seconds(lambda: run(IN_FLIGHT, seconds))
    jobs.require(answers)
    return {"rate": len(latencies) / wall, **latency_figures(latencies)}


def _large_product(opener: Opener, side: int, seconds: float) -> Figures:
    """With whichever number of lanes is fastest in a short try."""
    a, b = random_matrices(2, side, side)
    c = np.empty_like(a)

    def carry(share: Share) -> None:
        lane = _lane(opener, share)
        lane.send(b[share.rows].ravel())
        lane.send(a[share.rows].ravel())
        rows, filled = c[share.rows].ravel(), 0
        while filled < share.floats:
            piece = lane.receive()
            rows[filled : filled + len(piece)] = piece
            filled += len(piece)

    def sample(lanes: int) -> float:
        shares = [Share(side, lane, lanes) for lane in range(lanes)]
        return wall_seconds(lambda: list(pool.map(carry, shares)))

    def best_try(lanes: int) -> float:
        sample(lanes)
        return min(samples_for(seconds / 10, 2, lambda: sample(lanes)))

    with ThreadPoolExecutor(max(LANE_COUNTS)) as pool:
        lanes = min(LANE_COUNTS, key=best_try)
        figures = one_at_a_time(seconds, lambda: sample(lanes))
        c.fill(np.nan)
        sample(lanes)
    require_product(a, b, c)
    return figures | {"lanes": lanes}


def measure(module: str, variant: str, address: str, rows: Sequence[str], scale: Scale) -> Found:
    """A case's name is its row, a space and its opener. A case that fails has no figures."""
    keep_freed_memory()
    openers: dict[str, Opener] = importlib.import_module(module).connect(variant, address)
    shrink, seconds = scale.shrink, scale.seconds
    ways: dict[str, Callable[[Opener], Figures | bool]] = {
        "small_latency": lambda it: _small_latency(it, seconds(0.6)),
        "remote_1024": lambda it: it.large and _large_product(it, 1024 // shrink, seconds(0.6)),
        "remote_4096": lambda it: it.large and _large_product(it, 4096 // shrink, seconds(1)),
        "small_rate": lambda it: it.rate and _small_rate(it, seconds(1)),
    }
    for row in (row for row in ways if row in rows):
        for name, opener in openers.items():
            try:
                figures = ways[row](opener)
            except Exception:
                traceback.print_exc()
                figures = {}
            if isinstance(figures, dict):
                yield f"{row} {name}", figures
