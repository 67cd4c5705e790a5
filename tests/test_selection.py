"""What was not selected adds no NaN to a derivative, through products and factorisations too."""

import numpy as np
import pytest

import ccvnn
from ccvnn import grad, ops, vmap
from tests.checks import assert_same

X = np.array([[1, 2], [np.nan, 1], [3, 4]])
OK = np.array([True, False, True])
RNG = np.random.default_rng(0)


def by_forward_mode(f):
    def gradient(x, *args):
        units = np.eye(x.size).reshape(x.size, *x.shape)
        slopes = vmap(lambda t: ccvnn.jvp(lambda x: f(x, *args), (x,), (t,))[1])(units)
        return slopes.reshape(x.shape)

    return gradient


def assert_as_if_clean(f, w, dirty):
    """Both modes and the curvature are what they are with numbers in place of the NaNs."""
    clean = np.where(np.isfinite(dirty), dirty, 0.5)
    for derivative in (grad(f), by_forward_mode(f), ccvnn.hessian(f)):
        expected = derivative(w, clean)
        assert np.isfinite(expected).all()
        assert_same(derivative(w, dirty), expected)
    assert_same(vmap(grad(f), (0, None))(np.stack([w, w]), dirty)[1], grad(f)(w, clean))


@pytest.mark.parametrize(
    "f",
    [
        lambda w, x: np.where(OK, (x @ w) ** 2, 0).sum(),
        lambda w, x: np.where(OK, np.einsum("j,ij->i", w, x) ** 2, 0).sum(),
        lambda w, x: np.nansum((x @ w) ** 2),
        lambda w, x: np.sum((w @ x.T)[::2] ** 2),
        lambda w, x: np.sum((x @ w)[[0, 2]] ** 2),
        lambda w, x: vmap(lambda row, ok: np.where(ok, (row @ w) ** 2, 0))(x, OK).sum(),
        lambda w, x: ccvnn.scan(lambda s, _: (s + np.nansum((x @ w) ** 2), 0), 0.0, length=1)[0],
    ],
)
def test_a_row_of_nan_in_a_product(f):
    for derivative in (grad(f), by_forward_mode(f)):
        assert_same(derivative(np.ones(2), X), np.array([48.0, 68]))
    assert_same(ccvnn.hessian(f)(np.ones(2), X), np.array([[20.0, 28], [28, 40]]))


@pytest.mark.parametrize("activation", [np.tanh, ops.relu, ops.gelu, ops.leaky_relu])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_masked_row_through_a_network(activation, bad):
    def f(w, x):
        for layer in w:
            x = activation(x @ layer)
        return np.where(OK, x.sum(1) ** 2, 0).sum()

    assert_as_if_clean(f, RNG.uniform(-0.2, 1, (3, 2, 2)), np.where(np.isnan(X), bad, X))


def test_masks_that_vary_along_both_axes():
    seen = np.array([[True, False], [False, False], [True, True]])
    w = RNG.normal(size=(2, 2))
    assert_as_if_clean(lambda w, x: np.where(seen, np.sin(x @ w), 0).sum(), w, X)
    assert_as_if_clean(lambda w, x: np.where(seen.T, np.sin(w @ x.T), 0).sum(), w, X)
    # A NaN that one result selects does not reach the weights of the other.
    seen = np.array([[True, True], [True, False], [True, True]])
    slopes = grad(lambda w, x: np.where(seen, x @ w, 0).sum())(w, X)
    assert np.isnan(slopes[0, 0])
    assert_same(slopes[:, 1], np.array([4.0, 6]))


def test_a_gap_in_a_convolution():
    signal = np.array([1, 2, 3, np.nan, 5, 6, 7, 8])
    kept = np.array([1, 0, 0, 0, 1, 1], bool)
    assert_as_if_clean(
        lambda w, x: np.sum(np.convolve(x, w, "valid") ** 2, where=kept), np.arange(3.0), signal
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda a: np.linalg.solve(a, np.array([1.0, 2])).sum(-1),
        lambda a: np.linalg.inv(a).sum((-2, -1)),
        np.linalg.det,
        lambda a: np.linalg.slogdet(a).logabsdet,
    ],
)
def test_a_matrix_of_nan_in_a_stack(use):
    stack = RNG.normal(size=(3, 2, 2)) + 3 * np.eye(2)
    stack[1, 0, 1] = np.nan
    w = np.array([0.5, 0.25])
    assert_as_if_clean(lambda w, a: np.where(OK, use(a * w + np.diag(w)) ** 2, 0).sum(), w, stack)
    assert_as_if_clean(lambda w, a: np.sum(vmap(use)(a * w)[::2] ** 2), w, stack)


def test_a_right_side_of_nan():
    assert_as_if_clean(lambda a, b: np.linalg.solve(a, b.T)[:, ::2].sum(), np.eye(2) + 1, X)


def test_a_singular_matrix_that_is_not_selected():
    def f(k):
        sign, size = np.linalg.slogdet(k * np.stack([np.eye(2), np.ones((2, 2))]))
        return np.where(sign > 0, size, 0).sum()

    assert grad(f)(2.0) == ccvnn.jvp(f, (2.0,), (1.0,))[1] == 1


@ccvnn.custom_vjp
def root(x):
    return np.sqrt(x)


@ccvnn.custom_vjp
def linear(w, x):
    return x @ w


root.defvjp(lambda x: (root(x), root(x)), lambda y, g: (g / (4 * y) + 0.25 * g / y,))
linear.defvjp(lambda w, x: (linear(w, x), x), lambda x, g: (np.dot(g, x), None))


def test_a_mask_passes_through_a_rule_of_the_users():
    assert_as_if_clean(lambda w, x: np.where(OK, root(x @ w), 0).sum(), np.ones(2), X)
    assert_as_if_clean(lambda w, x: np.sum(linear(w, x)[::2] ** 2), np.ones(2), X)
    assert_as_if_clean(lambda w, x: np.sum(vmap(linear, (None, 0))(w, x)[::2] ** 2), np.ones(2), X)
