import numpy as np
import pytest
from scipy import integrate, linalg

import ccvnn
from ccvnn import nn


def lotka_volterra(y, t, a, b, c, d):
    prey, predators = y
    return [a * prey - b * prey * predators, d * prey * predators - c * predators]


def lorenz(u, t):
    x, y, z = u
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def kepler(y, t):
    return np.concatenate([y[2:], -y[:2] / np.linalg.norm(y[:2]) ** 3])


def decay(y, t, k):
    return -k * y


def reference(f, y0, t, args=()):
    settings = {"method": "DOP853", "t_eval": t, "rtol": 1e-13, "atol": 1e-13}
    return integrate.solve_ivp(lambda t, y: f(y, t, *args), (t[0], t[-1]), y0, **settings).y.T


@pytest.mark.parametrize(
    ("f", "y0", "end", "args"),
    [
        (lotka_volterra, [10, 5], 15, (1.5, 1, 3, 1)),
        (lorenz, [1.0, 1.0, 1.0], 10, ()),
        (kepler, [0.4, 0, 0, 2], 4 * np.pi, ()),  # two orbits of eccentricity 0.6
        (kepler, [0.4, 0, 0, 2], -4 * np.pi, ()),
    ],
    ids=["Lotka-Volterra", "Lorenz", "Kepler", "backwards"],
)
def test_it_agrees_with_scipy(f, y0, end, args):
    t = np.linspace(0, end, 23)
    expected = reference(f, y0, t, args)
    np.testing.assert_allclose(ccvnn.odeint(f, y0, t, args), expected, atol=1e-4)
    tight = ccvnn.odeint(f, y0, t, args, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(tight, expected, atol=1e-8)


def in_both_modes(function, *primals):
    """Yield the Jacobians by each argument."""
    argnums = tuple(range(len(primals)))

    def by_rows(*primals):
        value, pull = ccvnn.vjp(function, *primals)
        return ccvnn.vmap(pull)(np.eye(value.size))

    def by_columns(*primals):  # the mode for more results than arguments
        jacobians = ccvnn.jacobian(lambda *x: np.tile(function(*x), (20, 1)), argnums)(*primals)
        return [each[0] for each in jacobians]

    return ccvnn.jit(by_rows)(*primals), ccvnn.jit(by_columns)(*primals)


def test_sensitivities_to_the_state_the_times_and_the_arguments():
    def solution(y0, t, k):
        return ccvnn.odeint(lambda y, t, k: -k * t * y, y0, t, k, rtol=1e-10, atol=1e-12)

    t, y0, k = np.array([0.5, 0.5, 1, 2.5, 2.5, 1.5, 0]), 2.0, 0.7
    y = y0 * np.exp(-k * (t**2 - t[0] ** 2) / 2)
    by_times = np.diag(-k * t * y) + np.outer(k * t[0] * y, np.eye(7)[0])
    expected = y / y0, by_times, -y * (t**2 - t[0] ** 2) / 2
    for jacobians in in_both_modes(solution, y0, t, k):
        for found, wanted in zip(jacobians, expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-7)


def test_sensitivities_of_a_nonlinear_system():
    def augmented(u, t, a, b, c, d):
        (x, y), by_rates = u[:2], u[2:].reshape(2, 4)
        growth = np.array([[a - b * y, -b * x], [d * y, d * x - c]]) @ by_rates
        growth += [[x, -x * y, 0, 0], [0, 0, -y, x * y]]
        return [*lotka_volterra(u[:2], t, a, b, c, d), *growth.flat]

    rates, t = np.array([1.5, 1, 3, 1]), np.array([0.0, 5])
    expected = reference(augmented, [2, 1, *[0] * 8], t, rates)[-1, 2:].reshape(2, 4)
    final = lambda rates: ccvnn.odeint(lotka_volterra, [2, 1], t, tuple(rates))[-1]  # noqa: E731
    for (found,) in in_both_modes(final, rates):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_second_derivatives_by_a_captured_value():
    def final(k):
        return ccvnn.odeint(lambda y, t: -k * y, 1.0, [0, 2])[-1]

    assert ccvnn.grad(ccvnn.grad(final))(0.5) == pytest.approx(4 / np.e, 1e-6)


def test_a_models_parameters():
    layer, y0 = nn.Dense(2, bias=False), np.array([[1.0, 2.0]])
    ((key, weight),) = layer.build(y0, rng=0).parameters().items()

    def total(p):
        return ccvnn.odeint(lambda y, t: layer.apply(p, y), y0, [0, 1])[-1].sum()

    expected = linalg.expm_frechet(weight.T, np.ones((2, 1)) @ y0)[1]
    np.testing.assert_allclose(ccvnn.grad(total)({key: weight})[key], expected, rtol=1e-6)


def test_derivatives_by_what_the_state_does_not_excite():
    def final(start, drive):  # a clock, and a spring that is all but at rest
        def f(y, t):
            return [1, y[2], 400 * (1 - y[1]) + 1e5 * drive * np.cos(300 * t)]

        return ccvnn.odeint(f, [0, start, 0], [0, 10])[-1, 1]

    expected = np.cos(200), 1e5 * (np.cos(200) - np.cos(3000)) / (300**2 - 400)
    assert ccvnn.grad(final, (0, 1))(1 + 1e-9, 0.0) == pytest.approx(expected, 1e-4)


def test_derivatives_where_stability_limits_the_steps():
    def van_der_pol(y, t, damping):
        return [y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]]

    up, down = (reference(van_der_pol, [2, 0], [0, 20], [50 + h])[-1, 0] for h in (0.01, -0.01))
    found = ccvnn.grad(lambda k: ccvnn.odeint(van_der_pol, [2, 0], [0, 20], k)[-1, 0])(50.0)
    assert found == pytest.approx((up - down) / 0.02, 1e-5)


