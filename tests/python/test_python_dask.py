"""telemat.dask against NumPy, with Dask's local schedulers."""

import os

import numpy as np
import pytest
import telemat
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from python_client import DTYPES, raises, uploaded_bytes, whole_numbers
from reference import REDUCTIONS
from server_process import ServerProcess
from waiting import wait_for

da = pytest.importorskip("dask.array")
pytest.importorskip("distributed")

from telemat.dask import Servers  # noqa: E402
from telemat.dask._workers import _sites  # noqa: E402

fewer = settings(max_examples=settings().max_examples // 4)
seeds = st.integers(0, 99)
block_bytes = st.sampled_from([32, 1 << 20, 1 << 20])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Not the shared server, since blocks stay resident from one test to the next."""
    server = ServerProcess(tmp_path_factory.mktemp("server"), devices="cpu")
    yield server.address
    server.stop()


@st.composite
def chunked(draw, shape, dtypes=DTYPES):
    """A NumPy array, and the same as a Dask array with uneven chunks."""
    a = np.asarray(whole_numbers(*shape, seed=draw(seeds), dtype=int))
    a = a.astype(draw(st.sampled_from(dtypes)))
    cuts = [sorted(draw(st.lists(st.integers(0, it), max_size=2))) for it in shape]
    chunks = [tuple(np.diff([0, *at, it]).tolist()) for at, it in zip(cuts, shape, strict=True)]
    return a, da.from_array(a, tuple(chunks))


def same(result, expected, **tolerance):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    computed = np.asarray(result.compute(scheduler="sync"))
    np.testing.assert_allclose(computed, expected, **{"rtol": 0} | tolerance, strict=True)


@settings(max_examples=settings().max_examples // 2)
@given(
    st.data(),
    arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=5, max_dims=3),
    block_bytes,
)
def test_sums(address, data, shapes, most):
    (a, x), (b, y) = (data.draw(chunked(it)) for it in shapes.input_shapes)
    gpus = Servers(address, block_bytes=most)
    same(gpus.add(x, y), np.asarray(a + b))
    number = data.draw(st.sampled_from([True, 2, 0.5]))
    same(gpus.add(number, x), np.asarray(number + a))


@settings(max_examples=settings().max_examples // 2)
@given(
    st.data(),
    arrays.mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=5, max_dims=1
    ),
    block_bytes,
)
def test_products(address, data, shapes, most):
    (a, x), (b, y) = (data.draw(chunked(it, DTYPES[1:])) for it in shapes.input_shapes)
    same(Servers(address, block_bytes=most).matmul(x, y), np.asarray(a @ b))


def test_a_product_with_many_blocks_along_its_inner_axis(address):
    a = np.ones((2, 4100), np.float16)  # A running float16 sum would stop at 2048.
    x = da.from_array(a, (1, 164))
    same(Servers(address).matmul(x, x.T), np.full((2, 2), 4100, np.float16))
    small = x.astype(np.int8)
    same(Servers(address).matmul(small, small.T, out_dtype="i4"), np.full((2, 2), 4100, np.int32))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", REDUCTIONS)
@fewer
@given(
    st.data(), arrays.array_shapes(min_dims=0, min_side=0, max_side=4), block_bytes, st.booleans()
)
def test_reductions_agree_with_one_servers(address, op, data, shape, most, keepdims):
    a, x = data.draw(chunked(shape))
    how = {"axis": data.draw(st.none() | arrays.valid_tuple_axes(len(shape))), "keepdims": keepdims}
    if op in ("var", "std"):
        how["ddof"] = data.draw(st.integers(0, 1))
    gpus = Servers(address, block_bytes=most)
    with telemat.connect(address) as gpu:
        try:
            expected = getattr(telemat, op)(gpu.asarray(a), **how).get()
        except telemat.InvalidArgumentError as failure:
            with raises(failure.reason, str(failure)):
                gpus.reduce(op, x, **how)
            return
    # Blocks are joined in another order, which rounds otherwise.
    rounds = op in ("mean", "var", "std", "norm", "prod") and expected.dtype.kind == "f"
    step = 8 * np.finfo(expected.dtype).eps if rounds else 0
    same(gpus.reduce(op, x, **how), expected, rtol=step)


@pytest.mark.parametrize("op", ["min", "max", "argmin", "argmax"])
def test_the_first_nan_wins_across_blocks(address, op):
    a = whole_numbers(6, 8)
    a[1, 6] = a[2, 1] = a[2, 7] = np.nan
    for axis in (None, 0, 1):
        result = Servers(address).reduce(op, da.from_array(a, (3, 4)), axis)
        same(result, np.asarray(getattr(np, op)(a, axis)))


def test_a_variance_far_from_zero(address):
    a = 1e9 + np.arange(12.0)
    same(Servers(address).reduce("var", da.from_array(a, 5)), np.var(np.arange(12.0)), rtol=1e-12)


def test_blocks_cross_the_wire_once(start_server, connect):
    server = start_server()
    a, b = whole_numbers(600, 800), whole_numbers(800, 600, seed=1)
    x, y, gpus = da.from_array(a, 200), da.from_array(b, 200), Servers(server.address)
    np.testing.assert_array_equal(gpus.matmul(x, y).compute(num_workers=4), a @ b)
    assert gpus.reduce("sum", x).compute() == a.sum()
    assert uploaded_bytes(connect(server)) // x.blocks[0, 0].nbytes == x.npartitions + y.npartitions


def test_blocks_are_resident_again_after_a_restart(start_server, connect):
    server = start_server()
    x, gpus = da.from_array(whole_numbers(600, 600), 200), Servers(server.address)
    expected = gpus.matmul(x, x).compute()
    server.restart()
    # As when the loss is noticed in the background, between two tasks.
    keeper = _sites[os.getpid(), gpus._access]._current[0]._session.keeper
    wait_for(lambda: keeper.connection.ask("GetStatus").instance != keeper.current.instance, True)
    keeper.renew(keeper.current)
    np.testing.assert_array_equal(gpus.matmul(x, x).compute(), expected)
    assert uploaded_bytes(connect(server)) // x.blocks[0, 0].nbytes == x.npartitions


def test_blocks_are_cut_by_the_type_that_they_are_widened_to(start_server):
    gpus = Servers(start_server(device_memory="24MiB").address, block_bytes=4 << 20)
    narrow = da.ones((2048, 2048), dtype="i1", chunks=-1)
    same(gpus.matmul(narrow, da.ones(2048)), np.full(2048, 2048.0))


def test_a_key_whose_data_has_changed_gets_the_new_answer(address):
    for value in (1, 2):
        x = da.from_array(np.full((300, 300), value), name="one name")
        assert Servers(address).reduce("sum", x).compute() == 90_000 * value


def test_mistakes_are_found_before_anything_runs(start_server):
    server = start_server()
    server.kill()
    gpus, x = Servers(server.address), da.ones((4, 3))
    with raises("SHAPE_MISMATCH", "float64[4, 3]"):
        gpus.matmul(x, x)
    with raises("BAD_DTYPE", "complex"):
        gpus.add(x, x * 1j)
    with raises("BAD_SHAPE", "compute_chunk_sizes"):
        gpus.reduce("sum", x[x > 0])
    with raises("BAD_VALUE", "median"):
        gpus.reduce("median", x)
    with raises("NO_SERVER", server.address, kind=ConnectionError):
        gpus.add(x, 1).compute()


def test_a_block_too_large_for_the_server_says_what_to_lower(start_server):
    address, x = start_server(device_memory="8MiB").address, da.ones((1500, 1500))
    with raises("OUT_OF_MEMORY", "block_bytes"):
        Servers(address).add(x, 1).compute()
    assert Servers(address, block_bytes=1 << 20).add(x, 1).compute(num_workers=2).min() == 2
