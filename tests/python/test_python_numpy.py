"""Values, shapes and types are NumPy's, through a real server."""

import operator

import numpy as np
import pytest
import telemat
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from python_client import DTYPES, raises, whole_numbers
from reference import REDUCTIONS, assert_product, assert_reduction, assert_same
from reference_elementwise import BINARY, UNARY, astype, elementwise

SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
NUMBERS = st.booleans() | st.integers(-300, 300) | st.floats(-1e3, 1e3)
OPERATORS = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"divide": operator.truediv, "power": operator.pow, "negative": operator.neg, "abs": abs},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "greater": operator.gt},
    **{"less_equal": operator.le, "greater_equal": operator.ge},
}


@st.composite
def arrays(draw, shape=SHAPES, tame=False):
    """Tame floats are far from overflow, so that the bounds on sums hold."""
    dtype = draw(st.sampled_from([*DTYPES, np.dtype(telemat.bfloat16)]))
    drawn = np.dtype("f4") if dtype == telemat.bfloat16 else dtype
    elements = st.integers(-32, 32).map(lambda it: it / 16) if tame and drawn.kind == "f" else None
    with np.errstate(all="ignore"):
        return draw(hnp.arrays(drawn, shape, elements=elements)).astype(dtype)


def read(x):
    """Also checks that the type and shape were known beforehand."""
    assert isinstance(x, telemat.Array)
    values = np.asarray(x)
    assert (x.dtype, x.shape, x.nbytes) == (values.dtype, values.shape, values.nbytes)
    return values


def assert_agree(ours, numpys):
    """Both give the same, or both refuse."""
    try:
        expected = numpys()
    except (TypeError, ValueError, IndexError, OverflowError):
        with pytest.raises(telemat.InvalidArgumentError):
            read(ours())
        return
    expected(read(ours())) if callable(expected) else assert_same(read(ours()), expected)


@pytest.mark.parametrize("op", [*UNARY, *BINARY, "where"])
@given(data=st.data())
def test_elementwise(gpu, op, data):
    count = 1 if op in UNARY else 2 if op in BINARY else 3
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, min_side=0))
    lazy = data.draw(st.integers(0, count - 1))
    given = [
        data.draw(arrays(shape) if at == lazy else arrays(shape) | NUMBERS)
        for at, shape in enumerate(shapes.input_shapes)
    ]
    # NumPy finds a negative power only if there is an element to raise.
    assume(op != "power" or all(np.size(it) for it in given))
    operands = [gpu.asarray(it) if at == lazy else it for at, it in enumerate(given)]
    ways = [getattr(telemat, op), getattr(np, op), OPERATORS.get(op, getattr(np, op))]
    function = data.draw(st.sampled_from(ways))
    assert_agree(lambda: function(*operands), lambda: elementwise(op, *given))


@pytest.mark.parametrize("op", REDUCTIONS)
@given(a=arrays(tame=True), keepdims=st.booleans(), data=st.data())
def test_reductions(gpu, op, a, keepdims, data):
    axes = data.draw(st.none() | hnp.valid_tuple_axes(a.ndim, min_size=min(a.ndim, 1)))
    assume(op != "prod" or a.size <= 8)
    function = getattr(data.draw(st.sampled_from([telemat, np])), op, getattr(telemat, op))

    def ours():
        return function(gpu.asarray(a), axis=axes or None, keepdims=keepdims)

    if ("min" in op or "max" in op) and 0 in [a.shape[it] for it in axes or range(a.ndim)]:
        with raises("EMPTY_REDUCTION"):
            ours()
        return
    assert_reduction(read(ours()), op, a, axes or (), keepdims)


@given(data=st.data())
def test_products(gpu, data):
    shapes = hnp.mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=2, min_side=0
    )
    a, b = (data.draw(arrays(shape, tame=True)) for shape in data.draw(shapes).input_shapes)
    ways = [
        lambda: gpu.asarray(a) @ b,
        lambda: a @ gpu.asarray(b),
        lambda: np.matmul(gpu.asarray(a), gpu.asarray(b)),
    ]
    assert_product(read(data.draw(st.sampled_from(ways))()), a, b)


@given(a=arrays(), dtype=st.sampled_from(DTYPES))
def test_casts(gpu, a, dtype):
    assert_same(read(gpu.asarray(a).astype(dtype)), astype(a, dtype))


INDEX_PARTS = st.one_of(
    st.integers(-4, 3),
    st.builds(slice, *[st.none() | st.integers(-5, 5)] * 3),
    st.sampled_from([None, ...]),
)


