"""The GPU work that every peer's server does. Without a GPU it uses the CPU, for trials."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from peers.lanes import SMALL_SIDE, Share, keep_freed_memory, pieces

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def prepare_server() -> None:
    keep_freed_memory()
    torch.set_num_threads(1)  # The lanes are the parallelism, and idle OpenMP threads would spin.
    torch.set_float32_matmul_precision("highest")
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    small_product(torch.zeros(2 * SMALL_SIDE * SMALL_SIDE))


def small_product(operands: Any) -> Any:
    """Pinned staging would only add calls at this size."""
    a, b = operands.view(2, SMALL_SIDE, SMALL_SIDE).to(DEVICE).unbind()
    return torch.mm(a, b).cpu()


class _Team:
    """The lanes that share large jobs of one size. Each needs the whole of `b`."""

    def __init__(self, share: Share) -> None:
        self.a, self.b = torch.empty(2, share.side, share.side, device=DEVICE).unbind()
        self.barrier = threading.Barrier(share.lanes, timeout=20)
        self.streams = [torch.cuda.Stream() if ON_GPU else None for _ in range(share.lanes)]


_teams: dict[tuple[int, int], _Team] = {}
_teams_lock = threading.Lock()


def _team_of(share: Share) -> _Team:
    with _teams_lock:
        if (share.side, share.lanes) not in _teams:
            _teams[share.side, share.lanes] = _Team(share)
        return _teams[share.side, share.lanes]


def _pinned(floats: int) -> Any:
    """From PyTorch's cache, which lends it again only once its copies and references are gone."""
    return torch.empty(floats, pin_memory=ON_GPU)


def large_product(share: Share, messages: Iterator[Any]) -> Any:
    """Takes one job's arrays from `messages`, and gives the lane's rows of the product."""
    team = _team_of(share)
    stream = team.streams[share.lane]
    with torch.cuda.stream(stream):
        for matrix in (team.b, team.a):
            staged = _pinned(share.floats)
            view, filled = staged.numpy(), 0
            while filled < share.floats:
                piece = next(messages)
                view[filled : filled + len(piece)] = piece
                filled += len(piece)
            matrix[share.rows].view(-1).copy_(staged, non_blocking=True)
    if stream is not None:
        stream.synchronize()
    team.barrier.wait()
    # The products take turns on the default stream, and each one's copy overlaps with the next.
    rows = torch.mm(team.a[share.rows], team.b)
    if stream is not None:
        stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        return _pinned(share.floats).copy_(rows.view(-1))


def replies(share: Share, arrays: Iterable[Any]) -> Iterator[Any]:
    """Answers a stream of NumPy arrays with another."""
    messages = iter(arrays)
    if share.small:
        for operands in messages:
            yield small_product(torch.from_numpy(operands)).numpy().ravel()
        return
    while True:
        try:
            result = large_product(share, messages)
        except StopIteration:
            return
        yield from pieces(result.numpy())
