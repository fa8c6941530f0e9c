"""telemat eval gives what Python gives for the same text under NumPy."""

import io
import re

import numpy as np
import pytest
from backends import BACKENDS, on_backends
from reference import assert_same
from samples import seeded

# The language is the client's alone, so one backend is enough for it.
on_one_backend = on_backends(cpu=BACKENDS["cpu"])

RNG = seeded("formulas")
OPERANDS = {
    "a": RNG.uniform(0.5, 2, (3, 4)).astype("float32"),
    "b": RNG.uniform(-2, 2, (3, 4)).astype("float32"),
    "v": RNG.uniform(-2, 2, 4),
    "t": RNG.integers(-9, 10, (2, 3, 4)).astype("int32"),
    "q": RNG.integers(-128, 128, (3, 4)).astype("int8"),
    "i": np.int64([2, 0, -1]),
    "m": np.array([True, False, False, True]),
}


class TopK(tuple):
    values = property(lambda self: self[0])
    indices = property(lambda self: self[1])


def topk(a, k, axis=-1, smallest=False):
    indices = np.argsort(a if smallest else -a, axis, kind="stable").take(range(k), axis)
    return TopK((np.take_along_axis(a, indices, axis), indices))


def segment_sum(a, labels, n):
    return np.stack([a[np.equal(labels, label)].sum(0, dtype=a.sum().dtype) for label in range(n)])


def matmul(a, b, out_dtype=None, precision="full"):
    return np.matmul(a, b, dtype=out_dtype)


NAMESPACE = {
    **{name: getattr(np, name) for name in np.__all__},
    "np": np,
    "numpy": np,
    "norm": np.linalg.norm,
    "sum_squares": lambda a, **options: np.sum(a * a, **options),
    "topk": topk,
    "segment_sum": segment_sum,
    "matmul": matmul,
}


def in_numpy(text):
    with np.errstate(all="ignore"):
        return np.asarray(eval(text, NAMESPACE | OPERANDS))


def bind(telemat, text):
    """Saves the operands that the text names, and gives the words that bind them."""
    used = {name: OPERANDS[name] for name in re.findall(r"\w+", text) if name in OPERANDS}
    telemat.save(**used)
    return [f"{name}={name}.npy" for name in used]


FORMULAS = [
    "sum((a - b)**2, axis=1)",
    "argmin(sum(b*b, 1) - 2*a@b.T, 1)",
    "exp(b - b.max(1, keepdims=True)) / exp(b - b.max(1, keepdims=True)).sum(1)[:, None]",
    "take_along_axis(b, topk(a @ b.T, 2).indices, 1)",
    "segment_sum(a, [1, 0, 1], 2) / segment_sum(ones((3, 1), float32), [1, 0, 1], 2)",
]

OPERATORS = """
    -2**2 ; 2**-1 ; 2**3**2 ; -a**2 ; --a ; +a - -b ; a - b - a / b / a ; 2**-a * 3 ; a * v @ b.T
    (a < 1) & (b >= 0) | ~m ; m | m & ~m ; a + 1 > b * 2 ; (t == 1) != (t <= 1) ; 1 < a
    True & m ; (1 < 2) | False ; t / 2 ; q + 100 ; q * (1 + 1) ; a * (1 / 3) ; a / 2**0.5
    a / sqrt(2) ; 7 / 2 ; True + True ; -True ; 2**62 - 1 + 2**62 ; (-2)**63 ; 0**0 ; -0.0
    2**53 + 1 == 2.0**53 ; 1e308 * 10 ; [1_000, 0x1e+1, 0o17, 0b11, 00] ; [1., .5, 1E-3, 1e999]
    [pi, e, np.e, inf, -numpy.inf, nan] ; a * [1, 2, 3, 4] ; (1, 0, 2) @ a ; [[True], [2]] ; []
"""

