"""The sets of devices that the tests run on."""

from dataclasses import dataclass, replace

import pytest
from tensors import MIB

SMALL_DEVICE_BYTES = 16 * MIB


@dataclass(frozen=True)
class Backend:
    devices: str
    peer_access: str | None = None
    device_memory: str | None = None
    multi_gpu: bool = False

    @property
    def kind(self):
        """What the status calls its devices: cpu or cuda."""
        return self.devices.partition(":")[0]

    @property
    def flags(self):
        return {name: getattr(self, name) for name in ("devices", "peer_access", "device_memory")}

    def through_host(self):
        return replace(self, peer_access="off")


BACKENDS = {
    "cpu": Backend("cpu"),
    "cpu4": Backend("cpu:4"),
    "cuda": Backend("cuda:0"),
    "cuda4": Backend("cuda:0,0,0,0"),
}
ALL_GPUS = Backend("cuda", multi_gpu=True)


def on_backends(**backends):
    """A mark that gives `backend` just these choices."""
    return pytest.mark.parametrize("backend", backends.values(), ids=list(backends), indirect=True)


def on_several_devices(host_too=False, small=False):
    """A mark that gives `backend` four logical devices of each kind, and then real GPUs.

    `host_too` repeats each with --peer-access off. With `small`, there are always four devices,
    of SMALL_DEVICE_BYTES each; without it, there may be any number from two up.
    """
    gpus = replace(ALL_GPUS, devices="cuda:0,1,0,1") if small else ALL_GPUS
    backends = {"cpu4": BACKENDS["cpu4"], "cuda4": BACKENDS["cuda4"], "cuda_multi": gpus}
    if host_too:
        backends |= {f"{name}_host": each.through_host() for name, each in backends.items()}
    memory = f"{SMALL_DEVICE_BYTES // MIB}MiB" if small else None
    params = [
        pytest.param(
            replace(each, device_memory=memory),
            id=name,
            marks=[pytest.mark.multi_gpu] if each.multi_gpu else [],
        )
        for name, each in backends.items()
    ]
    return pytest.mark.parametrize("backend", params, indirect=True)
