"""Products with sharded operands meet the same bounds as those of whole ones."""

import itertools

import numpy as np
import pytest
from backends import on_several_devices
from placement import layout, placed
from programs import matmul_node, named, transpose_node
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
from tensors import BFLOAT16, DTYPES
from waiting import in_parallel

pytestmark = on_several_devices(host_too=True)

BOTH = ("sharded", "sharded")
PLACES = [BOTH, ("sharded", "inline"), ("inline", "sharded"), ("sharded", 1), (1, "sharded")]


def check_product(client, a, b, places=BOTH, **options):
    """Checks a @ b, with each operand stored as `options` say and then put in its place."""
    a = a.mT if options.get("transpose_a") and a.ndim > 1 else a
    b = b.mT if options.get("transpose_b") and b.ndim > 1 else b
    operands = placed(client, a, places[0]), placed(client, b, places[1])
    assert_product(client.matmul(*operands, **options), a, b, **options)


def test_every_type_and_transpose(client):
    def check(case):
        dtype, transposes, (m, n, k) = case
        check_product(client, *factors(seeded(case), dtype, (m, k), (k, n)), **transposes)

    in_parallel(check, itertools.product(DTYPES, TRANSPOSES, [(13, 9, 30), (131, 67, 301)]))


@pytest.mark.parametrize("places", PLACES, ids=lambda places: f"{places[0]}-{places[1]}")
def test_tall_wide_deep_and_tiny_products(client, places):
    def check(case):
        (m, n, k), transposes = case
        a, b = factors(seeded(case), "float32", (m, k), (k, n))
        check_product(client, a, b, places, **transposes)

    shapes = [(1001, 7, 30), (7, 1001, 30), (7, 9, 1001), (260, 261, 259), (2, 3, 2), (1, 1, 5)]
    in_parallel(check, itertools.product(shapes, TRANSPOSES))


def test_vectors(client):
    def check(case):
        shapes, places, transposes = case
        check_product(client, *factors(seeded(case), "float32", *shapes), places, **transposes)

    shapes = [((301,), (301,)), ((67, 301), (301,)), ((301,), (301, 67)), ((5, 9, 30), (30,))]
    shapes += [((30,), (5, 30, 9))]
    in_parallel(check, itertools.product(shapes, PLACES, (TRANSPOSES[0], TRANSPOSES[-1])))


def test_random_shapes_and_batches(client):
    def check(case):
        rng = seeded(case)
        m, n, k = (pick(rng, (*LENGTHS, 65, 96)) for _ in range(3))
        batch = random_shape(rng, 1, 3, max_elements=16)
        a_shape, b_shape = ((*broadcastable_to(rng, batch), *own) for own in ((m, k), (k, n)))
        a, b = factors(rng, case[1], a_shape, b_shape)
        check_product(client, a, b, pick(rng, PLACES), **pick(rng, TRANSPOSES))

    in_parallel(check, itertools.product(range(30), ("int32", "float16", "float32")))


def test_the_sharded_axis_in_any_role_in_a_batch(client):
    def check(orders):
        rng = seeded(orders)
        a, b = factors(rng, "int32", (5, 7, 9), (5, 9, 6))
        inputs = [
            client.sharded(array.transpose(np.argsort(order)))
            for array, order in zip((a, b), orders, strict=True)
        ]
        nodes = [transpose_node(0, orders[0]), transpose_node(1, orders[1]), matmul_node(2, 3)]
        assert_product(client.evaluate(inputs, nodes)[0], a, b)

    in_parallel(check, itertools.product(itertools.permutations(range(3)), repeat=2))


def test_mixed_types_are_promoted(client):
    def check(case):
        (first, second), transposes = case
        rng = seeded(case)
        a, b = random_array(rng, first, (9, 100)), random_array(rng, second, (100, 5))
        check_product(client, a, b, **transposes)

    pairs = [("uint8", "int8"), ("bool", "int32"), ("float16", BFLOAT16), ("int32", "float32")]
    in_parallel(check, itertools.product(pairs, TRANSPOSES))


def test_wider_results(client):
    def check(case):
        (dtype, out_dtype), (m, n, k), transposes = case
        a, b = factors(seeded(case), dtype, (m, k), (k, n))
        check_product(client, a, b, out_dtype=out_dtype, **transposes)

    types = [("int8", "int32"), ("float16", "float32"), ("bfloat16", "float32")]
    in_parallel(check, itertools.product(types, [(5, 3, 7), (288, 96, 512)], TRANSPOSES))


@pytest.mark.parametrize("columns", [1, 13, 96])
def test_the_gram_matrix_of_a_tall_table(client, columns):
    def check(dtype):
        table = factors(seeded(dtype, columns), dtype, (columns, 2003), ())[0].T
        ref = client.sharded(table)
        assert_product(client.matmul(ref, ref, transpose_a=True), table, table, transpose_a=True)

    in_parallel(check, DTYPES)


def test_every_row_counts_once_in_a_gram_matrix(client):
    table = small_whole_numbers(seeded("gram"), "float32", (40_009, 80))
    nodes = [transpose_node(0), matmul_node(1, 0)]
    assert_same(client.evaluate([client.sharded(table)], nodes)[0], table.T @ table)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_partial_products_of_halves_are_float32(client, dtype):
    def check(case):
        size, transpose_a = case
        a, b = np.zeros((size, 512), dtype), np.ones((512, size), dtype)
        a[0, :256], a[0, 256:] = 2**15, -(2**15)  # Each shard's part overflows float16.
        a[1, [0, 1, -1]] = 2048, 1, -2048  # The first shard's part rounds to 2048.
        expected = np.zeros((size, size), dtype)
        expected[1] = 1
        operands = client.sharded(a.T if transpose_a else a), client.sharded(b)
        assert_same(client.matmul(*operands, transpose_a=transpose_a), expected)

    in_parallel(check, itertools.product((8, 80), (False, True)))


def test_partial_products_of_bools_are_joined_by_or(client):
    """256 true terms would wrap to zero in a byte."""
    ones = client.sharded(np.ones((256, 3), bool))
    assert_same(client.matmul(ones, ones, transpose_a=True), np.ones((3, 3), bool))


@pytest.mark.parametrize("transposes", TRANSPOSES, ids=["nn", "nt", "tn", "tt"])
def test_precision_is_not_lowered_unasked(client, transposes):
    """1024.5 has 12 significant bits, one more than tf32 keeps."""
    identity = np.eye(512, dtype=np.float32)
    operands = client.sharded(1024.5 * identity), client.sharded(identity)
    assert_same(client.matmul(*operands, **transposes), 1024.5 * identity)


def test_empty_products(client):
    table = client.sharded(np.ones((9, 5), np.float32))
    assert_same(client.matmul(table, np.ones((5, 0), np.float32)), np.ones((9, 0), np.float32))
    assert_same(client.matmul(np.ones((0, 9), np.float32), table), np.ones((0, 5), np.float32))


@pytest.mark.parametrize("where", ["inline", "sharded", 1])
def test_the_product_is_sharded_like_its_tall_left_operand(client, where):
    a, b = factors(seeded(where), "float32", (2003, 96), (96, 80))
    ref = client.sharded(a)
    result = client.matmul_reply(ref, placed(client, b, where), named("product")).result
    assert layout(result) == layout(client.info(ref))
    assert_product(client.download(named("product")), a, b)
