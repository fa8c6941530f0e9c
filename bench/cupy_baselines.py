"""The baselines that CuPy gives with no service, for what PyTorch cannot do on a GPU."""

import statistics
from collections.abc import Iterator

import cupy
from cases import Figures, Scale
from cupyx.profiler import benchmark

Baseline = Iterator[tuple[str, Figures]]

SIDE = 4096


def _integer_product(dtype: str) -> Baseline:
    size = SIDE * cupy.dtype(dtype).itemsize
    a, b = (cupy.random.randint(0, 256, (SIDE, size), "uint8").view(dtype) for _ in range(2))
    times = benchmark(lambda: a @ b, n_repeat=21, n_warmup=3).gpu_times[0]
    yield "CuPy", {"rate": 2 * SIDE**3 / float(statistics.median(times))}


def int32_matmul(_: Scale) -> Baseline:
    return _integer_product("int32")


def int64_matmul(_: Scale) -> Baseline:
    return _integer_product("int64")
