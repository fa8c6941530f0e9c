"""The client infers what the server does, and refuses the same things in the same words."""

import grpc
import pytest
import telemat
from backends import BACKENDS
from google.protobuf import descriptor_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from protocol import files, message_class
from python_client import PACKAGE
from reference import REDUCTIONS
from reference_elementwise import BINARY, UNARY
from refusals import details_of
from telemat._inference import elementwise, infer, operation, product, reduction
from telemat._types import Number, TensorType

dtypes = st.integers(1, 10)
axes = st.integers(-4, 3)
lengths = st.sampled_from([1, 2, 3, 2, 1, 0])
shapes = st.lists(lengths, max_size=3).map(tuple)
odd_shapes = st.lists(st.sampled_from([1, 2, 3, 6, 0, -1, -2, 1 << 51]), max_size=3)
tensors = st.builds(TensorType, dtypes, shapes)
values = st.sampled_from(
    [False, True, 0, 1, -1, 3, 127, 128, 256, -(1 << 63), 0.0, 0.3, -2.5, 1e300]
)
numbers = values.map(Number.of)
types = st.fixed_dictionaries({"dtype": dtypes, "shape": odd_shapes})
ends = st.none() | st.integers(-4, 4)
ranges = st.fixed_dictionaries(
    {"start": ends, "stop": ends, "step": ends.filter(lambda it: it != 0)}
)


def node(name, field, *operands, **fields):
    made = st.fixed_dictionaries(fields).map(lambda it: operation(name, **{field: it}))
    return st.tuples(made, st.tuples(*operands))


def each_element(names, count):
    return st.tuples(
        st.sampled_from(names).map(elementwise), st.tuples(*[tensors | numbers] * count)
    )


axis_lists = st.lists(axes, max_size=3).map(tuple)
CASES = {
    "unary": each_element(UNARY, 1),
    "binary": each_element(BINARY, 2),
    "where": each_element(["where"], 3),
    "matmul": st.tuples(
        st.builds(product, st.sampled_from([0, 0, 0, 5, 9, 10])), st.tuples(tensors, tensors)
    ),
    "reduce": st.tuples(
        st.builds(reduction, st.sampled_from(REDUCTIONS), axis_lists, st.booleans()),
        st.tuples(tensors),
    ),
    "transpose": node("transpose", "transpose", tensors, axes=axis_lists),
    "astype": node("astype", "cast", tensors, dtype=dtypes),
    "reshape": node("reshape", "reshape", tensors, shape=odd_shapes),
    "slice": node(
        "slice", "slice", tensors.filter(lambda it: it.shape), ranges=st.lists(ranges, max_size=1)
    ),
    "broadcast_to": node("broadcast_to", "broadcast", tensors, shape=odd_shapes),
    "concatenate": node("concatenate", "concatenate", tensors, tensors, axis=st.integers(-2, 1)),
    "take": node("take", "take", tensors, tensors, axis=axes),
    "take_along_axis": node("take_along_axis", "take_along_axis", tensors, tensors, axis=axes),
    "full": node("full", "full", tensors | numbers, type=types),
    "arange": node("arange", "arange", numbers, numbers, numbers, dtype=st.integers(0, 10)),
    "uniform": node("uniform", "random", distribution=st.just(1), type=types),
    "topk": node("topk", "topk", tensors, k=st.integers(-1, 3), axis=axes, indices=st.booleans()),
    "segment_sum": node(
        "segment_sum",
        "segment_sum",
        tensors,
        tensors,
        segments=st.sampled_from([-1, 0, 2, 1 << 31]),
    ),
}


@pytest.fixture(scope="module")
def core(shared_servers):
    """Gives the type that the server's `explain` finds, or its reason and sentence."""
    with shared_servers.of(BACKENDS["cpu4"]).connect() as client:
        lease = client.call("OpenLease", ttl={"seconds": 600}).lease

        def operand(id, kind):
            if isinstance(kind, Number):
                return {"scalar": {f"{type(kind.value).__name__}_value": kind.value}}
            return {"ref": {"leased": {"lease": lease, "id": id}, "type": kind._asdict()}}

        def ask(what, kinds):
            node = message_class("Node").FromString(what.node)
            node.operands.extend(range(len(kinds)))
            inputs = [operand(*it) for it in enumerate(kinds)]
            program = {"inputs": inputs, "nodes": [node], "outputs": [{"value": len(kinds)}]}
            try:
                reply = client.call("Execute", program=program, explain=True)
            except grpc.RpcError as failure:
                return details_of(failure).reason, failure.details()
            return TensorType.decode(reply.results[0].data)

        yield ask
        client.release_everything()


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=settings().max_examples * 2)
@given(data=st.data())
def test_inference_agrees_with_core(core, case, data):
    what, kinds = data.draw(CASES[case])
    try:
        ours = infer(what, kinds)
    except telemat.Error as failure:
        ours = failure.reason, str(failure)
    theirs = core(what, kinds)
    # The server refuses a bad type as it decodes it, before it can name the operation.
    assert ours in (theirs, (theirs[0], f"{case}: {theirs[1]}"))


def test_every_pair_of_types_promotes_as_in_core(core):
    kinds = [TensorType(dtype, ()) for dtype in range(1, 11)] + list(map(Number.of, (True, 1, 1.0)))
    for pair in ((a, b) for a in kinds for b in kinds):
        assert infer(elementwise("add"), pair) == core(elementwise("add"), pair)


def test_the_packaged_descriptors_are_the_builds():
    """After changing a .proto file, copy build/share/telemat/telemat.protoset into the package."""
    raw = (PACKAGE / "telemat" / "telemat.protoset").read_bytes()
    packaged = descriptor_pb2.FileDescriptorSet.FromString(raw).file
    # Google's own files differ from one protoc to another.
    ours, built = (
        [it for it in each if it.package == "telemat.v1"] for each in (packaged, files())
    )
    assert ours == built
