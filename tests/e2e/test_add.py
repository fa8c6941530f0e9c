"""Addition agrees with NumPy bit for bit."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import reference
from programs import leased
from reference import assert_same
from samples import broadcastable_to, random_array, random_shape, seeded
from tensors import DTYPES, FLOATS, INTEGERS, tensor_type
from waiting import in_parallel


def check_add(client, a, b):
    assert_same(client.add(a, b), reference.add(a, b))


def test_every_pair_of_types(client):
    def check(pair):
        rng = seeded(pair)
        check_add(client, *(random_array(rng, dtype, (30, 37)) for dtype in pair))

    in_parallel(check, itertools.product(DTYPES, repeat=2))


def test_random_broadcasts(client):
    def check(case):
        rng = seeded(case)
        shape = random_shape(rng, max_rank=8)
        a, b = (random_array(rng, case[1], broadcastable_to(rng, shape)) for _ in range(2))
        check_add(client, a, b)

    in_parallel(check, itertools.product(range(25), DTYPES))


@pytest.mark.parametrize("scalar", [True, 100, 0.1], ids=repr)
def test_scalars_do_not_widen(client, scalar):
    def check(dtype):
        array = random_array(seeded(dtype), dtype, (5, 7))
        check_add(client, array, scalar)
        check_add(client, scalar, array)

    in_parallel(check, DTYPES)


def test_two_scalars_take_the_default_types(client):
    in_parallel(lambda pair: check_add(client, *pair), [(2, 3), (2, 0.5), (True, True), (True, -4)])


def test_a_large_integer_scalar_is_not_rounded(client):
    assert_same(client.add(np.array([1, -1]), 2**62 + 1), np.array([2**62 + 2, 2**62]))


def test_a_tensor_with_no_axes_does_widen(client):
    assert_same(client.add(np.int8([127]), np.array(1, np.int64)), np.int64([128]))


def test_integers_wrap(client):
    def check(dtype):
        limits = np.iinfo(dtype)
        total = client.add(np.array([limits.max], dtype), np.array([1], dtype))
        assert_same(total, np.array([limits.min], dtype))

    in_parallel(check, INTEGERS[1:])


def test_special_floats(client):
    def check(dtype):
        limits = ml_dtypes.finfo(dtype)
        edges = [0, 1, limits.eps / 2, limits.smallest_subnormal, limits.tiny, limits.max, np.inf]
        values = np.array([sign * float(x) for x in edges for sign in (1, -1)] + [np.nan], dtype)
        check_add(client, values[:, None], values)

    in_parallel(check, FLOATS)


def test_any_byte_but_zero_is_true(client):
    odd = {"data": tensor_type("bool", [4]) | {"raw": bytes([0, 1, 2, 255])}}
    assert_same(client.add(odd, np.zeros(4, np.int8)), np.int8([0, 1, 1, 1]))
    assert_same(client.add(odd, odd), np.array([False, True, True, True]))
    assert_same(client.reduce("sum", odd), np.int64(3))
    assert_same(client.reduce("argmax", odd), np.int64(1))
    assert_same(client.matmul(odd, np.array([False, False, True, False])), np.True_)


def test_awkward_shapes(client):
    def check(case):
        dtype, shapes = case
        rng = seeded(case)
        check_add(client, *(random_array(rng, dtype, shape) for shape in shapes))

    same = [(), (1, 1), (30, 30), (320, 512), (512, 320), (509, 331), (70001, 3), (0,), (3, 0, 2)]
    pairs = [(shape, shape) for shape in same]
    pairs += [((70001, 1), (3,)), ((66000, 2, 1), (1, 2)), ((0, 1), (5,)), ((), (0, 4))]
    pairs += [((2, 1) * 4, (1, 3) * 4)]
    in_parallel(check, itertools.product(("int8", "float16", "float32"), pairs))


def test_matrices_too_large_for_a_message(client, lease):
    rng = seeded("resident")
    a, b = (random_array(rng, "float32", (2053, 2039)) for _ in range(2))
    client.add(client.resident(a), client.resident(b), leased(lease, 1))
    assert_same(client.download(leased(lease, 1)), a + b)
