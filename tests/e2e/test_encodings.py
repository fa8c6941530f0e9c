"""Tensors as typed lists of numbers, and the rest of what a job's reply holds."""

import numpy as np
import pytest
from programs import operand
from reference import assert_same
from tensors import DTYPES, FLOATS, dtype_number, from_data, tensor_type
from waiting import in_parallel


def test_numbers_are_answered_with_numbers(client):
    a = {"data": {"shape": [2, 2], "floats": [1, 2, 3, 4]}}
    b = {"data": {"shape": [2], "ints": [10, 20]}}
    total = client.call("Add", a=a, b=b).result.data
    assert (total.dtype, total.shape) == (dtype_number("float64"), [2, 2])
    assert (total.floats, total.ints, total.raw) == ([11, 22, 13, 24], [], b"")
    product = client.call("MatMul", a=b, b=b).result.data
    assert (product.dtype, product.shape, product.ints) == (dtype_number("int64"), [], [500])


def test_one_operand_as_numbers_is_enough(client):
    reply = client.call("Add", a=operand(np.int32([1, 2])), b={"data": {"ints": [5]}})
    assert reply.result.data.ints == [6, 7]


def test_every_type_as_numbers_in_both_directions(client):
    def check(dtype):
        if dtype in FLOATS:
            field, numbers = "floats", [0.1, -2.5, 1000.3]
        elif dtype == np.bool_:
            field, numbers = "ints", [0, 1, 1]
        else:
            field, numbers = "ints", [np.iinfo(dtype).min, 1, np.iinfo(dtype).max]
        array = np.array(numbers, dtype)
        given = {"data": tensor_type(dtype, [3]) | {field: numbers}}
        (raw,) = client.execute([given], outputs=[(0, {"reply": "ENCODING_RAW"})])
        assert_same(from_data(raw.data), array)
        (listed,) = client.execute([array], outputs=[(0, {"reply": "ENCODING_NUMBERS"})])
        assert list(getattr(listed.data, field)) == array.tolist()
        assert listed.data.raw == b""

    in_parallel(check, DTYPES)


def test_integers_may_be_given_for_a_float_type(client):
    given = {"data": tensor_type("float32", [2]) | {"ints": [1, -2]}}
    assert client.call("Add", a=given, b=given).result.data.floats == [2, -4]


def test_a_reply_reports_on_its_job(client):
    matrix = np.ones((512, 512), np.float32)
    reply = client.matmul_reply(matrix, matrix)
    assert reply.instance == client.call("GetStatus").instance != ""
    assert reply.report.device < len(client.status().devices)
    assert reply.report.compute_seconds > 0
    assert reply.report.transfer_seconds > 0
    assert reply.report.queue_seconds >= 0
    assert reply.report.methods


@pytest.mark.parametrize("size_bytes", [3 * 2**20, 4 * 2**20 - 2**17])
def test_inline_results_up_to_the_stock_message_limit(client, size_bytes):
    array = np.ones(size_bytes // 4, np.float32)
    assert_same(client.add(array, array), array + array)
