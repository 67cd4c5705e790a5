"""Faults that other libraries' users have tripped over, each with the rest of its kind."""

import math

import numpy as np
import pytest
from scipy import special

import ccvnn
import ccvnn.numpy as cnp
from tests.checks import assert_same, check_values

MIXED = np.array([-9.0, 4.0])


def gradient(f, x):
    return ccvnn.grad(lambda x: np.sum(f(x)))(np.array(x, float))


def overwritten(y, key, value):
    y[key] = value
    return y


def test_masked_nan():
    def f(x):
        return np.where(x > 0, np.sqrt(x), x)

    assert_same(gradient(f, MIXED), np.array([1, 0.25]))
    assert_same(ccvnn.jvp(f, (MIXED,), (np.ones(2),))[1], np.array([1, 0.25]))
    assert_same(ccvnn.vmap(ccvnn.grad(f))(MIXED), np.array([1, 0.25]))
    assert_same(ccvnn.hessian(lambda x: f(x).sum())(MIXED), np.diag([0, -1 / 32]))
    assert_same(ccvnn.jacobian(f)(MIXED), np.diag([1, 0.25]))


LEAVES_OUT_THE_FIRST = {
    "integer": lambda y, x: y[1],
    "slice": lambda y, x: y[1:],
    "many slices": lambda y, x: y[1] + y[1:] - y[-1],
    "indices": lambda y, x: y[[1]],
    "traced index": lambda y, x: y[np.argmax(x)],
    "constant mask": lambda y, x: y[np.array([False, True])],
    "select": lambda y, x: np.select([x > 0], [y]),
    "overwritten": lambda y, x: overwritten(y, 0, 1),
    "overwritten under a mask": lambda y, x: overwritten(y, x < 0, 1),
    "overwritten by indices": lambda y, x: overwritten(y, [0], 1),
    "where=": lambda y, x: np.sum(y, where=x > 0),
    "ufunc where=": lambda y, x: np.positive(y, out=np.zeros_like(x), where=x > 0),
    "nansum": lambda y, x: np.nansum(y),
    "nanmax": lambda y, x: np.nanmax(y),
    "nan_to_num": lambda y, x: np.nan_to_num(y),
    "fmax": lambda y, x: np.fmax(y, 0),
    "sort": lambda y, x: np.sort(y)[0],
    "tril": lambda y, x: np.tril(y[::-1])[0],
    "moved": lambda y, x: np.roll(np.pad(y, 1), 1).reshape(2, 2).T[1, 1],
    "broadcast": lambda y, x: np.where((x > 0)[:, None], y[:, None] * [0.5, 0.5], 0),
    "reduced": lambda y, x: np.where(x > 0, np.stack([y, y], 1).mean(1), 0),
    "matmul": lambda y, x: np.where((x > 0)[:, None], y[:, None] @ np.ones((1, 1)), 0),
    "cumsum": lambda y, x: np.cumsum(y[::-1])[0],
    "cumprod": lambda y, x: np.cumprod(y[::-1])[0],
    "running maximum": lambda y, x: np.maximum.accumulate(y[::-1])[0],
    "prod": lambda y, x: np.prod(y, where=x > 0),
}


@pytest.mark.parametrize("name", LEAVES_OUT_THE_FIRST)
def test_what_is_not_selected_contributes_nothing(name):
    def f(x):
        return np.sum(LEAVES_OUT_THE_FIRST[name](np.sqrt(x), x))

    assert_same(ccvnn.grad(f)(MIXED), np.array([0, 0.25]))
    assert_same(ccvnn.jvp(f, (MIXED,), (np.ones(2),))[1], 0.25)


@pytest.mark.parametrize(
    "f", [lambda x: np.where(x < 0, np.sqrt(x), x), lambda x: 0 * np.sqrt(x), np.sqrt]
)
def test_other_nans_stay_visible(f):
    assert np.isnan(gradient(f, MIXED)[0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.sqrt(x) * np.sqrt(x),
        lambda x: np.cbrt(x) ** 3,
        lambda x: np.exp(np.log(x)),
        lambda x: (x**0.25) ** 4,
    ],
)
def test_a_computed_zero_does_not_hide_an_infinity(f):
    for slope in (gradient(f, 0), ccvnn.jvp(f, (0.0,), (1.0,))[1]):
        assert slope == 1 or np.isnan(slope)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.linalg.norm(x) ** 2,
        lambda x: np.linalg.norm(x, axis=1) ** 2,
        lambda x: np.linalg.norm(x[0], 3) ** 2,
        lambda x: np.linalg.norm(x, 1) ** 2,
        lambda x: np.hypot(*x) ** 2,
        lambda x: np.std(x) ** 2,
        lambda x: abs(x) ** 2,
        lambda x: special.xlogy(0, x),
        np.sinc,
        np.linalg.det,
    ],
)
def test_removable_singularities(f):
    assert_same(gradient(f, np.zeros((2, 2))), np.zeros((2, 2)))


@pytest.mark.parametrize("size", [np.linalg.norm, abs])
def test_the_curvature_of_a_squared_norm_at_zero(size):
    curvature = ccvnn.hessian(lambda x: np.sum(size(x) ** 2))(np.zeros(2))
    assert_same(curvature, 2 * np.eye(2))


