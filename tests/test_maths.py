"""The numerical contract. tox runs this on every instruction set."""

import itertools

import numpy as np
import pytest
from scipy import special

import ccvnn
from ccvnn import ops
from tests.accuracy import FUNCTIONS, worst_error

pytestmark = pytest.mark.kernels
both_precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


def special_values(dtype):
    info = np.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1e10, info.max, np.inf, np.nan]
    return np.array([*values, *np.negative(np.array(values, dtype))], dtype)


def assert_same_specials(actual, expected):
    """Zeros, their signs, infinities and NaN are exact; the rest is close."""
    tiny = 3 * float(np.finfo(actual.dtype).smallest_subnormal)
    np.testing.assert_allclose(actual, expected, rtol=8 * np.finfo(actual.dtype).eps, atol=tiny)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[known]), np.signbit(expected[known]))


@both_precisions
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_contract(name, dtype):
    if dtype == "float64" and np.finfo(np.longdouble).eps == np.finfo(float).eps:
        pytest.skip("the reference needs extended precision")
    assert worst_error(name, dtype, 20_000) <= 2.5


@both_precisions
@pytest.mark.parametrize(
    "function",
    [
        *(np.exp, np.log, np.log1p, np.sin, np.cos, np.tanh, np.sqrt, np.abs, np.negative),
        *(np.sign, np.square, np.reciprocal, special.erf, special.erfc, special.ndtr),
        np.expm1,
    ],
    ids=lambda function: function.__name__,
)
def test_special_values(function, dtype):
    x = special_values(dtype)
    with np.errstate(all="ignore"):
        assert_same_specials(ccvnn.jit(function)(x), function(x))


@both_precisions
@pytest.mark.parametrize(
    "function", [np.add, np.subtract, np.multiply, np.divide, np.power, np.hypot, np.logaddexp]
)
def test_special_pairs(function, dtype):
    x, y = np.array(list(itertools.product(special_values(dtype), repeat=2))).T.copy()
    with np.errstate(all="ignore"):
        assert_same_specials(ccvnn.jit(function)(x, y), function(x, y))


@both_precisions
@pytest.mark.parametrize("y", [0, 1, 2, 3, 4, 5, 0.5, -1, -2, 2.5])
def test_special_values_to_one_power(y, dtype):
    x = special_values(dtype)
    with np.errstate(all="ignore"):
        assert_same_specials(ccvnn.jit(lambda x: x**y)(x), x**y)
        assert_same_specials(ops.power(x, y), x**y)


@both_precisions
def test_comparisons_and_extremes_at_special_values(dtype):
    x = special_values(dtype)
    for f in (np.less, np.less_equal, np.equal, np.not_equal, np.maximum, np.minimum):
        np.testing.assert_array_equal(ccvnn.jit(f)(x[:, None], x), f(x[:, None], x))
    pairs = np.array(list(itertools.product(x, repeat=2)))
    for f, a in itertools.product((np.max, np.min), (np.tile(pairs, 20), pairs.T.copy())):
        axis = int(a.shape[0] > 2)
        np.testing.assert_array_equal(ccvnn.jit(f, static_argnums=1)(a, axis), f(a, axis))


@both_precisions
def test_sqrt_and_division_are_exact(dtype):
    x, y = np.exp(np.random.default_rng(0).uniform(-40, 40, (2, 10_000))).astype(dtype)
    np.testing.assert_array_equal(ops.sqrt(x), np.sqrt(x))
    np.testing.assert_array_equal(ops.divide(x, y), x / y)
    np.testing.assert_array_equal(ops.divide(x, 3.0), x / 3)


def test_subnormals_are_kept():
    assert ops.log(np.float32(1e-40)) == pytest.approx(-92.1034, abs=1e-4)
    assert ops.multiply(np.float32(1e-40), 0.5) == np.float32(1e-40) * np.float32(0.5) > 0


@both_precisions
def test_what_the_user_wrote_rounds_as_in_numpy(dtype):
    """No reassociation, no fused multiply-add, and no folding of x * 0 or x - x."""

    def f(x, y):
        return (x + 1e-12) - x, x * y + y, x * y - x * y, x * 0, x - x, x / 3, (x + y) + 1, x + 0

    x, y = np.random.default_rng(0).standard_normal((2, 1000)).astype(dtype)
    x[:4] = 1, np.inf, np.nan, -0.0
    with np.errstate(all="ignore"):
        for actual, expected in zip(ccvnn.jit(f)(x, y), f(x, y), strict=True):
            np.testing.assert_array_equal(actual, expected)
            assert np.signbit(actual[3]) == np.signbit(expected[3])


