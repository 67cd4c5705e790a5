"""Derivatives that exist where the usual formula fails."""

import itertools

import numpy as np
import pytest

from ccvnn import grad, hessian, jvp, vmap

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
