"""torch.distributed.rpc: over TCP, or with its defaults, which use shared memory on one host."""

import collections
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed import rpc

from peers import product
from peers.lanes import Lane, Opener, Share


def _small_in_script(operands: torch.Tensor, device: str) -> torch.Tensor:
    both = operands.view(2, 32, 32).to(torch.device(device))
    return torch.mm(both[0], both[1]).cpu()


def _large(share: Share, b: Any, a: Any) -> Any:
    return product.large_product(share, iter([b.numpy(), a.numpy()]))


def _scripted() -> Any:
    """The server runs a TorchScript function without pickling or the interpreter's lock."""
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(_small_in_script)


class _Calls:
    """The library has no streams, and spreads a large tensor over connections by itself."""

    def __init__(self, share: Share, scripted: bool) -> None:
        self._share = share
        self._small = (_scripted(), product.DEVICE) if scripted else (product.small_product,)
        self._server = rpc.get_worker_info("server")
        self._b: Any = None
        self._calls: collections.deque[Any] = collections.deque()

    def send(self, array: Any) -> None:
        tensor = torch.from_numpy(array)
        if self._share.small:
            function, *more = self._small
            self._calls.append(rpc.rpc_async(self._server, function, (tensor, *more)))
        elif self._b is None:
            self._b = tensor
        else:
            self._calls.append(rpc.rpc_async(self._server, _large, (self._share, self._b, tensor)))
            self._b = None

    def receive(self) -> Any:
        return self._calls.popleft().wait().numpy().ravel()


def _join(name: str, variant: str, rendezvous: str) -> None:
    # They meet through a file, because a TCP store would listen on every interface.
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    tcp = {"_transports": ["uv"], "_channels": ["mpt_uv"]} if variant == "tcp" else {}
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{rendezvous}", num_worker_threads=16, rpc_timeout=20, **tcp
    )
    warnings.filterwarnings("ignore", "You are using a Backend")  # About its own code.
    rpc.init_rpc(name, rank=int(name == "client"), world_size=2, rpc_backend_options=options)


def serve(variant: str, folder: str) -> Iterator[str]:
    rendezvous = os.path.join(folder, "rendezvous")
    yield rendezvous
    product.prepare_server()
    _scripted()  # A call finds it by name.
    _join("server", variant, rendezvous)
    threading.Event().wait()


def connect(variant: str, address: str) -> dict[str, Opener]:
    def in_python(share: Share) -> Lane:
        return _Calls(share, scripted=False)

    def in_script(share: Share) -> Lane:
        return _Calls(share, scripted=True)

    torch.set_num_threads(1)
    _join("client", variant, address)
    return {"Python": Opener(in_python), "TorchScript": Opener(in_script, large=False)}