def test_slopes_that_are_usually_written_with_a_division():
    assert_same(gradient(np.prod, [2, 0, 3]), np.array([0.0, 6, 0]))
    assert_same(gradient(np.cumprod, [2, 0, 3]), np.array([1.0, 8, 0]))
    assert_same(gradient(np.linalg.det, [[1, 2], [2, 4]]), np.array([[4.0, -2], [-2, 1]]))
    assert_same(gradient(lambda x: special.j1(x) + special.i1(x), 0), 1.0)
    assert_same(ccvnn.hessian(np.sinc)(0.0), -(np.pi**2) / 3)


@pytest.mark.parametrize(
    "polynomial",
    [
        lambda x: np.sum(x ** np.arange(4)),
        lambda x: np.sum(np.float_power(x, np.arange(4.0))),
        lambda x: sum(x**k for k in range(4)),
        lambda x: np.polyval(np.ones(4), x),
        lambda x: np.vander(x[None], 4).sum(),
    ],
)
def test_powers_at_zero(polynomial):
    for expected in (1.0, 2.0, 6.0, 0.0):
        polynomial = ccvnn.grad(polynomial)
        assert polynomial(0.0) == expected


def test_the_slope_of_a_power_of_zero():
    assert gradient(lambda y: 0.0**y, 2) == 0


def test_the_gradient_of_clip_passes_on_the_bounds():
    x = [-1, 0, 0.5, 1, 2]
    assert_same(gradient(lambda x: np.clip(x, 0, 1), x), np.array([0.0, 1, 1, 1, 0]))
    check_values(lambda x: (x.clip(0), x.clip(None, 1), x.clip(0, np.nan)), np.array([np.nan, 2]))


def test_allocate_and_fill():
    def f(a, xp):
        b = xp.zeros(4)
        b[1:3] = a
        return np.sum(b**2)

    assert_same(ccvnn.grad(f)(np.array([1.0, 2.0]), cnp), np.array([2.0, 4.0]))
    with pytest.raises(TypeError, match=r"ccvnn\.numpy(.|\n)*test_hazards.py:\d+: b\[1:3\] = a"):
        ccvnn.grad(f)(np.array([1.0, 2.0]), np)


@pytest.mark.parametrize(
    "write",
    [
        lambda b, a: b.__setitem__(0, a[0]),
        lambda b, a: b.__setitem__(slice(None), [a[0], a[1]]),
        lambda b, a: b.__setitem__(a > 0, 1),
        lambda b, a: b.__iadd__(a),
        lambda b, a: np.exp(a, out=b),
        lambda b, a: np.sum(a[None], 0, out=b),
        lambda b, a: np.add.at(b, [0, 0], a),
        lambda b, a: np.copyto(b, a),
        lambda b, a: b.fill(a[0]),
    ],
)
def test_no_write_into_a_plain_array_is_lost(write):
    with pytest.raises((TypeError, ValueError), match=r"ccvnn\.numpy(.|\n)*test_hazards.py"):
        ccvnn.jit(lambda a: write(np.zeros(2), a))(MIXED)


@pytest.mark.parametrize("xp", [np, cnp])
def test_arrays_from_lists(xp):
    p = np.array([2.0, 3.0])
    jacobian = ccvnn.jacobian(lambda p: xp.array([p[0] * p[1], p[1]]))(p)
    assert_same(jacobian, np.array([[3.0, 2], [0, 1]]))
    check_values(lambda p: xp.array([[p[0], 1], [0, p[1]]]) @ p, p)
    check_values(lambda p: np.sin(xp.array([p[0], p[1]])) + np.sum([p[0], p[1]]), p)
    check_values(lambda p: p * [p[1], 2] + np.stack([p[0], 1.0]), p)


INDEXINGS = {
    "item": lambda x, i: x[i],
    "array": lambda x, i: x[i * np.ones(2, int)],
    "second axis": lambda x, i: np.stack([x, x])[0 * i, i],
    "take": np.take,
    "take_along_axis": lambda x, i: np.take_along_axis(x, i * np.ones(1, int), 0),
    "assign": lambda x, i: overwritten(x.copy(), i, 0),
    "add.at": lambda x, i: (np.add.at(y := x.copy(), i, 1), y)[1],
    "gradient": lambda x, i: ccvnn.grad(lambda x: x[i] ** 2)(x),
    "gradient of a sum": lambda x, i: ccvnn.grad(lambda x: x[i])(x),
    "vmap": lambda x, i: ccvnn.vmap(lambda row: row[i])(np.stack([x, x])),
}


@pytest.mark.parametrize("name", INDEXINGS)
def test_index_out_of_range(name):
    f, x = ccvnn.jit(INDEXINGS[name]), np.arange(5.0)
    for i in (7, 5, -6, 2**40):
        with pytest.raises(IndexError, match=r"out of bounds(.|\n)*test_hazards.py"):
            f(x, i)
    assert_same(f(x, -1), INDEXINGS[name](x, 4))


