"""Products that Hopper's tensor cores take in parts, against float64, SGEMM and exact integers.

Each test asserts the methods that ran, so that no other kernel can pass for these.
"""

import numpy as np
import pytest
import telemat
from backends import BACKENDS

PARTS = {"full": "bfloat16x3", "fast": "float16x2", "native": "cublaslt", "tf32": "cublaslt"}
NO_PRODUCTS = {"map", "reduce"}
SIDE = 1536


class Hopper:
    def __init__(self, connect, server):
        self._reports = []
        self.gpu = connect(server, on_job=self._reports.append)
        self._seeds = iter(range(1000))

    def product(self, a, b, methods, precision="full", then=lambda c: c):
        a, b = self.gpu.asarray(a), self.gpu.asarray(b)
        self._reports.clear()
        c = np.asarray(then(telemat.matmul(a, b, precision=precision)))
        assert {it for report in self._reports for it in report.methods} - NO_PRODUCTS == methods
        return c

    def normal(self, *shape):
        return self.gpu.normal(shape, next(self._seeds), np.float32)

    def positive(self, *shape):
        return self.gpu.uniform(shape, next(self._seeds), np.float32)

    def scales(self, *shape):
        return 10 ** (self.positive(*shape) * 30 - 15)

    def factors(self, kind, m, n, k):
        if kind == "positive":
            return self.positive(m, k), self.positive(k, n)
        if kind == "row-scaled":
            return self.normal(m, k) * self.scales(m, 1), self.normal(k, n) * self.scales(1, n)
        if kind == "element-scaled":
            return self.normal(m, k) * self.scales(m, k), self.normal(k, n) * self.scales(k, n)
        if kind == "normal":
            return self.normal(m, k), self.normal(k, n)
        # Each term has one that nearly cancels it: the next, or one in the other half of k.
        axis = {"cancelling-at-once": 1, "cancelling-late": 0}[kind]
        a, b = self.normal(m, k // 2), self.normal(k // 2, n)
        other = -a * (1 + 1e-4 * self.normal(m, k // 2))
        return np.stack([a, other], axis + 1).reshape(m, k), np.stack([b, b], axis).reshape(k, n)

    def errors(self, kind, size, *precisions):
        """For each precision: by norm, and the worst element's relative to |A||B|."""
        a, b = self.factors(kind, *size)
        self.gpu.eval(a, b)
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
        truth = self.product(wide_a, wide_b, {"cublaslt"})
        magnitude = self.product(abs(wide_a), abs(wide_b), {"cublaslt"})
        found = []
        for precision in precisions:
            error = self.product(a, b, {PARTS[precision]}, precision) - truth
            found.append(
                (np.linalg.norm(error) / np.linalg.norm(truth), (abs(error) / magnitude).max())
            )
            print(f"{kind}, {size}, {precision}: {found[-1][0]:.2e} and {found[-1][1]:.2e}")
        return found


@pytest.fixture
def hopper(shared_servers, connect):
    made = Hopper(connect, shared_servers.of(BACKENDS["cuda"]))
    if made.gpu.status().devices[0].compute_capability != "9.0":
        pytest.skip("needs a Hopper GPU")
    return made


@pytest.fixture
def rng():
    return np.random.default_rng(0)


KINDS = [
    "normal",
    "positive",
    "cancelling-at-once",
    "cancelling-late",
    "row-scaled",
    "element-scaled",
]


@pytest.mark.parametrize(
    "size",
    [(4096, 3072, 128), (1789, 1921, 1002), (2048, 2048, 8192), (512, 512, 1 << 20)],
    ids=str,
)
@pytest.mark.parametrize("kind", KINDS)
def test_full_is_as_accurate_as_sgemm(hopper, kind, size):
    full, sgemm = hopper.errors(kind, size, "full", "native")
    for ours, theirs in zip(full, sgemm, strict=True):
        assert ours <= 1.5 * theirs or ours < 2**-22


@pytest.mark.parametrize(
    "size", [(1531, 1409, 4096), (2048, 2048, 8192), (512, 512, 1 << 20)], ids=str
)
@pytest.mark.parametrize("kind", ["normal", "positive", "row-scaled"])
def test_fast_is_within_twice_sgemm_by_norm(hopper, kind, size):
    (fast, _), (sgemm, _) = hopper.errors(kind, size, "fast", "native")
    assert fast <= 2 * sgemm


@pytest.mark.parametrize("kind", ["normal", "positive"])
def test_tf32_keeps_11_bits(hopper, kind):
    [(_, worst)] = hopper.errors(kind, (2048, 2048, 8192), "tf32")
    assert worst < 2**-9


def test_fast_keeps_22_bits_of_elements_near_their_neighbours(hopper):
    a = np.asarray(hopper.normal(SIDE, SIDE) * hopper.scales(SIDE, SIDE) ** 0.5)
    got = hopper.product(a, np.eye(SIDE, dtype=np.float32), {"float16x2"}, "fast")
    greatest = abs(a).reshape(SIDE, -1, 64).max(axis=2).repeat(64, axis=1)
    assert (abs(got - a) <= np.maximum(2**-22 * abs(a), 2**-39 * greatest)).all()


def test_the_identity_and_permutations_change_no_bit(hopper, rng):
    a = np.asarray(hopper.normal(SIDE, SIDE) * hopper.scales(SIDE, SIDE))
    a[0, :4] = 2.0**-100, np.nextafter(np.float32(2.0**100), 0), 1 - 2.0**-24, 1 + 2.0**-23
    for order in (np.arange(SIDE), rng.permutation(SIDE)):
        p = np.eye(SIDE, dtype=np.float32)[order]
        assert np.array_equal(hopper.product(p, a, {"bfloat16x3"}), a[order])
        assert np.array_equal(hopper.product(a, p.T, {"bfloat16x3"}), a[:, order])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("terms", "a_most"), [(1, 1 << 24), (1, 4096), (3, 1 << 20), (40, 600), (SIDE, 100)]
)
def test_whole_numbers_are_exact_up_to_2_to_the_24(hopper, rng, terms, a_most, signed):
    b_most = ((1 << 24) - 1) // (terms * (a_most - 1))
    a = rng.integers(a_most // 2, a_most, (SIDE, SIDE)).astype(np.float64)
    b = rng.integers((b_most + 1) // 2, b_most + 1, (SIDE, SIDE)).astype(np.float64)
    a *= rng.permuted(np.broadcast_to(np.arange(SIDE) < terms, a.shape), axis=1)
    assert 1 << 22 < (a @ b).max() < 1 << 24
    if signed:
        a, b = a * rng.choice([-1, 1], a.shape), b * rng.choice([-1, 1], b.shape)
    for left, right in ((a, b), (b.T, a.T)):
        got = hopper.product(left.astype(np.float32), right.astype(np.float32), {"bfloat16x3"})
        assert np.array_equal(got, left @ right)


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_infinities_and_nan_land_where_sgemm_puts_them(hopper, rng, precision):
    a, b = rng.standard_normal((2, SIDE, SIDE), np.float32)
    a[3, 5], a[300, 7], a[301, -1], b[9, 200], b[7, :50] = np.nan, np.inf, -np.inf, np.inf, 0
    a[900], b[:, 1000] = 1e19, 1e19  # Each can be cut, and their sum overflows.
    got = hopper.product(a, b, {"sgemm", PARTS[precision]}, precision)
    sgemm = hopper.product(a, b, {"cublaslt"}, "native")
    assert sgemm[900, 1000] == np.inf
    for where in (np.isnan, np.isposinf, np.isneginf):
        assert where(sgemm).any()
        assert np.array_equal(where(got), where(sgemm))
    finite = np.isfinite(sgemm)
    with np.errstate(invalid="ignore"):
        magnitude = abs(a.astype(np.float64)) @ abs(b)
    assert (abs(got[finite] - sgemm[finite]) <= 1e-5 * magnitude[finite]).all()


@pytest.mark.parametrize("precision", ["full", "fast"])
@pytest.mark.parametrize(("a_scale", "b_scale"), [(1e-41, 1e25), (1e37, 1e-20), (1e-20, 1e-20)])
def test_extreme_exponents_go_to_sgemm(hopper, rng, precision, a_scale, b_scale):
    a = (rng.standard_normal((SIDE, SIDE)) * a_scale).astype(np.float32)
    b = (rng.standard_normal((SIDE, SIDE)) * b_scale).astype(np.float32)
    truth = a.astype(np.float64) @ b
    got = hopper.product(a, b, {"sgemm"}, precision)
    sgemm = hopper.product(a, b, {"cublaslt"}, "native")
    # A sum in order has about sqrt(k) / 2 roundoffs of error.
    assert np.linalg.norm(got - truth) <= max(
        1.5 * np.linalg.norm(sgemm - truth), SIDE**0.5 * 2**-25 * np.linalg.norm(truth)
    )


@pytest.mark.parametrize(
    ("dtype", "precision", "method"),
    [
        ("f4", "full", "bfloat16x3"),
        ("f4", "fast", "float16x2"),
        ("i4", "full", "int8x2"),
        ("i8", "full", "int8x2"),
    ],
)
def test_transposes_slices_batches_and_epilogues(hopper, rng, dtype, precision, method):
    a = rng.integers(-3000, 3000, (2, 3, 1001, 1023)).astype(dtype)
    b = rng.integers(-3, 4, (3, 1023, 1001)).astype(dtype)
    bias = rng.integers(-9999, 9999, 1001).astype(dtype)
    x, y, z = (hopper.gpu.asarray(it) for it in (a, b, bias))
    for pick in (
        lambda a, b: (a, b),
        lambda a, b: (b, a),
        lambda a, b: (a.mT, b.mT),
        lambda a, b: (a[:, :1], b),
        lambda a, b: (a[..., 1:, 3:], b[0, 3:, :-2]),
        lambda a, b: (a[0, 0], a.mT * 0 + 1),
    ):
        left, right = pick(a, b)
        got = hopper.product(*pick(x, y), {method}, precision)
        assert np.array_equal(got, left.astype(np.float64) @ right)
    got = hopper.product(x, y, {method}, precision, lambda c: np.maximum(c + z, 0))
    assert np.array_equal(got, np.maximum(a.astype(np.float64) @ b + bias, 0))


@pytest.mark.parametrize(
    "size", [(1031, 1153, 1001), (300, 260, 300_001), (6001, 5003, 4099)], ids=str
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_wrap_as_on_the_cpu(hopper, rng, dtype, size):
    m, n, k = size
    info = np.iinfo(dtype)
    a = rng.integers(info.min, info.max, (m, k), dtype, endpoint=True)
    b = rng.integers(info.min, info.max, (n, k), dtype, endpoint=True).T
    # The last has -128 in every part.
    extremes = np.array([info.min, info.max, -1, 0x7F7F7F7F7F7F7F80 & info.max], dtype)
    a[:4], b[:, :4] = extremes[:, None], extremes
    got = hopper.product(a, b, {f"int8x{info.bits // 8}"})
    assert np.array_equal(got[:4, :8], a[:4] @ b[:, :8])
    # Arithmetic wraps, so these are exact, and an odd factor keeps any wrong bit from vanishing.
    for _ in range(2):
        v = rng.integers(info.min, info.max, n, dtype) | 1
        assert np.array_equal(got @ v, a @ (b @ v))


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_a_streamed_product_has_the_bits_of_a_resident_one(hopper, rng, precision):
    a, b = rng.standard_normal((2, 4096, 4096), np.float32)
    a[2000, 1] = 1e-42
    resident = hopper.product(a, b, {"sgemm", PARTS[precision]}, precision)
    streamed = telemat.matmul(hopper.gpu.borrow(a), hopper.gpu.borrow(b), precision=precision)
    assert np.array_equal(np.asarray(streamed), resident)


def test_shards_are_multiplied_in_parts_too(shared_servers, hopper, connect, rng):
    four = Hopper(connect, shared_servers.of(BACKENDS["cuda4"]))
    a = rng.integers(-1000, 1000, (4096, 4096)).astype(np.float32)
    b = rng.integers(-3, 4, (4096, 4096)).astype(np.float32)
    x, y = four.gpu.asarray(a, shard=True), four.gpu.asarray(b, shard=True)
    assert np.array_equal(four.product(x, y, {"bfloat16x3"}), a @ b)
    assert np.array_equal(four.product(x.T, y, {"bfloat16x3"}), a.T @ b)
