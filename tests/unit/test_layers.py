"""Includes point only down the layers, and each library is seen only where it belongs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

ENGINE = ["server/engine/"]
MAY_INCLUDE = {
    "core/include/": [],
    "core/": [],
    "wire/": [],
    "kernels/cpu/": [],
    "kernels/cuda/": [],
    "server/plan/": [],
    "server/store/": [],
    "server/device/cpu/": ["server/device/", "kernels/cpu/"],
    "server/device/cuda/": ["server/device/", "kernels/cuda/"],
    "server/device/": [],
    "server/scheduler/": ["server/plan/", "server/device/"],
    "server/engine/": ["server/store/", "server/plan/", "server/scheduler/", "server/device/"],
    "server/rpc/": [*ENGINE, "wire/"],
    "server/local/": [*ENGINE, "server/device/", "wire/"],
    "server/http/": ENGINE,
    "server/setup/": ENGINE,
    "server/process/": [
        *ENGINE,
        "server/setup/",
        "server/rpc/",
        "server/local/",
        "server/http/",
        "server/device/",
        "wire/",
    ],
    "client/include/": [],
    "client/src/": ["wire/", "client/include/"],
    "client/formats/": [],
    "client/cli/": ["client/include/", "client/formats/"],
    "client/examples/": ["client/include/", "client/cli/"],
}
CONFINED = {
    r"grpc": ["wire/", "server/rpc/", "client/src/"],
    r"google/protobuf|telemat/v1/": ["wire/", "server/rpc/", "server/local/", "client/src/"],
    r"cuda|cublas|nvrtc": ["kernels/cuda/", "server/device/cuda/"],
    r"httplib|prometheus": ["server/http/"],
}
PUBLIC = ["core/include/", "client/include/"]


def layer_of(path):
    return next((layer for layer in MAY_INCLUDE if path.startswith(layer)), None)


def faults(path, text):
    own = layer_of(path)
    for name in re.findall(r'^#include [<"](.+)[>"]', text, re.MULTILINE):
        public = next((p for p in PUBLIC if (ROOT / p / name).exists()), None)
        layer = public or layer_of(name)
        if own in PUBLIC:
            allowed = layer in (own, "core/include/") or re.fullmatch(r"\w+", name)
        elif layer:
            allowed = layer in (own, "core/", "core/include/", *MAY_INCLUDE[own])
        else:
            allowed = all(own in where for key, where in CONFINED.items() if re.match(key, name))
        if not allowed:
            yield f"{path} includes {name}"


def sources():
    for top in ("core", "wire", "kernels", "server", "client"):
        for path in (ROOT / top).rglob("*"):
            if path.suffix in (".h", ".cc", ".cuh") and path != ROOT / "server" / "main.cc":
                yield path


def test_every_include_points_down():
    paths = list(sources())
    assert len(paths) > 100
    assert [f for p in paths for f in faults(str(p.relative_to(ROOT)), p.read_text())] == []


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("server/store/x.cc", "server/scheduler/value.h"),
        ("server/engine/x.cc", "grpcpp/server.h"),
        ("server/scheduler/x.cc", "server/device/cuda/gpu.h"),
        ("server/process/x.cc", "server/device/cpu/cpu_device.h"),
        ("server/local/x.cc", "grpcpp/server.h"),
        ("server/plan/x.cc", "cuda_runtime_api.h"),
        ("client/include/telemat/x.h", "absl/status/status.h"),
        ("core/x.cc", "telemat/client.h"),
    ],
)
def test_a_wrong_include_is_caught(path, name):
    assert list(faults(path, f'#include "{name}"\n')) == [f"{path} includes {name}"]
