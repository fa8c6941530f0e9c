"""A bias and a floor after a product give the bits of separate jobs, in the product's launch."""

import numpy as np
import pytest
from formulas import Input, apply, matmul
from runner import launches
from samples import random_array, seeded
from tensors import BFLOAT16, FLOATS

SHAPES = [(5, 7, 9), (64, 64, 64), (136, 200, 264), (257, 131, 67), (1, 512, 304), (300, 1, 80)]
TYPES = [(dtype, None) for dtype in (*map(str, FLOATS), "int32", "int8")]
TYPES += [("int8", "int32"), ("float16", "float32")]


def layer(dtype, m, n, k, out_dtype=None, special=False):
    rng = seeded("layer", m, n, k)
    a, b = random_array(rng, dtype, (m, k)), random_array(rng, dtype, (k, n))
    bias = random_array(rng, out_dtype or dtype, (n,))
    if special:
        a[m // 2, 0], a[0, -1], b[0, -1] = np.nan, np.inf, -np.inf
        bias[1:4] = np.nan, np.inf, -np.inf
    return Input(a), Input(b, whole=True), Input(bias, whole=True)


def endings(bias, floors=(0, 3)):
    """Functions of a product."""
    result = [lambda p: p + bias, lambda p: apply("maximum", 0, bias + p)]
    for floor in floors:
        result.append(lambda p, floor=floor: apply("maximum", p, floor))
        result.append(lambda p, floor=floor: apply("maximum", p + bias, floor))
    return result


def check_endings(runner, product, functions):
    """NumPy applies each to the product that the server gives in a job of its own."""
    alone = runner.stored(product)
    product.assert_is(alone.array)
    for function in functions:
        function(alone).assert_is(runner.evaluate(function(product))[0])


@pytest.mark.parametrize(("dtype", "out_dtype"), TYPES)
def test_the_same_bits_as_separate_jobs(runner, dtype, out_dtype):
    for shape in SHAPES:
        a, b, bias = layer(dtype, *shape, out_dtype)
        check_endings(runner, matmul(a, b, out_dtype), endings(bias))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nans_and_infinities_pass_through(runner, dtype):
    for shape in (SHAPES[0], SHAPES[2]):
        a, b, bias = layer(dtype, *shape, special=True)
        check_endings(runner, a @ b, endings(bias, (0, -0.1, -np.inf, np.nan)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_large_products(runner, dtype):
    """For some of these shapes, cuBLASLt would pick another algorithm if it had an epilogue."""
    if not runner.on_gpu:
        pytest.skip("only a GPU has a choice of algorithms")
    for shape in ((1024, 1024, 1024), (128, 128, 32_768), (2048, 72, 520), (8, 4096, 4096)):
        a, b, bias = layer(dtype, *shape)
        check_endings(runner, a @ b, endings(bias, (0,)))


@pytest.mark.parametrize("dtype", ["float32", BFLOAT16], ids=str)
def test_other_forms_of_product(runner, dtype):
    a, b, bias = layer(dtype, 136, 72, 72)
    products = [a.T @ a, a @ b.T, a.reshape(2, 68, 72) @ b, bias @ b, b @ bias, a[:, :0] @ b[:0]]
    for product in products:
        check_endings(runner, product, endings(bias, (1,)))


def test_endings_that_are_not_a_bias_and_a_floor(runner):
    a, b, bias = layer("float32", 96, 96, 96)
    functions = [
        lambda p: apply("maximum", p + bias.reshape(96, 1), 0),
        lambda p: apply("maximum", p + bias[::-1], 0),
        lambda p: apply("maximum", p + bias[:1], 0),
        lambda p: apply("maximum", p + bias.astype("float64"), 0),
        lambda p: apply("maximum", p.T + bias, 0),
        lambda p: apply("maximum", p + a, bias),
        lambda p: apply("maximum", p, 0) + bias,
        lambda p: apply("maximum", apply("maximum", p, 1), 0),
        lambda p: apply("maximum", p + bias, 0) - p,
        lambda p: p + bias + bias,
        lambda p: p + bias.broadcast_to(2, 1, 96),
        lambda p: p + p.reduce("max", 0),
    ]
    check_endings(runner, a @ b, functions)


def test_a_product_that_is_also_an_output_is_left_plain(runner):
    a, b, bias = layer("int32", 70, 80, 90)
    product = a @ b
    runner.check(product, product + bias, apply("maximum", product + bias, 0))


@pytest.mark.parametrize("dtype", [*map(str, FLOATS), "int32"])
def test_one_launch(runner, dtype):
    for shape in (SHAPES[0], SHAPES[2]):
        a, b, bias = layer(dtype, *shape)
        for function in endings(bias):
            reply = runner.explain(function(a @ b))
            assert (launches(reply), launches(reply, "matmul")) == (1, 1)
