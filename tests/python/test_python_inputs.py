"""What `asarray` takes, what reading gives, and how things are shown."""

import copy
import ctypes
import dataclasses
import pickle

import numpy as np
import pytest
import telemat
from python_client import DTYPES, raises, whole_numbers
from reference import assert_same

LAYOUTS = {
    "sliced": lambda a: a[1::2, ::3],
    "reversed": lambda a: a[::-1, ::-1],
    "transposed": lambda a: a.T,
    "big-endian": lambda a: a.astype(">f4"),
    "big-endian and transposed": lambda a: a.astype(">i2").T,
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1),
    "a field": lambda a: np.rec.fromarrays([a.astype("u1"), a])["f1"],
    "empty": lambda a: a[:0],
    "one value": lambda a: a[0, 0],
}


class Exporter:
    """Has nothing but DLPack."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


class BFloat16Exporter(Exporter):
    def __init__(self, array):
        self.__dlpack_device__ = lambda: (1, 0)
        self._bits = array.view(np.uint16)

    def __dlpack__(self, **_):
        capsule = self._bits.__dlpack__()
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(tensor + 20).value = 4  # DLTensor.dtype.code is kDLBfloat.
        return capsule


@pytest.mark.parametrize("side", [6, 1100])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(gpu, layout, side):
    a = LAYOUTS[layout](whole_numbers(side, side + 1))
    for take in (gpu.asarray, gpu.borrow):
        assert_same(np.asarray(take(a) + 1), a + 1)


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(telemat.bfloat16)], ids=str)
def test_every_type_goes_there_and_back(gpu, dtype):
    a = whole_numbers(1100, 1001, dtype=dtype)
    assert_same(np.asarray(gpu.asarray(a)), a)


def test_dlpack(gpu):
    a = whole_numbers(300, 200)[::2].T
    assert_same(np.asarray(gpu.asarray(Exporter(a)) * 2), a * 2)
    halves = a.astype(telemat.bfloat16)
    assert_same(np.asarray(-gpu.asarray(BFloat16Exporter(halves))), -halves)
    with raises("BAD_VALUE", "not in the CPU's memory"):
        gpu.asarray(Exporter(a, device=2))


def test_pytorch_tensors(gpu):
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16):
        t = torch.arange(12, dtype=dtype).reshape(3, 4).T
        assert (gpu.asarray(t) + 1).tolist() == (t + 1).tolist()
    negated = torch.tensor([1 + 2j]).conj().imag
    assert gpu.asarray(negated).tolist() == [-2]


@pytest.mark.parametrize(
    "given", [np.uint32(1), [1j], ["1"], [None], np.datetime64("2020")], ids=str
)
def test_other_types_are_refused(gpu, given):
    with raises("BAD_DTYPE", "convert it with astype", kind=TypeError):
        gpu.asarray(given)


def test_masks_and_too_many_axes_are_refused(gpu):
    with raises("BAD_VALUE", "no masks"):
        gpu.asarray([1, 2]) + np.ma.array([1, 2], mask=[0, 1])
    with raises("BAD_SHAPE", "8 axes"):
        gpu.asarray(np.zeros([1] * 9))


@pytest.mark.parametrize("side", [4, 200, 700])
def test_arrays_share_no_memory_with_the_caller(gpu, side):
    a = whole_numbers(side, side)
    x, expected = gpu.asarray(a), a.copy()
    a[...] = 9
    for lazy in (x, x + 0):
        for result in gpu.get(lazy, lazy):
            assert_same(result, expected)
            result[...] = 8
        assert_same(np.asarray(lazy), expected)


@pytest.mark.parametrize("side", [4, 700])
def test_out(gpu, side):
    a = whole_numbers(side, side)
    expected = a @ a
    for out in (np.empty_like(a), np.empty_like(a).T, a):
        assert (gpu.borrow(a) @ gpu.borrow(a)).get(out=out) is out
        assert_same(out, expected)
    with raises("BAD_VALUE", f"float32[{side}, {side}]"):
        gpu.asarray(a).get(out=a.astype("f8"))


def test_copies_and_pickles(gpu):
    x = gpu.ones(3)
    assert copy.copy(x) is x and copy.deepcopy([x])[0] is x
    with pytest.raises(TypeError, match="put and named"):
        pickle.dumps(x)
    with pytest.raises(LookupError) as caught:
        gpu.named("absent")
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin)) == (telemat.NotFoundError, str(caught.value))
    assert (twin.code, twin.reason) == ("NOT_FOUND", "NAME_NOT_FOUND")


def test_showing_an_array_runs_no_job(server, connect):
    reports = []
    gpu = connect(server, on_job=reports.append)
    x = gpu.asarray(whole_numbers(300, 300))
    assert repr(x) == f"<telemat.Array float32[300, 300], on {server.address}>"
    assert repr(x @ x) == "<telemat.Array float32[300, 300], matmul, not computed yet>"
    assert repr(gpu.asarray([1, 2])) == "<telemat.Array int64[2], in this process>\n[1 2]"
    assert "<td>(300, 300)</td><td>float32</td><td>351.6 KiB</td>" in x._repr_html_()
    assert not reports


def test_status(gpu):
    status = gpu.status()
    assert status.ready and status.version == telemat.__version__ and "matmul" in status.operations
    assert status.limits["max_nodes"] == 4096 and status.tenants[0].memory_quota_bytes is None
    device = status.devices[0]
    assert f"{device.backend}:0" in repr(status) and device.name in repr(status)
    marked = dataclasses.replace(status, note="<b>")
    assert "&lt;b&gt;" in marked._repr_html_() and "<b>" not in marked._repr_html_()


def test_explain(gpu):
    before = gpu.status().tenants[0].uploaded_bytes
    x = gpu.borrow(whole_numbers(500, 500))
    plan = gpu.explain(((x - 1) ** 2).sum())
    assert plan.kernels[0].operations[0] == "subtract" and "peak memory" in repr(plan)
    assert (plan.kernels[0].dtype, np.prod(plan.kernels[0].shape)) == (x.dtype, x.size)
    assert gpu.status().tenants[0].uploaded_bytes == before
    assert not gpu.explain(gpu.asarray([1])).kernels
