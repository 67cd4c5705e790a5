"""Derivatives that exist where the usual formula fails."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import gamma

import ccvnn
from ccvnn import grad, hessian, jvp, vmap
from tests.checks import assert_same

RNG = np.random.default_rng(0)


def forward(f):
    return lambda x: jvp(f, (x,), (np.ones_like(x),))[1]


def derivatives(f, order):
    """Yield a scalar function's derivative by every sequence of modes, and mapped."""
    for modes in itertools.product([grad, forward], repeat=order):
        g = f
        for mode in modes:
            g = mode(g)
        yield g
        yield lambda x, g=g: vmap(g)(np.array([x, x + 0.25]))[0]


def assert_derivative(f, x, order, expected):
    for derivative in derivatives(f, order):
        assert derivative(x) == pytest.approx(expected, rel=1e-9, abs=1e-12)


# Eigenvectors


def tied(s):
    return np.diag([0.0, 2, 2]) + s * np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])


def test_ties_among_eigenvalues_that_are_not_used():
    def lowest(s):
        v = np.linalg.eigh(tied(s)).eigenvectors[:, 0]
        return v[0] * v[1]

    def highest(s):
        values, vectors = np.linalg.eigh(-tied(s))
        v = vectors[:, np.argmax(values)]
        return v[0] * v[1] + values[-1]

    assert_derivative(lowest, 0.0, 1, -0.5)
    assert_derivative(highest, 0.0, 1, -0.5)
    assert_derivative(lambda s: np.linalg.eigvalsh(tied(s))[0], 0.0, 2, -1)


def test_curvature_beside_eigenvalues_that_tie_to_rounding():
    turn, change = np.linalg.qr(RNG.normal(size=(4, 4)))[0], RNG.normal(size=(4, 4))

    def ground_state(s):
        a = turn @ np.diag([0, 2, 2 + 4e-15, 5]) @ turn.T + s * (change + change.T)
        v = np.linalg.eigh(a).eigenvectors[:, 0]
        return v[0] * v[1]

    expected = (ground_state(1e-4) - 2 * ground_state(0) + ground_state(-1e-4)) / 1e-8
    for curvature in derivatives(ground_state, 2):
        assert curvature(0.0) == pytest.approx(expected, rel=1e-5)


def test_curvature_beside_eigenvalues_that_tie_exactly():
    def weight(s):
        return np.linalg.eigh(tied(s) + s * np.eye(3, k=-1)).eigenvectors[0, 0] ** 2

    assert_derivative(lambda s: np.linalg.eigh(tied(s)).eigenvectors[0, 0] ** 2, 0.0, 2, -0.5)
    assert_derivative(weight, 0.0, 2, -2)
    for mode in (grad, forward):
        assert np.isnan(mode(mode(mode(weight)))(0.0))


@pytest.mark.parametrize("spectrum", [[0, 2, 2 + 4e-15], [0, 1e-16, 2]])
def test_eigenvalues_that_tie_to_rounding_give_no_wrong_slope(spectrum):
    turn, change = np.linalg.qr(RNG.normal(size=(3, 3)))[0], RNG.normal(size=(3, 3))

    def exponential(s):
        values, v = np.linalg.eigh(turn @ np.diag(spectrum) @ turn.T + s * (change + change.T))
        return ((v * np.exp(values)) @ v.T)[1, 2]

    for slope in derivatives(exponential, 1):
        assert np.isnan(slope(0.0))


def test_small_eigenvalues_that_are_apart_keep_their_gradient():
    def root(s):
        values, v = np.linalg.eigh(np.diag([1e-16, 4e-16, 1]) + s * np.eye(3, k=-1))
        return ((v * np.sqrt(values)) @ v.T)[1, 0]

    assert grad(root)(0.0) == pytest.approx(1 / 3e-8)


def test_a_tied_eigenvector_has_no_slope():
    for slope in derivatives(lambda s: np.linalg.eigh(tied(s)).eigenvectors[1, 1], 1):
        assert not np.isfinite(slope(0.0))


# Determinants


def curvature_of_det(a):
    """A determinant is linear in each element, so differences of any size are exact."""
    units = np.eye(a.size).reshape(a.size, *a.shape)
    u, v, det = units[:, None], units, np.linalg.det
    differences = det(a + u + v) - det(a + u - v) - det(a - u + v) + det(a - u - v)
    return differences.reshape(a.shape * 2) / 4


