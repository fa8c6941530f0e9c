"""The baselines that PyTorch gives with no service. Each yields its cases' names and figures."""

import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from cases import Figures, Scale
from sampling import one_at_a_time, random_matrices, require_product, wall_seconds

Baseline = Iterator[tuple[str, Figures]]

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
    work()  # It may compile, which must not count as settling.
    return _settled_median(lambda: wall_seconds(work))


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


def _device(scale: Scale) -> str:
    return "cpu" if scale.trial and not torch.cuda.is_available() else "cuda"


def add(_: Scale) -> Baseline:
    a, b, out = _uniform(SIDE), _uniform(SIDE), _uniform(SIDE)
    yield "add", {"rate": 3 * a.nbytes / _device_seconds(lambda: torch.add(a, b, out=out))}


def copy(_: Scale) -> Baseline:
    source, out = _uniform(SIDE), _uniform(SIDE)
    yield "copy", {"rate": 2 * source.nbytes / _device_seconds(lambda: out.copy_(source))}


def _products(dtype: Any, side: int) -> float:
    operands = [_uniform(side, dtype=dtype) for _ in range(7)]
    outputs = [torch.empty_like(operands[0]) for _ in range(10)]

    def work() -> None:
        for i, out in enumerate(outputs):
            torch.matmul(operands[i // 2], operands[5 + i % 2], out=out)
        torch.cuda.synchronize()

    return 20 * side**3 / _wall_seconds(work)


def matmul(_: Scale) -> Baseline:
    torch.set_float32_matmul_precision("highest")
    yield "bfloat16 8192", {"rate": _products(torch.bfloat16, 8192)}
    yield "float32 4096", {"rate": _products(torch.float32, 4096)}
    yield "float64 4096", {"rate": _products(torch.float64, 4096)}


def sgemm(_: Scale) -> Baseline:
    torch.set_float32_matmul_precision("highest")
    a, b, out = _uniform(8192), _uniform(8192), _uniform(8192)
    yield "SGEMM", {"rate": 2 * 8192**3 / _device_seconds(lambda: torch.matmul(a, b, out=out))}


def fused_chain(_: Scale) -> Baseline:
    def chain(x: Any, y: Any, w: Any) -> Any:
        return torch.sum((x - y) ** 2 * w)

    x, y, w = _uniform(SIDE), _uniform(SIDE), _uniform(SIDE)
    yield "eager", {"rate": 3 * x.nbytes / _wall_seconds(lambda: chain(x, y, w).item())}
    try:
        compiled = torch.compile(chain)
        seconds = _wall_seconds(lambda: compiled(x, y, w).item())
    except Exception as failure:  # It needs Triton and a C compiler, and fails in many ways.
        why = f"{type(failure).__name__}: {failure}".splitlines()[0]
        print(f"torch.compile cannot compile here, so it is left out: {why}", file=sys.stderr)
    else:
        yield "torch.compile", {"rate": 3 * x.nbytes / seconds}


def topk(_: Scale) -> Baseline:
    def rate(x: Any) -> Figures:
        return {"rate": x.nbytes / _device_seconds(lambda: torch.topk(x, 10, dim=1))}

    ascending = torch.arange(65536, device="cuda", dtype=torch.float32).repeat(4096, 1)
    yield "random rows", rate(_uniform(4096, 65536))
    yield "ascending rows", rate(ascending)


def kmeans_step(_: Scale) -> Baseline:
    torch.set_float32_matmul_precision("highest")
    x = _uniform(10**6, 128)
    c = x[:256].clone()
    ones = torch.ones(len(x), device="cuda")  # bincount would wait for the GPU, to size its result.

    def step(doubled_products: Any) -> Any:
        labels = torch.argmin(torch.sum(c * c, 1) - doubled_products, 1)
        sums = torch.zeros_like(c).index_add_(0, labels, x)
        counts = torch.zeros(len(c), device="cuda").index_add_(0, labels, ones)
        return (sums / counts[:, None]).cpu()

    yield "2*x@c.T", {"rate": 1 / _wall_seconds(lambda: step(2 * x @ c.T))}
    yield "2*(x@c.T)", {"rate": 1 / _wall_seconds(lambda: step(2 * (x @ c.T)))}


def pinned_product(scale: Scale) -> Baseline:
    torch.set_float32_matmul_precision("highest")
    device, side = _device(scale), 4096 // scale.shrink
    a, b, c = (torch.empty(side, side, pin_memory=device == "cuda") for _ in range(3))
    a.numpy()[:], b.numpy()[:] = random_matrices(2, side, side)

    def work() -> None:
        product = a.to(device, non_blocking=True) @ b.to(device, non_blocking=True)
        c.copy_(product, non_blocking=True)
        if device == "cuda":
            torch.cuda.synchronize()

    figures = one_at_a_time(scale.seconds(1), lambda: wall_seconds(work))
    require_product(a.numpy(), b.numpy(), c.numpy())
    yield "PyTorch, pinned arrays", figures


def search(scale: Scale) -> Baseline:
    device = _device(scale)
    table = torch.randn(10**6 // scale.shrink**3, 768, dtype=torch.float16, device=device)
    query = torch.empty(1, 768, dtype=torch.float16, pin_memory=device == "cuda").normal_()

    def work() -> tuple[Any, Any]:
        scores, rows = torch.topk(query.to(device, non_blocking=True) @ table.T, 10)
        return scores.to("cpu", non_blocking=True), rows.cpu()  # The second waits for both.

    figures = one_at_a_time(scale.seconds(1), lambda: wall_seconds(work))
    scores, rows = work()
    exact = query.double() @ table[rows[0].to(device)].cpu().double().T
    if not torch.allclose(scores.double(), exact, rtol=2**-8):
        raise RuntimeError("wrong answer in the search")
    yield "PyTorch, one query at a time", figures
