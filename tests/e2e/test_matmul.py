"""Matrix products agree with NumPy, within the rounding that their arithmetic allows."""

import itertools

import numpy as np
import pytest
from reference import assert_product, assert_same
from samples import (
    LENGTHS,
    TRANSPOSES,
    broadcastable_to,
    factors,
    pick,
    random_array,
    random_shape,
    seeded,
    small_whole_numbers,
)
from tensors import BFLOAT16, DTYPES, FLOATS, from_data
from waiting import in_parallel


def check_product(client, a, b, **options):
    """Checks a @ b, with each operand stored as `options` say. Returns the methods used."""
    a = a.mT if options.get("transpose_a") and a.ndim > 1 else a
    b = b.mT if options.get("transpose_b") and b.ndim > 1 else b
    reply = client.matmul_reply(a, b, **options)
    assert_product(from_data(reply.result.data), a, b, **options)
    return list(reply.report.methods)


def test_random_shapes_batches_and_vectors(client):
    def check(case):
        rng = seeded(case)
        m, n, k = (pick(rng, (*LENGTHS, 65, 96)) for _ in range(3))
        batch = random_shape(rng, max_rank=3, max_elements=12)
        a_shape = (k,) if rng.random() < 0.15 else (*broadcastable_to(rng, batch), m, k)
        b_shape = (k,) if rng.random() < 0.15 else (*broadcastable_to(rng, batch), k, n)
        check_product(client, *factors(rng, case[1], a_shape, b_shape), **pick(rng, TRANSPOSES))

    in_parallel(check, itertools.product(range(30), DTYPES))


def test_mixed_types_are_promoted(client):
    def check(case):
        rng = seeded(case)
        (first, second), k = case
        check_product(client, random_array(rng, first, (9, k)), random_array(rng, second, (k, 5)))

    pairs = [
        *[("uint8", "int8"), ("bool", "int32"), ("int64", "int16"), ("int8", "float16")],
        *[("float16", BFLOAT16), (BFLOAT16, "int16"), ("int32", "float32"), ("float64", "float32")],
    ]
    in_parallel(check, itertools.product(pairs, (7, 100)))


@pytest.mark.parametrize(
    "mnk",
    [(1, 1, 1), (30, 30, 30), (320, 30, 512), (30, 512, 320), (131, 67, 257), (1, 509, 331)],
    ids=str,
)
def test_sizes_that_do_not_fill_tiles(client, mnk):
    m, n, k = mnk

    def check(case):
        dtype, transposes = case
        check_product(client, *factors(seeded(case, mnk), dtype, (m, k), (k, n)), **transposes)

    in_parallel(check, itertools.product(DTYPES, TRANSPOSES))


@pytest.mark.parametrize("size", [320, 512])
def test_square_products_of_whole_numbers_are_exact(client, size):
    def check(dtype):
        a, b = small_whole_numbers(seeded(size), np.float64, (2, size, size))
        assert np.array_equal(client.matmul(a.astype(dtype), b.astype(dtype)), a @ b)

    in_parallel(check, ("int32", "float32", "float64"))


def test_fractions_survive_a_tiled_product(client, backend):
    def check(dtype):
        a, b = np.full((30, 40), 0.5, dtype), np.full((40, 20), 0.25, dtype)
        reply = client.matmul_reply(a, b)
        assert_same(from_data(reply.result.data), np.full((30, 20), 5, dtype))
        assert backend.kind != "cuda" or "tiled" in reply.report.methods

    in_parallel(check, FLOATS)


@pytest.mark.parametrize("precision", [None, "full", "native"])
@pytest.mark.parametrize("size", [16, 512])
def test_precision_is_not_lowered_unasked(client, size, precision):
    """1024.5 has 12 significant bits, one more than tf32 keeps."""
    identity = np.eye(size, dtype=np.float32)
    assert_same(client.matmul(1024.5 * identity, identity, precision=precision), 1024.5 * identity)


def test_the_environment_does_not_lower_precision(client_with):
    client = client_with(env={"NVIDIA_TF32_OVERRIDE": "1", "CUBLAS_EMULATE_DOUBLE_PRECISION": "1"})
    for dtype, value in ((np.float32, 1024.5), (np.float64, 1 + 2.0**-52)):
        identity = np.eye(512, dtype=dtype)
        assert_same(client.matmul(value * identity, identity), value * identity)