@pytest.mark.parametrize(
    "a",
    [
        np.arange(1, 10).reshape(3, 3) / 10,
        np.array([[1, 1], [0, 1e-17]]),
        np.ones((4, 4)),
        np.zeros((2, 2)),
        RNG.normal(size=(17, 17)) / 4 + np.eye(17),
    ],
)
def test_the_curvature_of_a_determinant(a):
    expected, direction = curvature_of_det(a), RNG.normal(size=a.shape)
    along = np.tensordot(expected, direction)
    np.testing.assert_allclose(hessian(np.linalg.det)(a), expected, atol=1e-10)
    backwards = grad(lambda a: np.sum(grad(np.linalg.det)(a) * direction))
    np.testing.assert_allclose(vmap(backwards)(np.stack([a, a]))[1], along, atol=1e-10)


def test_the_third_derivative_of_a_singular_determinant():
    assert_derivative(lambda s: np.linalg.det(s * np.eye(3) + 1), 0.0, 3, 6)


def test_a_large_determinant_raises_rather_than_cancel():
    a = RNG.normal(size=(20, 19)) @ RNG.normal(size=(19, 20))
    with pytest.raises(np.linalg.LinAlgError):
        jvp(grad(np.linalg.det), (a,), (np.eye(20),))


# Impossible states


@pytest.mark.parametrize("order", [1, 2])
def test_a_left_to_right_markov_model(order):
    with np.errstate(divide="ignore"):
        moves = np.log([[0.6, 0.4, 0, 0], [0, 0.7, 0.3, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 1]])
        start = np.log([1, 0, 0, 0])

    def likelihood(mean, floor=-np.inf):
        def step(alpha, x):
            joint = alpha[:, None] + np.maximum(moves, floor)
            return ccvnn.ops.logsumexp(joint, 0) - (x - mean * np.arange(4)) ** 2, None

        alpha, _ = ccvnn.scan(step, np.maximum(start, floor), np.array([0.1, 0.9, 1.7, 3.2]))
        return ccvnn.ops.logsumexp(alpha)

    expected = next(derivatives(lambda mean: likelihood(mean, -1000), order))(0.8)
    assert_derivative(likelihood, 0.8, order, expected)


def test_a_row_of_impossible_states():
    x = np.array([[-np.inf, -np.inf], [0, -np.inf]])
    value, pullback = ccvnn.vjp(lambda x: ccvnn.ops.logsumexp(x, 1), x)
    assert_same((value, pullback(np.ones(2))), (x[:, 0], np.array([[0.0, 0], [1, 0]])))
    # The true slope is 1, which a logarithm of 0 has lost.
    assert np.isnan(grad(lambda p: np.exp(ccvnn.ops.logsumexp(np.log(p)[None])))(0.0))


# Overflow


def test_a_fermi_level():
    def electrons(m):
        return np.sum(1 / (1 + np.exp((np.array([-1, 0, 1]) - m) / 8.617e-4)))

    assert_derivative(electrons, 0.0, 1, 0.25 / 8.617e-4)


LEVEL_OFF = {
    "logistic": (lambda z: 1 / (1 + np.exp(z)), lambda z: ccvnn.ops.sigmoid(-z)),
    "scaled": (lambda z: 3 / (2 + 2 * np.exp(z)), lambda z: 1.5 * ccvnn.ops.sigmoid(-z)),
    "squared": (lambda z: 1 / (1 + np.exp(z)) ** 2, lambda z: ccvnn.ops.sigmoid(-z) ** 2),
    "swish": (lambda z: z / (1 + np.exp(z)), lambda z: z * ccvnn.ops.sigmoid(-z)),
    "base 10": (lambda z: 1 / (1 + 10**z), lambda z: ccvnn.ops.sigmoid(-z * math.log(10))),
    "soliton": (lambda z: 1 / np.cosh(z) ** 2, lambda z: 1 - np.tanh(z) ** 2),
    "Planck": (lambda z: 1 / (2 + np.expm1(z)), lambda z: ccvnn.ops.sigmoid(-z)),
    "Richards": (lambda z: (1 + np.exp(z)) ** -1.5, lambda z: ccvnn.ops.sigmoid(-z) ** 1.5),
    "Gompertz": (lambda z: np.exp(-np.exp(z)), lambda z: np.exp(-np.exp(np.minimum(z, 9)))),
}


