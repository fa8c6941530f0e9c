"""telemat through its Python client, from NumPy arrays to a NumPy array, over TCP."""

import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from cases import Figures, Scale
from sampling import one_at_a_time, random_matrices, require_product, wall_seconds
from small_jobs import SmallJobs

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "client" / "python"))

import telemat

Found = Iterator[tuple[str, Figures]]


def remote_4096(address: str, scale: Scale) -> Found:
    side = 4096 // scale.shrink
    a, b = random_matrices(2, side, side)
    c = np.empty_like(a)

    def measure(work: Callable[[], object]) -> Figures:
        figures = one_at_a_time(scale.seconds(1), lambda: wall_seconds(work))
        c.fill(np.nan)
        require_product(a, b, work())
        return figures

    with telemat.connect(address) as gpu:
        yield "borrow", measure(lambda: (gpu.borrow(a) @ gpu.borrow(b)).get(out=c))
        yield "asarray", measure(lambda: np.asarray(gpu.asarray(a) @ gpu.asarray(b)))


def small_latency(address: str, scale: Scale) -> Found:
    jobs = SmallJobs()
    order = itertools.cycle((job, *pair) for job, pair in enumerate(jobs.pairs))
    answers = []

    def work() -> None:
        job, a, b = next(order)
        answers.append((job, np.asarray(gpu.asarray(a) @ gpu.asarray(b))))

    with telemat.connect(address) as gpu:
        figures = one_at_a_time(scale.seconds(0.6), lambda: wall_seconds(work))
    jobs.require(answers)
    yield "asarray", figures
