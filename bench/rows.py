"""The rows: what each one runs, and what it is compared with."""

import enum
from dataclasses import dataclass


class Setting(enum.Enum):
    """The server that a row's runs use."""

    COMMON = enum.auto()
    DELAYED = enum.auto()  # The common one, behind a relay.
    FRESH = enum.auto()  # One for each run, so that earlier work does not count in its memory.
    FRESH_AT_ONCE = enum.auto()  # The same, for runs that mostly wait, and so can share the host.
    TENANTS = enum.auto()  # A fresh one, with tokens for the tenants in WEIGHTS.
    FAULTY = enum.auto()  # A fresh telemat-faulty-server, with a data folder.


WEIGHTS = {"light": 1, "heavy": 3, "neighbour": 1}


@dataclass(frozen=True)
class Run:
    """One call of telemat-bench. The suffix is added to the names of its cases.

    In the arguments, {folder} stands for the folder of the server's tokens or data.
    """

    arguments: str
    suffix: str = ""
    in_python: bool = False  # The arguments then name a function of python_jobs.py instead.


@dataclass(frozen=True)
class Row:
    """A row is judged by its worst case, against that case's baseline or else the best one."""

    id: str
    runs: tuple[Run, ...]
    # "peers." and their job; "bench." and a benchmark; or "torch.", "cupy." or "numpy." and a
    # function of their baselines.
    baseline: str = ""
    unit: str = "jobs/s"
    scale: float = 1
    # Other cases are only printed. None means all cases, and an empty tuple that there is no ratio.
    judged: tuple[str, ...] | None = None
    setting: Setting = Setting.COMMON
    gpus: str | None = None  # The --devices of its fresh servers.
    limit_seconds: float = 180  # For each run, and for the baseline.
    # A row with no baseline may be judged by this figure itself, of which less is better.
    figure: str = ""
    # It then has a value only if, in each judged case, the figure named here is at least so much.
    provided: tuple[str, float] | None = None


def _runs(*benchmarks: str) -> tuple[Run, ...]:
    return tuple(Run(benchmark) for benchmark in benchmarks)


def _tuned_and_not(benchmark: str) -> tuple[Run, ...]:
    return Run(benchmark), Run(f"{benchmark} --no-tune", ", without tune_process")


def _jobs(name: str, runs: tuple[Run, ...], baseline: str, judged: str) -> Row:
    return Row(name, runs, baseline, judged=(judged,), limit_seconds=25)


def _shown(name: str, runs: tuple[Run, ...], setting: Setting, baseline: str = "") -> Row:
    return Row(name, runs, baseline, judged=(), setting=setting, limit_seconds=40)


COMPUTE_ROWS = [
    Row("add", _runs("add"), "torch.add", "TB/s", 1e12),
    Row("reduce_worst", _runs("reduce"), "torch.copy", "TB/s", 1e12),
    Row("matmul_resident", _runs("matmul"), "torch.matmul", "TFLOP/s", 1e12),
    Row(
        "sharded_matmul",
        _runs("sharded"),
        "bench.unsharded",
        "TFLOP/s",
        1e12,
        setting=Setting.FRESH,
        gpus="cuda:0,0,0,0",
    ),
    Row("fused_chain", _runs("fused_chain"), "torch.fused_chain", "TB/s", 1e12, ("eager",)),
    Row("add_transposed", _runs("add_transposed"), "torch.copy", "TB/s", 1e12),
    Row("topk", _runs("topk"), "torch.topk", "TB/s", 1e12, ("random rows",)),
    Row("kmeans_step", _runs("kmeans_step"), "torch.kmeans_step", "steps/s", 1, ("2*x@c.T",)),
]

PRODUCT_ROWS = [
    Row("f32_full", _runs("f32_full"), "torch.sgemm", "TFLOP/s", 1e12, ("uniform",)),
    Row("f32_fast", _runs("f32_fast"), "torch.sgemm", "TFLOP/s", 1e12, ("uniform",)),
    Row("int32_matmul", _runs("int32_matmul"), "cupy.int32_matmul", "TOP/s", 1e12, ("full range",)),
    Row("int64_matmul", _runs("int64_matmul"), "cupy.int64_matmul", "TOP/s", 1e12, ("full range",)),
    Row("product_sweep", _runs("product_sweep"), unit="x", judged=("worst",), figure="time_ratio"),
]

WIRE_ROWS = [
    _jobs("remote_4096", _runs("remote_4096"), "peers.remote_4096", "TCP"),
    _jobs("remote_1024", _runs("remote_1024"), "peers.remote_1024", "TCP"),
    _jobs("shm_4096", _runs("shm_4096"), "torch.pinned_product", "shared arrays"),
    _jobs("small_latency", _tuned_and_not("small_latency"), "peers.small_latency", "TCP"),
    _jobs("small_rate", _tuned_and_not("small_rate"), "peers.small_rate", "a client each"),
    _jobs("search_rate", _runs("search_rate"), "torch.search", "a client each"),
]

PYTHON_ROWS = [
    _jobs("python_4096", (Run("remote_4096", in_python=True),), "peers.remote_4096", "borrow"),
    _jobs(
        "python_small", (Run("small_latency", in_python=True),), "peers.small_latency", "asarray"
    ),
]

SHOWN_ROWS = [
    _shown("delay", _runs("delay"), Setting.DELAYED),
    _shown("chart", _runs("chart"), Setting.COMMON, "numpy.products"),
    _shown("scale_size", _runs("scale_tcp", "scale_shared"), Setting.FRESH),
    _shown("scale_clients", _runs("scale_clients"), Setting.FRESH),
    _shown("idle", _runs("idle --callers 16", "idle --callers 160"), Setting.FRESH_AT_ONCE),
]

SHARING_ROWS = [
    Row(
        "neighbour_p99_ms",
        _runs("neighbour --token-folder {folder}"),
        unit="ms",
        judged=("beside a neighbour",),
        setting=Setting.TENANTS,
        figure="p99_ms",
        provided=("kept", 0.85),
    ),
    Row("shares", _runs("shares --token-folder {folder}"), judged=(), setting=Setting.TENANTS),
    Row(
        "recovery_s",
        # Each has a server of its own, since a second fault would be followed by a back-off.
        (
            *(Run("recovery", f" {number}") for number in (1, 2, 3)),
            Run("recovery --evict {folder}", ", read from the disk"),
        ),
        unit="s",
        judged=("sum 1", "sum 2", "sum 3"),
        setting=Setting.FAULTY,
        figure="seconds",
    ),
]

UPLOAD = Row("upload", _runs("transfer"), "bench.raw_tcp", "GB/s", 1e9, ("upload", "download"))

ROWS = [*COMPUTE_ROWS, *PRODUCT_ROWS, UPLOAD, *WIRE_ROWS, *PYTHON_ROWS, *SHARING_ROWS, *SHOWN_ROWS]
ON_ANY_DEVICE = {"upload", "delay", "idle"}
GROUPS = {
    "compute": COMPUTE_ROWS,
    "products": PRODUCT_ROWS,
    "wire": WIRE_ROWS,
    "python": PYTHON_ROWS,
    "sharing": SHARING_ROWS,
    "shown": SHOWN_ROWS,
}