@pytest.mark.parametrize("name", LEVEL_OFF)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_slopes_on_the_way_to_overflow_and_beyond(name, dtype):
    x = np.arange(-0.02, 1.2, 1e-4).astype(dtype)
    orders = [1] if name in ("Richards", "Gompertz") else [1, 2]
    for modes in [m for n in orders for m in itertools.product([grad, forward], repeat=n)]:
        f, safe = (lambda x, f=f: f(1000 * x) for f in LEVEL_OFF[name])
        for mode in modes:
            f, safe = mode(f), mode(safe)
        assert_same(vmap(f)(x), vmap(safe)(x))


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: 1 / (1 / x), 0.0, 1),
        (lambda x: 1 / (1 + np.exp(-np.log(x))), 0.0, 1),
        (lambda x: 1 / gamma(x), 0.0, 1),
        (lambda x: 1 / gamma(x * np.ones(2)).mean(), 0.0, 1),
        (lambda x: np.arctan(gamma(x)), 0.0, -1),
        (lambda x: 1 / (1 + x ** (x - 1)), 0.0, 1),
        (lambda x: 1 / (1 + np.expm1(x) ** (x - 1)), 0.0, 1),
        (lambda x: 1 / (1 / x + np.exp(x)), 0.0, 1),
        (lambda x: np.log(1 / (1 + np.exp(x))), 1000.0, -1),
        (lambda x: np.log(1 + np.exp(x)), 1000.0, 1),
        (lambda x: np.log(1 / np.exp(x * np.ones(2)).sum()), 1000.0, -1),
        (lambda x: 1 / np.exp(-np.log(x * np.ones(2))).mean(), 0.0, 1),
        (lambda x: np.exp(x) / (1 + np.exp(x)) + x, 1000.0, 1),
    ],
)
def test_an_infinity_never_gives_a_false_zero(f, x, slope):
    for derivative in derivatives(f, 1):
        assert derivative(x) == slope or np.isnan(derivative(x))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_overflow_in_a_narrower_dtype(dtype):
    def f(x):
        return 1 / (np.float64(1) + np.exp(x))

    for slope in (grad(f), forward(f)):
        assert vmap(slope)(np.array([0, 20, 100], dtype)) == pytest.approx([-0.25, 0, 0], abs=1e-8)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("total", [lambda e: e.sum(1), lambda e: e[:, 0] + e.T[1]])
def test_overflow_behind_a_sum_or_a_view(total, order):
    def f(x, rates):
        return np.sum(1 / (1 + total(np.exp(x * rates))))

    rates = np.array([[1, -1], [2000, 1]])
    expected = next(derivatives(lambda x: f(x, rates[:1]), order))(0.5)
    assert_derivative(lambda x: f(x, rates), 0.5, order, expected)


def test_overflow_in_a_power():
    def richards(nu, z):
        return np.sum(nu / (1 + np.exp(z * nu)) ** (1 / nu))

    def hill(x, doses):
        return np.sum(1 / (1 + (x * doses) ** 2000))

    for f, x, data in (richards, 2.0, np.array([0.3, 900])), (hill, 1.0, np.array([1.0, 2])):
        expected = grad(f)(x, data[:1])
        assert_derivative(lambda x, f=f, data=data: f(x, data), x, 1, expected)
    assert_derivative(lambda x: 1 / gamma(x), 200.0, 1, 0)


def test_small_slopes_keep_their_digits():
    assert_derivative(lambda x: np.log(1 / (1 + np.exp(x))), 600.0, 1, -1)
    assert_derivative(lambda k: 1 / (1 + k * np.exp(k + 1)), 0.0, 1, -math.e)


# Powers


def test_mixed_derivatives_of_a_power():
    expected = np.array([[0, 0.25], [0.25, np.log(4) ** 2]])
    assert_same(hessian(lambda v: v[0] ** v[1])(np.array([4.0, 0])), expected)
    assert_derivative(lambda y: grad(np.power)(4.0, y), 0.0, 1, 0.25)
    assert_derivative(lambda y: forward(lambda x: x**y)(2.0), 0.0, 2, math.log(2))
    assert_derivative(lambda y: grad(grad(np.power))(4.0, y), 1.0, 1, 0.25)
    assert_same(vmap(grad(np.power))(np.array([0, np.inf, np.nan]), np.zeros(3)), np.zeros(3))


# Corners


def matern(x):
    r = math.sqrt(5) * abs(x)
    return (1 + r + r**2 / 3) * np.exp(-r)


def huber(x):
    inside = np.minimum(abs(x), 1)
    return 0.5 * inside**2 + (abs(x) - inside)


def softplus(x):
    return np.maximum(0, x) + np.log1p(np.exp(-abs(x)))