FUNCTIONS = """
    [negative(b), abs(b), absolute(b), sqrt(a), exp(b), log(a), np.tanh(b)]
    [add(a, b), subtract(1, b), multiply(a, 2), divide(a, b), power(a, b), pow(2, b)]
    [maximum(b, 0), minimum(a, b), where(m, a, 0), where(b > 0, -1.5, b)] ; where(m, 1, 2.5)
    [equal(t, 1), not_equal(t, 1), less(t, 1), less_equal(t, 1), greater(t, 1), greater_equal(t, 1)]
    [logical_and(t, m), logical_or(t, 0), logical_not(t), isnan(log(t))] ; maximum(1, 2.5) ; abs(-2)
    [sum(a), prod(a), mean(a), min(a), max(a), var(a), std(a), norm(a), sum_squares(a)]
    [argmin(b, 0), b.argmax(axis=0)] ; [all(t, -1), t.any(axis=2)] ; sum(t, (0, 2), keepdims=True)
    a.std(0, ddof=1) ; np.linalg.norm(a, axis=1) ; sum(t, axis=()) ; var(a, ()) ; sum(t, None)
    matmul(q, q.T, out_dtype=int32) ; matmul(a, b.T, precision='native') ; a.astype("float16")
    astype(t, bool) ; t.astype(a.dtype) ; q.astype(float) ; float32(2) * q ; array([1, 2], int8)
    array([2**62 + 1, -1.5, True], int64) ; array([-128, 127.9], int8) ; uint8(int32(300))
    t.T ; t.mT ; transpose(t, (1, 0, 2)) ; t.transpose(2, 0, 1) ; t.transpose() ; a.ravel()
    t.reshape(2, -1) ; t.reshape((4, 6)) ; reshape(t, -1) ; t.reshape(t.shape[:-1] + (2, 2))
    t.shape ; [t.size, t.ndim, t.shape[-1]] ; broadcast_to(v, (2, 4)) ; expand_dims(a, (0, -1))
    squeeze(t[:1, :, :1]) ; t[:1, :1].squeeze((0, -2)) ; t[:1].squeeze(()) ; concatenate([a, b])
    concatenate((a, q, a), axis=-1) ; concat([a, [1]], None) ; take(t, i) ; t.take(i, 2)
    take(a, [[0], [1]], axis=0) ; take(v, 1) ; take_along_axis(a, argmax(b, 1, keepdims=True), 1)
    topk(b, 2).values ; topk(b, 2)[1] ; topk(t, k=2, axis=1, smallest=True).indices
    full((2, 2), 7) ; full(3, 0.5, float16) ; full((2, 4), v) ; zeros((2, 0)) ; ones(2, dtype=int8)
    eye(3) ; eye(2, 4, k=1, dtype=int32) ; arange(5) ; arange(1, 2, 0.25) ; arange(9, 0, -2, int16)
"""

INDICES = """
    t[1] ; t[-1, 2, -4] ; t[:, 1:] ; t[::-1, ::2, 3:0:-2] ; t[5:] ; t[-99:99] ; t[..., 0] ; t[()]
    t[None, :, newaxis, 1] ; t[0, ..., None] ; t[1, ..., 2, 3] ; t[(0, 1)] ; t[0,] ; t[1][2][::-1]
    a[i] ; a[:, i] ; a[[0, 0], 1:] ; a[[]] ; t[..., [[0, 1], [3, 2]]] ; t[0, i] ; t[:, (0, 1), 0]
    t[0, :, i[:2]] ; t[:, 0, None, i] ; t[:, 0, ..., i] ; v[argmax(v)] ; a[:a.shape[0] - 1]
"""


def cases(*tables):
    lines = (line for table in tables for line in table.strip().splitlines())
    return [text.strip() for line in lines for text in line.split(";")]


def assert_agrees(telemat, text):
    actual, expected = telemat.result("eval", text, *bind(telemat, text)), in_numpy(text)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, 100 * np.finfo(expected.dtype).eps, equal_nan=True, strict=True
        )
    else:
        assert_same(actual, expected)


@pytest.mark.parametrize("text", FORMULAS)
def test_formulas(telemat, text):
    assert_agrees(telemat, text)


@on_one_backend
@pytest.mark.parametrize("text", cases(OPERATORS, FUNCTIONS, INDICES))
def test_language(telemat, text):
    assert_agrees(telemat, text)


