"""A bad job gets a clear error, and the server keeps serving.

The `client` fixture checks after each test that the server's memory is back where it was.
"""

import grpc
import numpy as np
import pytest
from programs import (
    add_node,
    leased,
    matmul_node,
    named,
    operand,
    program,
    reduce_node,
    split,
    transpose_node,
)
from protocol import message_class
from reference import assert_same
from refusals import details_of, refused
from rpc_client import header
from samples import seeded
from tensors import tensor_type

M = np.ones((2, 3), np.float32)
FLOAT32 = tensor_type("float32", [2])
UNKNOWN_FIELD = b"\xf8\x07\x01"  # Field 127, a varint.


def ones(*shape):
    return np.ones(shape, np.float32)


def data(**fields):
    return program([{"data": fields}])


def unary(node):
    return program([M], [node])


def add(a, b):
    return program([a, b], [add_node(0, 1)])


def matmul(a, b, **options):
    return program([a, b], [matmul_node(0, 1, **options)])


BAD_PROGRAMS = {
    "SHAPE_MISMATCH": {
        "add": add(M, ones(3, 2)),
        "add-empty": add(ones(0), ones(2)),
        "inner-sizes": matmul(M, M),
        "inner-sizes-transposed": matmul(M, ones(3, 4), transpose_a=True),
        "vectors": matmul(ones(3), ones(4)),
        "batches": matmul(ones(2, 3, 3), ones(4, 3, 3)),
        "no-axes": matmul(ones(), M),
    },
    "SIZE_MISMATCH": {
        "few-bytes": data(**FLOAT32, raw=bytes(7)),
        "many-bytes": data(**FLOAT32, raw=bytes(9)),
        "no-bytes": data(**FLOAT32),
        "few-floats": data(shape=[2, 2], floats=[1, 2, 3]),
        "many-ints": data(shape=[2], ints=[1, 2, 3]),
        "a-gigabyte-claimed": data(**tensor_type("uint8", [2**30]), raw=bytes(4)),
    },
    "BAD_SHAPE": {
        "negative": data(**tensor_type("int8", [-1]), raw=bytes(1)),
        "two-negatives": data(**tensor_type("int8", [-2, -2]), raw=bytes(4)),
        "nine-axes": data(**tensor_type("int8", [1] * 9), raw=bytes(1)),
        "count-wraps-to-0": data(**tensor_type("int8", [2**32, 2**32])),
        "bytes-wrap-to-8": data(**tensor_type("float64", [2**61 + 1]), raw=bytes(8)),
        "overflow-beside-empty": data(**tensor_type("int8", [0, 2**62, 2**62])),
        "result-overflows": matmul(ones(2**32, 0), ones(0, 2**32)),
    },
    "BAD_AXIS": {
        "too-high": unary(reduce_node("sum", 0, axes=[2])),
        "too-low": unary(reduce_node("sum", 0, axes=[-3])),
        "least-int32": unary(reduce_node("sum", 0, axes=[-(2**31)])),
        "repeated": unary(reduce_node("sum", 0, axes=[1, -1])),
        "transpose-repeated": unary(transpose_node(0, [0, 0])),
        "transpose-too-high": unary(transpose_node(0, [0, 2])),
        "transpose-too-few": unary(transpose_node(0, [0])),
    },
    "BAD_DTYPE": {
        "raw-without-dtype": data(shape=[2], raw=bytes(8)),
        "floats-for-integers": data(**tensor_type("int32", [1]), floats=[1.5]),
        "narrower-result": matmul(M, M.T, out_dtype="float16"),
        "integer-result": matmul(M, M.T, out_dtype="int32"),
    },
    "BAD_VALUE": {
        "int8": data(**tensor_type("int8", [1]), ints=[128]),
        "uint8": data(**tensor_type("uint8", [1]), ints=[-1]),
        "bool": data(**tensor_type("bool", [1]), ints=[2]),
        "scalar": add(np.int8([1]), 300),
        "negative-scalar": add(-1, np.uint8([1])),
    },
    "UNKNOWN_ENUM": {
        "dtype": data(dtype=99, shape=[1], raw=bytes(4)),
        "negative-dtype": data(dtype=-1, shape=[1], raw=bytes(4)),
        "dtype-valid-in-its-low-byte": data(dtype=256 + 9, shape=[1], raw=bytes(4)),
        "elementwise": unary({"operands": [0, 0], "elementwise": 999}),
        "reduction": unary({"operands": [0], "reduce": {"op": 999}}),
        "precision": program([M, M.T], [{"operands": [0, 1], "matmul": {"precision": 99}}]),
        "out-dtype": program([M, M.T], [{"operands": [0, 1], "matmul": {"out_dtype": 99}}]),
        "encoding": program([M], outputs=[(0, {"reply": 99})]),
    },
    "BAD_REQUEST": {
        "nothing": {},
        "no-operation": unary({"operands": [0]}),
        "unspecified-elementwise": unary({"operands": [0, 0], "elementwise": 0}),
        "unspecified-reduction": unary({"operands": [0], "reduce": {}}),
        "empty-operand": add(M, {}),
        "few-operands": unary(add_node(0, 0) | {"operands": [0]}),
        "many-operands": unary(add_node(0, 0) | {"operands": [0, 0, 0]}),
        "own-result": unary(add_node(0, 1)),
        "later-node": program([M], [add_node(0, 2), add_node(0, 0)]),
        "no-outputs": program([M], [add_node(0, 0)], []),
        "no-such-output": program([M], outputs=[2**32 - 1]),
        "sharded-reply": program([M], outputs=[(0, split({"reply": "ENCODING_RAW"}))]),
        "sharded-default-reply": program([M], outputs=[(0, split({}))]),
        "one-name-twice": program([M], outputs=[(0, named("x")), (0, named("x"))]),
    },
    "BAD_NAME": {
        "empty": program([M], outputs=[(0, named(""))]),
        "201-bytes": program([M], outputs=[(0, named("é" * 100 + "x"))]),
        "newline": program([M], outputs=[(0, named("a\nb"))]),
        "null": program([M], outputs=[(0, named("a\0b"))]),
    },
    "NAME_NOT_FOUND": {"operand": add(M, named("absent"))},
    "LEASE_GONE": {
        "operand": add(M, leased("0" * 32, 1)),
        "output": program([M], outputs=[(0, leased("0" * 32, 1))]),
    },
    "RESULT_TOO_LARGE": {
        "one": add(ones(1025, 1), ones(1025)),
        "together": program([ones(800, 1), ones(800)], [add_node(0, 1)], [2, 2]),
        "as-numbers": program(  # 2 MiB as float16, but 8 MiB as doubles.
            [np.ones((1024, 1), np.float16), np.ones(1024, np.float16)],
            [add_node(0, 1)],
            [(2, {"reply": "ENCODING_NUMBERS"})],
        ),
    },
    "LIMIT_EXCEEDED": {"4097-nodes": program([M], [add_node(0, 0)] * 4097)},
}