@given(
    shape=SHAPES,
    parts=st.lists(INDEX_PARTS, max_size=4),
    picks=st.none() | hnp.arrays("i4", hnp.array_shapes(max_dims=2), elements=st.integers(-2, 1)),
    at=st.integers(0, 4),
    lazy=st.booleans(),
)
def test_square_brackets(gpu, shape, parts, picks, at, lazy):
    # With nothing to pick, NumPy's releases differ on whether an index is checked.
    assume(
        picks is None
        or 0 not in shape
        and not any(isinstance(it, slice) and it != slice(None) for it in parts)
    )
    a = np.arange(np.prod(shape), dtype="i2").reshape(shape)

    def key(indices):
        return tuple(parts) if picks is None else (*parts[:at], indices, *parts[at:])

    ours = key(gpu.asarray(picks) if lazy and picks is not None else picks)
    assert_agree(lambda: gpu.asarray(a)[ours], lambda: a[key(picks)])


AXIS = st.integers(-3, 2)
ARRANGEMENTS = {
    "reshape": lambda draw: (draw(st.lists(st.sampled_from([-1, 1, 2, 3, 4]), max_size=3)),),
    "transpose": lambda draw: (draw(st.none() | st.lists(AXIS, max_size=3)),),
    "swapaxes": lambda draw: (draw(AXIS), draw(AXIS)),
    "expand_dims": lambda draw: (draw(AXIS | st.tuples(AXIS, AXIS)),),
    "squeeze": lambda draw: (draw(st.none() | st.tuples(AXIS)),),
    "broadcast_to": lambda draw: (draw(SHAPES),),
    "ravel": lambda draw: (),
    "matrix_transpose": lambda draw: (),
    "zeros_like": lambda draw: (),
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
@given(a=arrays(), data=st.data())
def test_arrangements(gpu, name, a, data):
    function, arguments = getattr(np, name), ARRANGEMENTS[name](data.draw)
    assert_agree(lambda: function(gpu.asarray(a), *arguments), lambda: function(a, *arguments))


@given(shape=SHAPES, dtypes=st.lists(st.sampled_from(DTYPES), min_size=1, max_size=3), axis=AXIS)
def test_joins(gpu, shape, dtypes, axis):
    parts = [whole_numbers(*shape, seed=seed, dtype=it) for seed, it in enumerate(dtypes)]
    for join in (np.concatenate, np.stack):
        ours = [gpu.asarray(parts[0]), *parts[1:]]
        assert_agree(lambda: join(ours, axis=axis), lambda: join(parts, axis=axis))  # noqa: B023


A = whole_numbers(5, 4)
LABELS = np.array([2, 0, 2, 1, 0])
FORMULAS = {
    "clip": lambda x: np.clip(x, -1, 2),
    "clip beyond the type": lambda x: (
        x.astype("i1").clip(-300, 2) + np.clip(x.astype("i1"), 0, 300)
    ),
    "order": lambda x: np.reshape(x, -1, order="C") * x.itemsize,
    "square": lambda x: np.square(x) + np.square(x > 0),
    "dot": lambda x: np.dot(x.T, A) + np.dot(x[0], 2),
    "norm": lambda x: np.linalg.norm(x * 0 + 2, axis=1),
    "bools": lambda x: ~((x > 0) & (A < 2)) | ((A > 1) & (x < 3)) ^ (x == 0),
    "no axes": lambda x: x.astype("i1").sum(axis=()),
    "a narrow sum": lambda x: (x * 40).astype("i1").sum(0, np.int8),
    "a wide mean": lambda x: x[:4].mean(axis=0, dtype=np.float64),
    "ddof": lambda x: x[:2].var(axis=0, ddof=1),
    "take": lambda x: np.take(x, [3, 19, -1]),
    "take nothing": lambda x: x[[]],
    "take_along_axis": lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    "a computed index": lambda x: x[x[:, 0].argmax()],
    "a NumPy scalar": lambda x: np.float64(2) * x + np.int8(1),
    "a list": lambda x: x + [1, 2, 3, 4],
    "rows": lambda x: sum(row for row in x),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(gpu, name):
    assert_same(read(FORMULAS[name](gpu.asarray(A))), FORMULAS[name](A))


def test_creation(gpu):
    for name, *arguments in [
        ("zeros", (2, 3)),
        ("ones", 4, "i1"),
        ("ones", (), bool),
        ("full", (2, 2), 7),
        ("full", (2, 2), 0.5, "f2"),
        ("full", (2, 2), np.float32(3)),
        ("full", (2, 2), [1, 2]),
        ("eye", 3),
        ("eye", 2, 4, 1, "i4"),
        ("arange", 5),
        ("arange", np.int64(7), 1, -2),
        ("arange", 0, 1, 0.25),
    ]:
        assert_same(read(getattr(gpu, name)(*arguments)), getattr(np, name)(*arguments))


def test_random_numbers_follow_their_seed(gpu):
    a, b, c = (read(gpu.uniform(10_000, seed, "f4")) for seed in (1, 1, 2))
    assert (a == b).all() and (a != c).any() and a.min() >= 0 and a.max() < 1
    assert abs(float(gpu.normal(10_000, 1).std()) - 1) < 0.05


def test_what_numpy_lacks(gpu):
    x = gpu.asarray(A)
    values, indices = gpu.get(*telemat.topk(x, 2, axis=0, smallest=True))
    assert_same(indices, np.argsort(A, axis=0, kind="stable")[:2])
    assert_same(values, np.sort(A, axis=0)[:2])
    sums = np.stack([A[it == LABELS].sum(0) for it in range(4)])
    assert_same(read(telemat.segment_sum(x, LABELS, 4)), sums)
    small = (A * 40).astype("i1")
    wide = telemat.matmul(gpu.asarray(small), small.T, out_dtype="i4")
    assert_same(read(wide), small.astype("i4") @ small.T)


def test_topk_of_all_elements(gpu):
    values, indices = telemat.topk(gpu.arange(16).reshape(4, 4), 2, axis=None)
    assert (values.tolist(), indices.tolist()) == ([15, 14], [15, 14])


def test_a_result_of_another_type_than_inferred_is_not_given_out(gpu):
    x = gpu.ones((2, 3)) + 1
    x._vertex.type = x._vertex.type._replace(shape=(3, 2))
    with raises("INTERNAL", "float64[2, 3]", "float64[3, 2]"):
        x.get()


def test_single_values(gpu):
    x = gpu.asarray(A)
    assert (float(x.sum()), int(x.max()), bool(x.any())) == (A.sum(), A.max(), True)
    assert (x[0, 0].item(), x.tolist(), f"{x.max():.1f}") == (A[0, 0], A.tolist(), "3.0")
    assert range(20)[x.argmax()] == A.argmax() and 3 in x and 9 not in x
    assert (x == None) is False  # noqa: E711
    with raises("BAD_SHAPE", "bool[5, 4] is not a single value", kind=ValueError):
        bool(x > 0)


def test_what_is_refused_says_what_to_do(gpu):
    x = gpu.asarray(A)
    for kind, words, attempt in [
        (TypeError, "no numpy.sin; read the array first", lambda: np.sin(x)),
        (TypeError, "no numpy.add.reduce", lambda: np.add.reduce(x)),
        (TypeError, "no numpy.linalg.inv", lambda: np.linalg.inv(x)),
        (TypeError, "cannot write a telemat array to `out`", lambda: operator.iadd(A.copy(), x)),
        (TypeError, "never changes", lambda: operator.setitem(x, 0, 1)),
        (TypeError, "only for bools", lambda: x.astype(int) & 1),
        (TypeError, "indices must be integers", lambda: x[[0.5]]),
        (TypeError, "use where", lambda: x[x > 0]),
        (TypeError, "k cannot be None", lambda: telemat.topk(x, None)),
        (TypeError, "seed cannot be None", lambda: gpu.normal(3, None)),
        (TypeError, "not elementwise", lambda: x * A.view(np.matrix)),
        (TypeError, "not elementwise", lambda: A.view(np.matrix) * x),
        (TypeError, "sum: at least one operand", lambda: telemat.sum(A)),
        (TypeError, "a bool is no index", lambda: x[True]),
        (TypeError, "at least one operand", lambda: telemat.add(A, A)),
        (ValueError, "only one array", lambda: x[[0], [1]]),
        (ValueError, "only the Euclidean", lambda: np.linalg.norm(x, 2)),
        (ValueError, "does not fit int64", lambda: x + 2**70),
        (ValueError, "the precision is 'half'", lambda: telemat.matmul(x, x.T, precision="half")),
        (ValueError, "the first has 4 columns and the second 5 rows", lambda: x @ x),
        (ValueError, "sum: ", lambda: x.sum(2**40)),
        (IndexError, "axis 2 is out of range for float32", lambda: x.sum(2)),
        (IndexError, "7", lambda: np.asarray(x[[7]])),
    ]:
        with pytest.raises(kind, match=words):
            attempt()
