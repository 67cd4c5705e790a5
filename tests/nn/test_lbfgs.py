import pickle

import numpy as np
import pytest
from scipy import optimize

import ccvnn
from ccvnn import nn
from ccvnn.nn.training.lbfgs import _Curvature

X = np.random.default_rng(0).normal(size=(200, 5)) * [1, 3, 10, 0.3, 0.1]
Y = X @ np.arange(10).reshape(5, 2) + np.random.default_rng(1).normal(size=(200, 2))


def valley(start, **options):
    x = nn.Parameter(np.array(start)).build()
    return x, nn.LBFGS(
        x, lambda: np.sum(100 * (x()[1:] - x()[:-1] ** 2) ** 2 + (1 - x()[:-1]) ** 2), **options
    )


def test_the_direction_is_that_of_bfgs_on_the_latest_steps():
    rng, hessian = np.random.default_rng(0), X.T @ X
    curvature, steps, gradient = _Curvature(3, X[0]), rng.normal(size=(8, 5)), rng.normal(size=5)
    for i, step in enumerate(steps, 1):
        curvature.learn(step, hessian @ step)
        inverse = np.eye(5) * (step @ hessian @ step) / np.sum((hessian @ step) ** 2)
        for s in steps[:i][-3:]:
            turn = np.eye(5) - np.outer(s, hessian @ s) / (s @ hessian @ s)
            inverse = turn @ inverse @ turn.T + np.outer(s, s) / (s @ hessian @ s)
        np.testing.assert_allclose(curvature.direction(gradient), -inverse @ gradient)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_least_squares(dtype, tolerance):
    net = nn.Dense(2, bias=False)
    solver = nn.LBFGS(net, lambda x, y: nn.losses.mse(net(x), y))
    progress = solver.minimize(X.astype(dtype), Y.astype(dtype))
    assert progress.converged
    (weight,) = net.parameters().values()
    np.testing.assert_allclose(weight.T, np.linalg.lstsq(X, Y)[0], atol=tolerance)
    assert progress.loss == pytest.approx(nn.losses.mse(net(X.astype(dtype)), Y), 1e-5)


def test_it_takes_about_as_many_evaluations_as_scipy():
    x, solver = valley([-1.2, 1.0] * 10, memory=10)
    progress = solver.minimize(tolerance=1e-8)
    np.testing.assert_allclose(x.value, 1, atol=1e-8)
    settings = {"method": "L-BFGS-B", "options": {"gtol": 1e-8, "ftol": 0}}
    theirs = optimize.minimize(optimize.rosen, [-1.2, 1] * 10, jac=optimize.rosen_der, **settings)
    assert progress.converged
    assert progress.evaluations < 1.3 * theirs.nfev


def test_several_models_derivatives_and_freezing():
    t = np.linspace(0, 1, 30)[:, None]
    first = nn.Dense(8, trainable=False)
    net = nn.Sequential([first, nn.Tanh(), nn.Dense(1)]).build(t, rng=0)
    k = nn.Parameter(np.float32(1))
    frozen = pickle.dumps(first.parameters())

    def loss(t):
        u, slope = ccvnn.jvp(net, (t,), (np.ones_like(t),))
        return np.mean((slope + k() * u) ** 2) + nn.losses.mse(u, np.exp(-2 * t))

    solver = nn.LBFGS([net, k], loss)
    solver.minimize(t, iterations=20)
    assert pickle.dumps(first.parameters()) == frozen
    first.trainable = True
    solver.minimize(t, iterations=300)
    assert pickle.dumps(first.parameters()) != frozen
    assert k.value == pytest.approx(2, 1e-3)


def test_it_steps_back_from_nan():
    x = nn.Parameter(np.float64(0.5))
    assert nn.LBFGS(x, lambda: 1000 * x() - np.log(x())).minimize().converged
    assert x.value == pytest.approx(1e-3)
    with pytest.raises(FloatingPointError, match="not finite at the start"):
        nn.LBFGS(x, lambda: np.log(-x())).minimize()


def test_stopping():
    x, solver = valley([-1.2, 1.0])
    progress = solver.minimize(iterations=3)
    assert (progress.iterations, progress.converged) == (3, False)
    assert progress.losses == sorted(progress.losses, reverse=True)
    progress = solver.minimize(callback=lambda progress: np.bool_(progress.iterations == 2))
    assert progress.iterations == 2
    assert progress.loss == pytest.approx(optimize.rosen(x.value))


def test_an_interruption_leaves_the_last_whole_iteration():
    x, solver = valley([-1.2, 1.0])
    step, seen = solver._trainer.step, []

    def interrupted():
        if len(seen) == 4:
            raise KeyboardInterrupt
        return step()

    solver._trainer.step = interrupted
    with pytest.raises(KeyboardInterrupt):
        solver.minimize(callback=lambda _: seen.append(x.value.copy()))
    np.testing.assert_array_equal(x.value, seen[-1])


def test_dropout_is_refused_and_not_taken_for_convergence():
    net, x = nn.Sequential([nn.Dense(2), nn.Dropout(0.5)]), np.eye(2)
    with pytest.raises(ValueError, match="draws random numbers"):
        nn.LBFGS(net, lambda: np.mean((net(x, training=True) - x) ** 2)).minimize()
    assert nn.LBFGS(net, lambda: np.mean((net(x) - x) ** 2)).minimize().loss < 1e-20