@on_one_backend
def test_random_numbers_follow_their_seed(telemat):
    drawn = "uniform(4000, seed=1), uniform((4000,), seed=1), uniform(4000, seed=0)"
    first, again, other, bell = telemat.result("eval", f"[{drawn}, normal(4000, seed=1)]")
    assert_same(first, again)
    assert not np.array_equal(first, other)
    assert 0 <= first.min() < 0.01 < 0.99 < first.max() < 1
    assert abs(bell.mean()) < 0.1 and abs(bell.std() - 1) < 0.1
    assert telemat.lines("eval", "normal(2, seed=0, dtype=bfloat16).dtype") == ["bfloat16"]
    assert "seed" in telemat.complaint("eval", "uniform(2) - uniform(2)", code=2)


@on_one_backend
@pytest.mark.parametrize(
    "text",
    cases("""
        int32(3000000000) ; uint8(-1) ; array([[1], [300]], uint8) ; array([128.5], int8)
        asarray([q[0, 0], -129], int8) ; int64(2.0**63) ; array([nan], int32)
    """),
)
def test_a_number_that_does_not_fit_its_type(telemat, text):
    with pytest.raises((OverflowError, ValueError)):
        in_numpy(text)
    assert "does not fit" in telemat.complaint("eval", text, *bind(telemat, text), code=2)


@on_one_backend
def test_operands_and_outputs_of_every_kind(telemat):
    a, b = OPERANDS["a"], OPERANDS["b"]
    telemat.save(a=a, b=b)
    telemat.run("eval", "x", "x=a.npy", "unused=missing.npy", "-o", "@kept")
    piped = (telemat.folder / "b.npy").read_bytes()
    done = telemat.run("eval", "e - sum", "e=@kept", "sum=-", "-o", "-", stdin=piped)
    assert_same(np.load(io.BytesIO(done.stdout)), a - b)
    assert_same(telemat.result("eval", "e * np.e", "e=@kept"), a * np.e)


@on_one_backend
def test_several_results_are_printed_in_turn(telemat):
    assert telemat.lines("eval", "topk([3, 9, 5], 2)") == ["values:", "9 5", "indices:", "1 2"]
    assert telemat.lines("eval", "arange(2), 2.5") == ["[0]:", "0 1", "[1]:", "2.5"]
    complaint = telemat.complaint("eval", "topk([3, 9], 1)", "-o", "out.npy", code=2)
    assert "pick .values or .indices" in complaint


@on_one_backend
def test_an_expression_may_start_with_a_minus(telemat):
    telemat.save(x=np.int8(3))
    assert telemat.lines("eval", "-o * 2", "o=x.npy") == ["-6"]
    assert telemat.lines("--device", 0, "eval", "-x", "x=x.npy") == ["-3"]
    assert telemat.lines("eval", "--device=0", "-x", "x=x.npy") == ["-3"]
    assert telemat.lines("eval", "--", "-h", "h=x.npy") == ["-3"]
    telemat.run("eval", "-o", "eval", "-x", "x=x.npy")
    assert_same(telemat.load("eval"), np.int8(-3))


@on_one_backend
def test_long_and_deep_expressions(telemat):
    telemat.save(x=np.int64([1, 2]))
    assert telemat.lines("eval", "+".join(["x"] * 10_000), "x=x.npy") == ["10000 20000"]
    assert telemat.lines("eval", "+".join(["1"] * 10_000)) == ["10000"]
    assert telemat.lines("eval", "x" + ".T" * 10_000, "x=x.npy") == ["1 2"]
    assert telemat.lines("eval", "abs(" * 200 + "x" + ")" * 200, "x=x.npy") == ["1 2"]


def test_explain_runs_and_writes_nothing(telemat):
    text = "sum((a - b)**2, axis=1)"
    plan = "\n".join(telemat.lines("eval", "--explain", text, *bind(telemat, text), "-o", "@out"))
    assert all(word in plan for word in ("subtract", "sum", "peak memory"))
    assert telemat.lines("ls") == []
    # Running this would fail, and its length would make an ordinary client send it.
    failing = "take(arange(3), [7])" + " + 1" * 1500
    assert "peak memory" in telemat.run("eval", failing, "--explain").stdout.decode()


def test_a_failed_job(telemat):
    assert "out of range" in telemat.complaint("eval", "arange(3)[[3]]", "-o", "@out")
    assert telemat.lines("ls") == []
