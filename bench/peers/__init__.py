"""Other ways to reach a remote GPU. Each is a small server that multiplies with PyTorch.

A peer's module has a generator `serve(variant, folder)`, which yields an address and then serves
for ever, and `connect(variant, address)`, which gives its openers of lanes by name.
"""

import sys
import tempfile
from collections.abc import Sequence

from cases import Measured, Scale
from children import Child, run_in_child

# Each one's module and variant.
PEERS = {
    "torch-rpc-tcp": ("peers.torch_rpc", "tcp"),
    "torch-rpc-local": ("peers.torch_rpc", "local"),
    "flight": ("peers.flight", ""),
    "grpcio": ("peers.grpc_raw", ""),
}

LIMIT_SECONDS = 35


def _measure_peer(name: str, rows: Sequence[str], scale: Scale) -> Measured:
    module, variant = PEERS[name]
    with (
        tempfile.TemporaryDirectory() as folder,
        Child(f"{module}.serve", variant, folder) as server,
    ):
        try:
            address = next(server.items(LIMIT_SECONDS))
        except RuntimeError as failure:
            return Measured(failures=[str(failure)])
        arguments = (module, variant, address, rows, scale)
        return run_in_child("peers.drive.measure", arguments, LIMIT_SECONDS)


def measure(names: Sequence[str], rows: Sequence[str], scale: Scale) -> dict[str, Measured]:
    """For each row, a case for each way of using each peer."""
    results = {row: Measured() for row in rows}
    for name in names:
        print(f"  measuring {name}", file=sys.stderr)
        measured = _measure_peer(name, rows, scale)
        for result in results.values():
            result.failures += [f"{name}: {failure}" for failure in measured.failures]
        for case, figures in measured.cases.items():
            row, _, opener = case.partition(" ")
            if figures:
                results[row].cases[f"{name}, {opener}"] = figures
            else:
                results[row].failures.append(f"{name}, {opener}: see its traceback")
    return results