def test_only_the_derivatives_of_a_stiff_equation_at_rest_run_out_of_steps():
    def final(y0):
        return ccvnn.odeint(decay, y0, [0, 1], 1e9, max_steps=1000)[-1]

    assert final(0.0) == 0
    with pytest.raises(RuntimeError, match="may be stiff"):
        ccvnn.grad(final)(0.0)


def test_a_field_need_not_have_every_derivative():
    def final(y0, k):
        scaled = ccvnn.custom_vjp(lambda y: k * y)
        scaled.defvjp(lambda y: (k * y, None), lambda _, g: (k * g,))
        return ccvnn.odeint(lambda y, t: scaled(y), y0, [0, 1])[-1]

    assert ccvnn.grad(final)(0.0, 200.0) == pytest.approx(np.exp(200), 1e-5)


def test_a_rejected_step_leaves_no_nan():
    def level(w):  # the first step tried is too long, and takes the root of a negative number
        def f(y, t):
            return np.where(t <= 1, -(np.linalg.solve(np.linalg.inv(w), np.sqrt(y)) ** 2), 0)

        return ccvnn.odeint(f, np.ones(2), [0, 1, 1e4])[1]

    for (found,) in in_both_modes(level, 2 * np.eye(2)):
        np.testing.assert_allclose(found.sum(0), -4 * np.exp(-4), rtol=1e-5)


def test_vmap_gives_each_example_its_own_steps():
    k, ends = np.array([0.1, 1, 30]), np.array([5, -1, 0.2])

    def final(k, end):
        return ccvnn.odeint(decay, 1.0, [0, end], k)[-1]

    values, slopes = ccvnn.vmap(ccvnn.value_and_grad(final))(k, ends)
    np.testing.assert_allclose(values, list(map(final, k, ends)), rtol=1e-13)
    np.testing.assert_allclose(slopes, -ends * np.exp(-k * ends), rtol=1e-4)
    total = ccvnn.grad(lambda k: ccvnn.vmap(final)(k, ends).sum())
    np.testing.assert_allclose(total(k), slopes, rtol=1e-10)