def test_an_unsigned_index_does_not_wrap():
    with pytest.raises(IndexError):
        ccvnn.jit(lambda x, i: x[i])(MIXED, np.uint64(2**64 - 1))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * 1j, "complex numbers"),
        (lambda x: x.astype(complex), "complex numbers"),
        (lambda x: np.fft.fft(x), "numpy.fft.fft cannot be traced: it needs complex"),
        (lambda x: np.linalg.eig(np.diag(x)), "numpy.linalg.eig cannot .* complex"),
        (np.unique, "numpy.unique cannot .* depends on the data"),
        (lambda x: np.where(x > 0), "numpy.nonzero cannot .* depends on the data"),
        (lambda x: x.nonzero(), "numpy.nonzero cannot .* depends on the data"),
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: np.bincount(x.argsort()), "minlength"),
        (special.airy, "airy cannot be traced"),
        (special.logsumexp, "SciPy"),
        (lambda x: math.exp(x[0]), "`math`"),
        (lambda x: np.pad(x, 1, "mean"), "mode='mean'"),
        (lambda x: np.add(x, x, order="F"), "order"),
        (lambda x: np.median(x, overwrite_input=True), "overwrite_input"),
        (ccvnn.grad(lambda x: special.kv(x[1], 1.0)), "order"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(TypeError, match=message):
        ccvnn.jit(f)(MIXED)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32])
def test_a_plain_list_of_narrow_scalars_is_never_summed_without_widening(dtype):
    with pytest.raises(TypeError, match=r"ccvnn\.numpy"):
        ccvnn.jit(lambda x: np.sum([x[0], x[1]]))(np.full(2, 100, dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32])
def test_any_byte_but_zero_is_true(dtype):
    def f(mask):
        return mask.astype(dtype), mask.sum(), np.cumsum(mask), mask.argmax(), mask == mask[::-1]

    mask = np.uint8([0, 1, 2, 128, 255] * 20).view(bool)
    assert_same(ccvnn.jit(f)(mask), f(mask.view(np.uint8) != 0))


@pytest.mark.parametrize("test", [np.isnan, np.isinf, np.isfinite, np.signbit])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_borrowed_loop_on_short_rows(test, dtype):
    x = np.random.default_rng(0).choice([1, -1, np.inf, np.nan], (2500, 5)).astype(dtype)
    for rows in (x[:40, :3], x[:, :3]):
        assert_same(ccvnn.jit(lambda x: test(x))(rows), test(rows))


def test_comparing_with_none():
    def f(x):
        return x == None, x != None, x[0] == None, np.iterable(x[0])  # noqa: E711

    assert_same(ccvnn.jit(f)(MIXED), f(MIXED))


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_scipys_softmax_points_to_ours(name):
    function = getattr(pytest.importorskip("scipy.special"), name)
    with pytest.raises(TypeError, match=rf"use ccvnn\.ops\.{name}"):
        ccvnn.jit(lambda x: function(x))(MIXED)


def test_float_power_is_never_a_square_root():
    x = np.array([-np.inf, -0.0, -1, 4])
    expected = np.array([np.inf, 0, np.nan, 2])
    for root in (ccvnn.jit(lambda x: np.float_power(x, 0.5))(x), ccvnn.jit(np.float_power)(x, 0.5)):
        assert_same(root, expected)
        assert not np.signbit(root[1])
    check_values(np.float_power, x[:, None], np.array([-1, 0.5, 3]))


@pytest.mark.parametrize("join", [np.concatenate, np.stack, np.hstack, np.vstack])
def test_joining_follows_the_rule_for_casts(join):
    check_values(lambda x: join([x, x > 0], dtype=int, casting="unsafe"), MIXED)
    check_values(lambda x: join([x, x], casting="no"), MIXED)
    for options in ({"dtype": int}, {"casting": "no"}, {"dtype": np.float32, "casting": "safe"}):
        with pytest.raises(TypeError, match="casting"):
            ccvnn.jit(lambda x, options=options: join([x, x > 0], **options))(MIXED)


@pytest.mark.parametrize("view", [np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays])
def test_the_view_of_a_plain_array_beside_a_traced_one(view):
    def f(x):
        plain = np.zeros(2)
        a, b = view(plain, x)
        plain += 1
        return a + b

    check_values(f, MIXED)


@pytest.mark.parametrize("mode", ["raise", "warn"])
@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.filterwarnings("error")
def test_scipys_errstate_has_no_effect(mode, size):
    def before_a_call_to_numpy(x):
        return np.sort(special.gammaln(x))

    with special.errstate(all=mode):
        for f in (special.gammaln, before_a_call_to_numpy):
            assert np.isinf(ccvnn.jit(f)(-np.ones(size))).all()


@pytest.mark.parametrize("i", [np.array(1), np.int64(1)])
def test_an_index_without_axes_gives_a_copy_only_if_it_is_an_array(i):
    def f(x, i):
        x = x.copy()
        row = x[i]
        row += 1
        x[i, 0] += 2
        return x

    check_values(f, np.eye(2), i)
    check_values(lambda x: f(x, i), np.eye(2))