CURVATURES = {
    "Matérn": (matern, -5 / 3),
    "Huber": (huber, 1),
    "1-norm": (lambda x: np.cos(np.linalg.norm(x * np.array([1, -2]), 1)), -9),
    "maximum": (lambda x: np.cos(np.maximum(x, -x)), -1),
    "two halves": (lambda x: np.fmax(x, 0) ** 2 + np.minimum(0, x) ** 2, 2),
    "softplus": (lambda x: np.exp(softplus(x)), 1),
    "in a branch": (lambda x: np.cos(ccvnn.cond(x < 1, lambda: abs(x), lambda: x)), -1),
    "in a loop": (lambda x: ccvnn.scan(lambda s, _: (abs(np.sin(s)), 0), x, length=2)[0] ** 2, 2),
}


@pytest.mark.parametrize("name", CURVATURES)
def test_curvature_at_a_corner(name):
    f, expected = CURVATURES[name]
    assert_derivative(f, 0.0, 2, expected)


def test_the_forms_that_the_docs_advise_at_a_corner():
    assert_derivative(ccvnn.ops.sigmoid, 0.0, 1, 0.25)
    assert_derivative(lambda x: np.logaddexp(0, x), 0.0, 1, 0.5)
    assert_derivative(softplus, 0.0, 1, 0.5)
    assert_derivative(lambda x: np.where(x < 0, -np.log1p(-x), np.log1p(x)), 0.0, 1, 1)


@pytest.mark.parametrize(("corner", "slope"), [(np.max, 2), (lambda y: ccvnn.ops.relu(y).sum(), 0)])
def test_a_penalty_on_a_gradient_at_a_corner_that_the_weights_keep(corner, slope):
    def penalty(w):
        return np.sum(grad(lambda x: corner(w * x))(np.zeros(2)) ** 2)

    assert_derivative(penalty, 2.0, 1, slope)


def test_the_fourth_derivative_at_a_corner():
    assert_derivative(lambda x: np.cos(abs(x)), 0.0, 4, 1)


def test_a_first_derivative_at_a_corner_is_the_mean_of_both_sides():
    assert ccvnn.value_and_grad(grad(abs))(0.0) == (0, 0)
    assert grad(lambda y: y * grad(abs)(0.0))(1.0) == 0
    assert grad(lambda x: grad(np.cos)(x) + abs(x))(0.0) == -1


@pytest.mark.parametrize(
    "size",
    [
        np.linalg.norm,
        lambda v: np.hypot(*v),
        lambda v: np.std(np.append(v, -v)) * math.sqrt(2),
        lambda v: np.linalg.norm(v, 4),
    ],
)
def test_curvature_at_the_corner_of_a_norm_is_not_a_wrong_number(size):
    def f(v):
        return np.exp(-((size(v) / 2) ** 2))

    assert_same(grad(f)(np.zeros(2)), np.zeros(2))
    assert np.isnan(hessian(f)(np.zeros(2)).diagonal()).all()
    for curvature in derivatives(lambda x: f(x * np.ones(2)), 2):
        assert np.isnan(curvature(0.0))


@pytest.mark.parametrize(
    "size",
    [
        lambda v: np.linalg.norm(v, axis=-1),
        lambda v: np.hypot(v[..., 0], v[..., 1]),
        lambda v: np.std(v, -1, keepdims=True)[..., 0],
    ],
)
def test_curvature_through_the_diagonal_of_a_matrix_of_distances(size):
    points = RNG.normal(size=(4, 2))

    def energy(s, diagonal=0):
        moved = points + s * points[::-1] ** 2
        gaps = (moved[:, None] - moved) / (1 + s * np.array([1, 2]))
        d = size(np.where(np.eye(4)[..., None] > 0, 0, gaps) if diagonal else gaps)
        return np.sum(s * (1 + d) * np.exp(-d) + 1 / (d + np.eye(4)))

    expected = grad(grad(lambda s: energy(s, diagonal=1)))(0.3)
    differences = (energy(0.3001) - 2 * energy(0.3) + energy(0.2999)) / 1e-8
    assert expected == pytest.approx(differences, rel=1e-3)
    assert_derivative(energy, 0.3, 2, expected)


def test_a_stored_slope_keeps_its_corner(tmp_path):
    path = tmp_path / "slope.safetensors"
    ccvnn.export(path, {"slope": (grad(matern), [np.array(1.0)])})
    assert grad(ccvnn.Bundle(path)["slope"])(np.array(0.0)) == pytest.approx(-5 / 3)