def test_trees_dtypes_and_tolerances():
    y0 = {"x": np.float32([[1, 2]]), "v": (np.zeros((1, 2), np.float32), 0)}
    t = np.linspace(0, 3, 4)
    found = ccvnn.odeint(
        lambda y, t: {"v": (-y["x"], 2 * t), "x": y["v"][0]}, y0, t, atol={"x": 1e-6, "v": 1e-5}
    )
    assert (found["x"].dtype, found["v"][1].dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(found["x"], np.cos(t)[:, None, None] * y0["x"], atol=1e-4)
    np.testing.assert_allclose(found["v"][1], t**2)


def test_a_state_in_small_units():
    found = ccvnn.odeint(lambda y, t: [y[1], -y[0]], [1e-12, 0], [0, 300])
    np.testing.assert_allclose(found[-1], [1e-12 * np.cos(300), -1e-12 * np.sin(300)], atol=1e-17)


def test_a_field_that_takes_derivatives_and_branches():
    def hamiltonian(y, k):
        return (ccvnn.cond(y[0] < 2, lambda: k, lambda: 0.0) * y[0] ** 2 + y[1] ** 2) / 2

    def final(k):
        return ccvnn.odeint(
            lambda y, t: ccvnn.grad(hamiltonian)(y, k)[::-1] * [1, -1], [1, 0], [0, 3]
        )[-1, 0]

    assert ccvnn.value_and_grad(final)(4.0) == pytest.approx((np.cos(6), -0.75 * np.sin(6)), 1e-6)


def test_in_a_layer_it_counts_as_one_call():
    class Flow(nn.Layer):
        def __init__(self, field):
            super().__init__()
            self.field = field

        def forward(self, x):
            return ccvnn.odeint(lambda y, t: self.field(y), x, [0, 1])[-1]

    model = nn.Sequential([Flow(nn.Dense(2)), nn.Dense(1)]).build(np.ones((3, 2)))
    assert list(model.parameters()) == ["t-0-0", "t-0-1", "t-1-0", "t-1-1"]
    with pytest.raises(ValueError, match="call models in test mode"):
        Flow(nn.Dropout(0.5))(np.ones((3, 2)), training=True)


def test_times_that_go_nowhere_or_to_the_edge():
    assert ccvnn.odeint(decay, [1, 2], [3], 1.0).tolist() == [[1, 2]]
    assert ccvnn.odeint(decay, 1, [3, 3], 1.0).tolist() == [1, 1]
    quarter = ccvnn.odeint(lambda y, t: np.sqrt(0.7 - t), 0, [0.1, 0.7])[-1]
    assert quarter == pytest.approx(0.6**1.5 / 1.5, 1e-6)


def test_max_step_finds_a_brief_event():
    def pulse(y, t):
        return 1 + np.exp(-(((t - 60) / 0.01) ** 2))

    found = ccvnn.odeint(pulse, 0, [0, 100], max_step=0.01)[-1]
    assert found - 100 == pytest.approx(0.01 * np.pi**0.5, 1e-3)


def test_it_raises_if_it_cannot_reach_the_end():
    def blows_up(y0):
        return ccvnn.odeint(lambda y, t: y * y, y0, [0, 2])[-1]

    for function in (blows_up, ccvnn.grad(blows_up)):
        with pytest.raises(RuntimeError, match="shrank to nothing"):
            function(1.0)
    with pytest.raises(RuntimeError, match="shrank to nothing"):
        ccvnn.vmap(blows_up)(np.array([0.1, np.nan]))
    with pytest.raises(RuntimeError, match="100,000 steps"):
        ccvnn.odeint(decay, 1.0, [0, 1], 1e9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": 1.0}, "vector of times"),
        ({"t": []}, "vector of times"),
        ({"t": [0, np.inf]}, "times must be finite"),
        ({"rtol": -1.0}, "rtol cannot be negative"),
        ({"atol": np.ones((3, 2))}, r"atol has shape \(3, 2\)"),
        ({"max_step": 0.0}, "max_step must be positive"),
        ({"f": lambda y, t: y[:1]}, r"f's result has shape \(1,\), but y has \(2,\)"),
        ({"y0": {"a": 1.0}, "f": lambda y, t: y["a"]}, r"f's result should hold \['a'\]"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        ccvnn.odeint(**{"f": lambda y, t: y, "y0": [1, 2], "t": [0, 1]} | changes)


def test_fitting_an_equation():
    def populations(t, *rates):
        return ccvnn.odeint(lotka_volterra, [2, 1], t, rates)

    t, rates = np.linspace(0, 3, 20), (1.5, 1, 3, 1)
    found, _ = ccvnn.curve_fit(
        populations, t, reference(lotka_volterra, [2, 1], t, rates), [1.2, 0.8, 2.5, 1.2]
    )
    np.testing.assert_allclose(found, rates, rtol=1e-6)


def test_in_a_bundle_with_any_number_of_states_and_times(tmp_path):
    spec = ccvnn.Spec((None,), "float64")
    solve = lambda y0, t: ccvnn.odeint(decay, y0, t, 0.5)  # noqa: E731
    ccvnn.export(tmp_path / "b", {"solve": (solve, [spec, spec])})
    y0, t = np.array([1.0, 2, 3]), np.linspace(0, 2, 5)
    found = ccvnn.Bundle(tmp_path / "b")["solve"](y0, t)
    np.testing.assert_allclose(found, np.outer(np.exp(-t / 2), y0))