def assert_serving(client):
    assert_same(client.add(M, M), M + M)


@pytest.mark.parametrize(
    ("reason", "case"), [(reason, case) for reason, cases in BAD_PROGRAMS.items() for case in cases]
)
def test_a_bad_program(client, reason, case):
    with refused(reason):
        client.call("Execute", program=BAD_PROGRAMS[reason][case])
    assert client.names() == []
    assert_serving(client)


def test_messages_give_the_operation_and_the_shapes(client):
    with refused("SHAPE_MISMATCH", "add", "[2, 3]", "[4, 5]"):
        client.add(M, ones(4, 5))
    with refused("SHAPE_MISMATCH", "matmul", "[2, 3]", "[4, 5]"):
        client.matmul(M, ones(4, 5))
    with refused("BAD_AXIS", "mean", "7", "[2, 3]"):
        client.reduce("mean", M, axes=[7])
    with refused("RESULT_TOO_LARGE", "ownload"):
        client.add(ones(2000, 1), ones(2000))


@pytest.mark.parametrize(
    ("method", "fields", "reason"),
    [
        ("Add", {}, "BAD_REQUEST"),
        ("Add", {"a": operand(M)}, "BAD_REQUEST"),
        ("MatMul", {"b": operand(M)}, "BAD_REQUEST"),
        ("Reduce", {"a": operand(M)}, "BAD_REQUEST"),
        ("Reduce", {"a": operand(M), "op": 99}, "UNKNOWN_ENUM"),
        ("GetTensor", {}, "BAD_REQUEST"),
        ("DeleteTensor", {}, "BAD_REQUEST"),
    ],
)
def test_an_incomplete_call(client, method, fields, reason):
    with refused(reason):
        client.call(method, **fields)