@pytest.mark.parametrize(
    "total",
    [np.sum, lambda x: x.reshape(-1, 2).sum(0).sum(), lambda x: (x + 0).T.reshape(4, -1).sum()],
)
def test_long_sums(total, threads):
    assert ccvnn.jit(total)(np.full(1_000_000, 0.1, np.float32)) == pytest.approx(1e5, rel=1e-6)


@both_precisions
@pytest.mark.parametrize("columns", [1, 3, 10, 16, 17, 64, 263, 1100])
def test_folds_of_rows_and_columns(columns, dtype):
    def folds(x):
        """Sums of small integers are exact in any order."""
        views = x, x[:, ::2], x[::2], x[:, 1:] if columns > 1 else x
        return [f(v, axis) for v in views for f in (np.sum, np.max, np.min) for axis in axes]

    compiled, axes = ccvnn.jit(folds), (0, 1, None)
    x = np.random.default_rng(columns).integers(1, 99, (43, columns)).astype(dtype)
    spoiled = x.copy()
    spoiled[[2, 12, 42], [0, -1, columns // 2]] = np.nan
    for each in (x, -x, spoiled):
        for actual, expected in zip(compiled(each), folds(each), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("columns", [1, 3, 5, 9, 16, 33, 70])
def test_whole_rows_move_together(columns, dtype):
    def moves(x, rows):
        added = x.copy()
        np.add.at(added, rows, x[rows] * 2)
        running = [f(v, axis) for f in folds for v in (x, x[:, ::2]) for axis in (0, 1)]
        return x[rows], added, x[:, ::-1][rows], *running

    folds = np.cumsum, np.maximum.accumulate, np.any, np.all
    rng = np.random.default_rng(columns)
    x, rows = rng.integers(-2, 3, (21, columns)).astype(dtype), rng.integers(-21, 21, 50)
    for actual, expected in zip(ccvnn.jit(moves)(x, rows), moves(x, rows), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@both_precisions
def test_logaddexp_loses_no_more_than_its_last_sum(dtype):
    x, y = np.random.default_rng(0).normal(0, 10, (2, 1001)).astype(dtype)
    for a, b in ((x, y), (x, x), (x, y[0]), (x[:50, None], y[:7])):
        exact = np.logaddexp(a.astype(np.longdouble), b)
        bound = 3 * np.finfo(dtype).eps * (np.abs(exact) + 1)
        assert (np.abs(ccvnn.jit(np.logaddexp)(a, b) - exact) <= bound).all()


@both_precisions
def test_large_angles_between_other_steps(dtype):
    def f(x, w):
        return np.sin(x @ w) @ w, np.cos(x * 2) + 1

    x = np.random.default_rng(0).uniform(-1e9, 1e9, (300, 64)).astype(dtype)
    w = np.eye(64, dtype=dtype)
    np.testing.assert_allclose(ccvnn.jit(f)(x, w), f(x, w), atol=1e-6)


@both_precisions
def test_landmarks_are_exact(dtype):
    zero, large = np.zeros(1, dtype), np.full(1, 30, dtype)
    for f, x, y in [
        *((np.exp, zero, 1), (np.cos, zero, 1), (np.tanh, large, 1), (special.erf, large, 1)),
        *((special.erfc, zero, 1), (special.ndtr, zero, 0.5), (special.expit, zero, 0.5)),
    ]:
        assert ccvnn.jit(f)(x) == y


def test_float16_conversions_are_exact():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    convert = ccvnn.jit(lambda x, dtype: x.astype(dtype), static_argnums=1)
    with np.errstate(all="ignore"):
        wide = every.astype(float)
        ties = (wide[1:] + wide[:-1]) / 2
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520]])
        np.testing.assert_array_equal(convert(every, "float32"), every.astype("float32"))
        np.testing.assert_array_equal(convert(near, "float16"), near.astype("float16"))


def test_a_result_does_not_depend_on_its_neighbours_or_its_place():
    x = np.random.default_rng(0).uniform(-50, 50, 203).astype(np.float32)
    for ours in (ops.sin, ops.exp, ops.softplus):
        mixed = ours(np.append(np.float32(1e30), x))[1:]
        np.testing.assert_array_equal(mixed, [ours(each) for each in x])


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "uint8", "int16", "uint16"])
def test_floats_wrap_into_small_integers(source, target):
    x = np.linspace(-70_000, 70_000, 101).astype(source)
    found = ccvnn.jit(lambda x: x.astype(target))(x)
    np.testing.assert_array_equal(found, x.astype("int64").astype(target))
