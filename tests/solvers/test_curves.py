import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import ccvnn
from tests.solvers import nist

T = np.linspace(0, 4, 30)
Y = 3 * np.exp(-0.7 * T) + 0.05 * np.random.default_rng(0).normal(size=30)


def decay(t, a, k):
    return a * np.exp(-k * t)


@pytest.fixture(params=["whole", "condensed"])
def _either_way(request, monkeypatch):
    """Large fits take a way of their own."""
    if request.param == "condensed":
        monkeypatch.setattr("ccvnn.solvers.curves.MANY_POINTS", 1)


pytestmark = pytest.mark.usefixtures("_either_way")


@pytest.mark.parametrize("start", ["first_start", "second_start"])
@pytest.mark.parametrize("name", nist.MODELS)
def test_nist(name, start, fixtures):
    problem = nist.read(fixtures / "nist" / f"{name}.dat")
    found, covariance = ccvnn.curve_fit(nist.MODELS[name], *problem[:2], getattr(problem, start))
    np.testing.assert_allclose(found, problem.certified, rtol=1e-6)
    if name != "Lanczos1":  # whose residuals are rounding noise
        np.testing.assert_allclose(np.sqrt(np.diag(covariance)), problem.deviations, rtol=1e-4)


def test_every_nist_file_has_a_model(fixtures):
    assert {path.stem for path in fixtures.glob("nist/*.dat")} == set(nist.MODELS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p0": [2, 1]},
        {"sigma": 0.1 + T},
        {"sigma": 0.1, "absolute_sigma": True},
        {"sigma": 0.5 ** abs(np.subtract.outer(range(30), range(30))), "absolute_sigma": True},
        {"bounds": (0, [10, 0.6])},
        {"bounds": ([2, -np.inf], [np.inf, 0.5])},
        {"bounds": optimize.Bounds([0, 0], [2, 2]), "method": "dogbox"},
        {"method": "trf", "loss": "soft_l1", "f_scale": 0.02, "max_nfev": 500},
    ],
    ids=lambda options: "-".join(options),
)
def test_options_mean_what_they_do_in_scipy(options):
    expected = optimize.curve_fit(decay, T, Y, **options, ftol=1e-14, xtol=1e-14, gtol=1e-14)
    for ours, theirs in zip(ccvnn.curve_fit(decay, T, Y, **options), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("method", ["lm", "trf", "dogbox"])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_units_do_not_matter(method, unit):
    expected, covariance = ccvnn.curve_fit(decay, T, Y)
    found = ccvnn.curve_fit(decay, T, Y * unit, [unit, 1], method=method)
    np.testing.assert_allclose(found[0], expected * [unit, 1], rtol=1e-7)
    np.testing.assert_allclose(found[1], covariance * np.outer([unit, 1], [unit, 1]), rtol=1e-6)


@pytest.mark.parametrize("method", ["lm", "trf", "dogbox"])
def test_a_start_that_is_exact(method):
    found, _ = ccvnn.curve_fit(lambda t, a: a * t, T, 2 * T, [2], method=method)
    assert found == [2]


def test_a_plateau_is_reported():
    t = T[1:] + 1
    with pytest.warns(optimize.OptimizeWarning) as caught:  # the best rate is infinite
        ccvnn.curve_fit(nist.saturation, t, 2 + 1 / t, [1, 1])
    assert "depends on the parameters at [1]" in str(caught[-1].message)


def test_a_parameter_of_zero_is_no_plateau():
    t = np.arange(-15.0, 16)
    found, _ = ccvnn.curve_fit(lambda t, a, b: a + b * t, t, np.cos(t))
    np.testing.assert_allclose(found, [np.cos(t).mean(), 0], atol=1e-8)


def test_missing_values_can_be_omitted():
    y = np.where(np.arange(30) == 3, np.nan, Y)
    found, _ = ccvnn.curve_fit(decay, T, y, nan_policy="omit")
    np.testing.assert_array_equal(found, ccvnn.curve_fit(decay, *np.delete([T, Y], 3, 1))[0])
    np.testing.assert_allclose(
        ccvnn.curve_fit(decay, T, y, sigma=y / y, nan_policy="omit")[0], found
    )
    with pytest.raises(ValueError, match="NaN"):
        ccvnn.curve_fit(decay, T, y)


def test_data_of_other_shapes():
    y = np.stack([2 * T, 3 + T], axis=1)
    found, _ = ccvnn.curve_fit(
        lambda x, a, b: np.stack([a * x["t"], b + x["t"]], axis=1), {"t": T}, y, sigma=1 + y
    )
    np.testing.assert_allclose(found, [2, 3])
    np.testing.assert_allclose(ccvnn.curve_fit(lambda t, c: c, T, Y)[0], Y.mean())
    found, _ = ccvnn.curve_fit(lambda t, *c: np.polyval(c, t), list(T), list(Y), [0, 0, 0])
    np.testing.assert_allclose(found, np.polyfit(T, Y, 2))


def test_a_column_is_read_as_an_array_is():
    x = np.arange(1, 30)  # whose powers would overflow as integers
    found, _ = ccvnn.curve_fit(lambda x, a: a * x**20, pd.Series(x), 2 * x**20.0)
    np.testing.assert_allclose(found, 2)
    t = pd.Series(np.where(T == 0, np.nan, T))
    found, _ = ccvnn.curve_fit(decay, t, decay(T, 3, 0.7), nan_policy="omit")
    np.testing.assert_allclose(found, [3, 0.7])


def test_a_derivative_that_the_chain_rule_loses():
    found, _ = ccvnn.curve_fit(lambda t, d: np.sqrt(2 * d * t), T, np.sqrt(5 * T))
    np.testing.assert_allclose(found, 2.5)


def test_a_second_fit_compiles_nothing(monkeypatch):
    ccvnn.curve_fit(decay, T, Y)
    monkeypatch.setattr("ccvnn.transforms.compiled.build", None)
    np.testing.assert_allclose(ccvnn.curve_fit(decay, T, decay(T, 1, 2))[0], [1, 2])


def test_errors():
    with pytest.raises(ValueError, match=r"shape \(30, 1\), but ydata has shape \(30,\)"):
        ccvnn.curve_fit(decay, T[:, None], Y)
    with pytest.raises(ValueError, match="not finite at the parameters"):
        ccvnn.curve_fit(lambda t, a: np.log(a) * t, T, Y, [-1])
    with pytest.raises(ValueError, match="sigma has a zero"):
        ccvnn.curve_fit(decay, T, Y, sigma=T)
    gaps = np.where(T == 0, np.nan, 1)
    for options in ({}, {"nan_policy": "omit"}):
        with pytest.raises(ValueError, match="sigma has a NaN"):
            ccvnn.curve_fit(decay, T, Y, sigma=gaps, **options)
    with pytest.raises(TypeError, match="MaskedArray"):
        ccvnn.curve_fit(decay, T, np.ma.masked_greater(Y, 2))
    with pytest.raises(RuntimeError, match="not found"):
        ccvnn.curve_fit(decay, T, Y, maxfev=2)
    with pytest.raises(TypeError, match="inside a traced function"):
        ccvnn.jit(lambda y: ccvnn.curve_fit(decay, T, y))(Y)


def test_scipy_is_optional():
    code = "import sys, ccvnn; sys.modules['scipy'] = None; ccvnn.curve_fit(abs, [1], [1])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs scipy, which is not installed: pip install ccvnn[scipy]" in done.stderr