@pytest.mark.parametrize("method", ["Add", "MatMul", "Reduce", "Execute"])
def test_a_job_for_a_device_that_is_not_there(client, device_count, method):
    for device in (device_count, 2**32 - 1):
        fields = {
            "Add": {"a": operand(M), "b": operand(M), "device": device},
            "MatMul": {"a": operand(M), "b": operand(M.T), "device": device},
            "Reduce": {"a": operand(M), "op": "REDUCE_OP_SUM", "device": device},
            "Execute": {"program": program([M], device=device)},
        }
        with refused("BAD_DEVICE", str(device)):
            client.call(method, **fields[method])
    assert_serving(client)


def test_an_upload_to_a_device_that_is_not_there(client, device_count):
    for device in (device_count, 2**32 - 1):
        with refused("BAD_DEVICE", str(device)):
            client.resident(M, device=device)


def test_an_upload_that_is_both_placed_and_sharded(client, lease):
    with refused("BAD_REQUEST"):
        client.send(header(leased(lease, 1), FLOAT32, device=0, shard=True), {"data": bytes(8)})


@pytest.mark.parametrize(
    "part",
    [
        pytest.param(lambda request: request, id="request"),
        pytest.param(lambda request: request.program, id="program"),
        pytest.param(lambda request: request.program.inputs[0].data, id="data"),
        pytest.param(lambda request: request.program.nodes[0], id="node"),
        pytest.param(lambda request: request.program.nodes[0].reduce.options, id="options"),
        pytest.param(lambda request: request.program.outputs[0], id="output"),
    ],
)
def test_a_field_from_a_newer_client(client, part):
    request = message_class("ExecuteRequest")(program=unary(reduce_node("sum", 0, axes=[0])))
    part(request).MergeFromString(UNKNOWN_FIELD)
    with refused("UNKNOWN_FIELD"):
        client.call_with_bytes("Execute", request.SerializeToString())


@pytest.mark.parametrize("method", ["Add", "MatMul", "Reduce", "Execute", "OpenLease", "GetTensor"])
def test_bytes_that_are_no_message(client, method):
    with refused("BAD_REQUEST"):
        client.call_with_bytes(method, b"\x0a\x7f\x01")
    assert_serving(client)


def test_damaged_requests_are_answered(client):
    nodes = [transpose_node(0), matmul_node(0, 1), reduce_node("sum", 2, axes=[0])]
    whole = message_class("ExecuteRequest")(program=program([M], nodes)).SerializeToString()
    rng = seeded("damage")
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        try:
            client.call_with_bytes("Execute", bytes(damaged))
        except grpc.RpcError as failure:
            assert details_of(failure).reason != "INTERNAL", damaged.hex()
    assert_serving(client)


def test_nothing_runs_if_a_later_node_is_bad(client):
    nodes = [add_node(0, 0), matmul_node(1, 1)]
    with refused("SHAPE_MISMATCH"):
        client.execute([M], nodes, [(1, named("early")), 2])
    assert client.names() == []
