"""What the tests of the Python client have in common."""

import contextlib

import numpy as np
import pytest
import telemat
from locations import ROOT

PACKAGE = ROOT / "client" / "python"
DTYPES = [np.dtype(it) for it in ("?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8")]


def holdings(gpu):
    status = gpu.status()
    return {"jobs": status.jobs, "tensors": status.leased_tensors, "uploads": status.uploads}


def uploaded_bytes(gpu):
    return sum(tenant.uploaded_bytes for tenant in gpu.status().tenants)


def whole_numbers(*shape, seed=0, dtype=np.float32):
    """So small that their sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def endless(gpu):
    """A value that takes a CPU minutes to compute, in steps that can be cancelled."""
    x = gpu.eye(3000)
    for _ in range(120):
        x = x @ gpu.eye(3000)
    return x.sum()


@contextlib.contextmanager
def raises(reason, *mentions, kind=telemat.Error):
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value
    for words in mentions:
        assert words in str(caught.value)
