import numpy as np
import pytest
from scipy import optimize

import ccvnn

METHODS = (
    "BFGS CG L-BFGS-B TNC SLSQP Newton-CG trust-ncg trust-krylov trust-exact trust-constr "
    "Nelder-Mead Powell"
)


def valley(x, floor=0.0, unit=1.0):
    return unit * (floor + np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def distance(p, target):
    return np.sum((p["w"] - target) ** 2) + (p["b"] - 3) ** 2


START = {"w": np.zeros((2, 2), np.float32), "b": 0}
TARGET = np.arange(4.0).reshape(2, 2)


@pytest.mark.parametrize("method", METHODS.split())
@pytest.mark.parametrize("floor", [0.0, 5.0])
def test_every_method_converges_tightly(method, floor):
    result = ccvnn.minimize(valley, [0.5, 0.7, 1.2], (floor,), method)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-6)
    if method.startswith(("trust", "Newton")):
        assert result.nhev > 0


@pytest.mark.parametrize("method", [None, "L-BFGS-B", "SLSQP", "trust-ncg"])
@pytest.mark.parametrize("unit", [1e-14, 1e9])
def test_units_do_not_matter(method, unit):
    result = ccvnn.minimize(valley, [-1.2, 1], (1.0, unit), method)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-6)
    np.testing.assert_allclose(result.fun, unit)


def test_many_unknowns():
    result = ccvnn.minimize(valley, np.full(150, 0.9))
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-8)


def test_settings_are_passed_on():
    assert not ccvnn.minimize(valley, [-1.2, 1], options={"maxiter": 3}).success
    loose = ccvnn.minimize(valley, [-1.2, 1], tol=1e-2)
    assert loose.nit == optimize.minimize(valley, [-1.2, 1], jac=optimize.rosen_der, tol=1e-2).nit


def test_a_stall_far_from_a_minimum_is_a_failure():
    misleading = ccvnn.minimize(lambda x: 2 * ccvnn.stop_gradient(x**2) - x**2, 1.0)
    assert not misleading.success


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_function_with_no_minimum_is_a_failure():
    assert not ccvnn.minimize(np.negative, 0).success


def test_it_steps_back_from_nan():
    result = ccvnn.minimize(lambda x: 100 * x - np.log(x), 0.5)
    assert result.success
    assert result.x == pytest.approx([0.01])


def test_rows_of_numbers_are_an_array():
    result = ccvnn.minimize(lambda w: np.sum((w - TARGET) ** 2), [[0, 0], [0, 0]])
    np.testing.assert_allclose(result.x, TARGET, atol=1e-9)


def test_trees_and_callbacks():
    seen = []
    result = ccvnn.minimize(distance, START, TARGET, callback=seen.append)
    np.testing.assert_allclose(result.x["w"], TARGET, atol=1e-9)
    assert result.x["b"] == pytest.approx(3)
    assert result.jac["w"].shape == seen[-1]["w"].shape == (2, 2)

    def stop(intermediate_result):
        assert intermediate_result.x.keys() == START.keys()
        raise StopIteration

    assert ccvnn.minimize(distance, START, TARGET, callback=stop).status == 99


def test_bounds():
    result = ccvnn.minimize(distance, START, TARGET, bounds={"b": None, "w": (0.5, [1, 2.5])})
    np.testing.assert_allclose(result.x["w"], [[0.5, 1], [1, 2.5]])
    result = ccvnn.minimize(valley, [0, 0], bounds=[(None, 0.5), (0, None)])
    assert result.success
    np.testing.assert_allclose(result.x, [0.5, 0.25])
    with pytest.raises(ValueError, match=r"bounds\['b'\] is not \(low, high\)"):
        ccvnn.minimize(distance, START, TARGET, bounds={"b": 1, "w": None})


@pytest.mark.parametrize("method", [None, "trust-constr"])
@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "eq", "fun": lambda p, r: p["x"] ** 2 + p["y"] ** 2 - r**2, "args": (5.0,)},
        [optimize.NonlinearConstraint(lambda p: np.hypot(p["x"], p["y"]), 5, 5)],
        optimize.LinearConstraint([3, 4], 25, 25),
    ],
    ids=["dict", "nonlinear", "linear"],
)
def test_constraints(method, constraint):
    result = ccvnn.minimize(
        lambda p: (p["x"] - 6) ** 2 + (p["y"] - 8) ** 2,
        {"x": 1.0, "y": 3.0},
        method=method,
        constraints=constraint,
    )
    assert result.success
    assert result.x == pytest.approx({"x": 3, "y": 4})


def test_new_arguments_compile_nothing(monkeypatch):
    ccvnn.minimize(distance, START, TARGET, "trust-ncg")
    monkeypatch.setattr("ccvnn.transforms.compiled.build", None)
    result = ccvnn.minimize(distance, START, TARGET + 1, "trust-ncg")
    np.testing.assert_allclose(result.x["w"], TARGET + 1)


def test_errors():
    with pytest.raises(ValueError, match="one number from f, not 2"):
        ccvnn.minimize(np.square, [1, 2])
    with pytest.raises(ValueError, match="f is not finite at x0"):
        ccvnn.minimize(np.log, -1)
    with pytest.raises(ValueError, match="x0 has no numbers"):
        ccvnn.minimize(np.sum, {})