@pytest.mark.parametrize("precision", ["full", "native", "fast", "tf32"])
def test_precisions_keep_their_bounds(client, precision):
    def check(case):
        dtype, (m, n, k) = case
        check_product(client, *factors(seeded(case), dtype, (m, k), (k, n)), precision=precision)

    shapes = [(5, 9, 30), (256, 128, 192), (131, 67, 257)]
    in_parallel(check, itertools.product(("float32", "float64", "int32"), shapes))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [("int8", "int32"), ("float16", "float32"), ("bfloat16", "float32")]
)
def test_wider_results(client, dtype, out_dtype):
    def check(case):
        (batch, m, n, k), transposes = case
        a, b = factors(seeded(case), dtype, (*batch, m, k), (k, n))
        check_product(client, a, b, out_dtype=out_dtype, **transposes)

    shapes = [((), 3, 5, 7), ((), 128, 96, 256), ((), 131, 67, 257), ((3,), 72, 68, 100)]
    shapes += [((), 8, 65540, 8)]  # cuBLASLt may refuse int8 with so many columns.
    in_parallel(check, itertools.product(shapes, TRANSPOSES))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_accumulate_in_float32(client, dtype):
    ones = np.ones((8, 8192), dtype)
    assert_same(client.matmul(ones, ones, transpose_b=True), np.full((8, 8), 8192, dtype))


def test_empty_products(client):
    def check(case):
        (a_shape, b_shape), dtype = case
        client.add(np.ones(8192, dtype), np.ones(8192, dtype))  # Leave no zeros lying about.
        zeros = np.zeros((np.ones(a_shape) @ np.ones(b_shape)).shape, dtype)
        assert_same(client.matmul(np.ones(a_shape, dtype), np.ones(b_shape, dtype)), zeros)

    shapes = [((3, 0), (0, 4)), ((100, 0), (0, 80)), ((0,), (0,)), ((2, 3, 0), (0,))]
    shapes += [((0, 5), (5, 4)), ((100, 70), (70, 0)), ((0, 3, 5), (5, 4))]
    in_parallel(check, itertools.product(shapes, DTYPES))


def test_nan_and_infinity_reach_only_their_rows(client):
    def check(case):
        dtype, size = case
        a, b = factors(seeded(case), dtype, (size, size + 3), (size + 3, size + 1))
        a[1, -1], a[2, 0], b[0, 0] = np.nan, np.inf, 0
        check_product(client, a, b)

    in_parallel(check, itertools.product(FLOATS, (13, 101)))


def test_more_than_65535_rows_columns_or_batches(client):
    def check(case):
        shapes, dtype = case
        check_product(client, *factors(seeded(case), dtype, *shapes))

    shapes = [((70001, 3), (3, 2)), ((2, 3), (3, 70001)), ((2, 70001), (70001, 3))]
    shapes += [((66001, 2, 3), (66001, 3, 1)), ((2, 2), (66001, 2, 2))]
    in_parallel(check, itertools.product(shapes, ("int32", "float32")))


def test_more_than_65535_tiles_of_rows(client):
    tall = client.resident(small_whole_numbers(seeded("tall"), "int8", (65536 * 64 + 70, 1)))
    product = {"leased": tall["leased"] | {"id": 2}}
    client.matmul_reply(tall, np.int8([[1, -2]]), product)
    assert_same(client.download(product), client.download(tall) * np.int8([1, -2]))


@pytest.mark.parametrize(
    ("dtype", "size", "options", "method"),
    [
        ("float32", 64, {}, "tiled"),
        ("float32", 128, {}, "cublaslt"),
        ("float64", 128, {}, "cublaslt"),
        ("float16", 128, {}, "cublaslt"),
        ("bfloat16", 128, {}, "cublaslt"),
        ("int8", 256, {"out_dtype": "int32", "transpose_b": True}, "cublaslt"),
        ("int8", 255, {"out_dtype": "int32"}, "tiled"),
        ("int32", 128, {}, "tiled"),
    ],
)
def test_the_report_names_the_method(client, backend, dtype, size, options, method):
    a, b = factors(seeded(dtype, size), dtype, (size, size), (size, size))
    methods = check_product(client, a, b, **options)
    assert len(methods) == len(set(methods))
    if backend.kind == "cuda":
        assert {"cublaslt", "tiled"} & set(methods) == {method}
    else:
        assert "cublaslt" not in methods
