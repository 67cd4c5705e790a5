"""With a few parameters and a long loop, `grad` may use forward mode, and nobody can tell."""

import itertools

import numpy as np
import pytest

import ccvnn
from ccvnn.transforms.control import forward
from tests.cases.table import assigned
from tests.checks import assert_same, check_derivatives
from tests.test_keeping import loops_of

XS = np.random.default_rng(0).uniform(0.5, 1, 20_000)


def goes_forwards(function, *args):
    return "deferred" in function.explain(*args)


def by_reverse_mode(function, k, *args):
    return ccvnn.vjp(lambda k: function(k, *args), k)[1](1.0)[0]


def growth(k, xs, each=lambda n: n):
    def step(n, x):
        return n + 0.01 * each(n) * (k[0] * x - k[1] * n), None

    return ccvnn.scan(step, 0.5, xs)[0]


K = np.array([0.3, 0.2])


def test_few_parameters_need_no_stacks():
    gradient = ccvnn.value_and_grad(growth)
    assert goes_forwards(gradient, K, XS)
    assert gradient.program(K, XS).arena_bytes < 4096
    assert len(loops_of(gradient, K, XS)) == 1

    def in_python(k):
        n = 0.5
        for x in XS.tolist():
            n += 0.01 * n * (k[0] * x - k[1] * n)
        return n

    value, slopes = gradient(K, XS)
    assert value == pytest.approx(in_python(K), rel=1e-12)
    differences = [(in_python(K + h) - in_python(K - h)) / 2e-6 for h in np.eye(2) * 1e-6]
    np.testing.assert_allclose(slopes, differences, rtol=1e-7)


def test_parameters_keep_their_containers():
    def f(a, b):
        return growth([a["rate"], b[0, 0]], XS)

    gradient, args = ccvnn.grad(f, (0, 1)), ({"rate": 0.3}, np.array([[0.2]]))
    expected = by_reverse_mode(growth, K, XS)
    assert goes_forwards(gradient, *args)
    assert_same(gradient(*args), ({"rate": expected[0]}, expected[1].reshape(1, 1)), slack=100)


def test_reverse_mode_stays_where_it_is_cheaper_or_not_the_same():
    @ccvnn.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1e-3, 1e-3),))
    assert not goes_forwards(ccvnn.grad(growth, 1), K, XS)
    assert not goes_forwards(ccvnn.grad(growth), np.ones(8), XS)
    assert not goes_forwards(ccvnn.grad(growth), K, XS[:50])
    assert not goes_forwards(ccvnn.grad(growth), K.astype("f"), XS.astype("f"))
    assert not goes_forwards(ccvnn.grad(lambda k: growth(k, XS, clipped)), K)


@pytest.mark.parametrize(
    "function",
    [
        lambda k, xs: growth(k, xs, lambda n: np.sqrt(np.where(n > 0.5, n - 0.5, 0)) + 1),
        lambda k, xs: growth(k, xs) + np.sqrt(k[1] - 0.2),
        lambda k, xs: growth(k, xs, lambda n: np.sqrt(n - 0.5) + 1),
        lambda k, xs: growth(k, assigned(xs, -1, np.nan)),
    ],
)
def test_infinities_and_nans_are_those_of_reverse_mode(function, monkeypatch, threads):
    costs = itertools.cycle([0, 1])
    monkeypatch.setattr(forward.estimates, "duration", lambda _: next(costs))
    gradient = ccvnn.grad(function)
    assert goes_forwards(gradient, K, XS)
    np.testing.assert_allclose(gradient(K, XS), by_reverse_mode(function, K, XS), rtol=1e-10)


def test_it_maps_and_has_derivatives():
    gradient, ks = ccvnn.grad(lambda k: growth(k, XS[:1000])), K * [[1], [2], [0.5]]
    assert goes_forwards(ccvnn.vmap(gradient), ks)
    assert_same(ccvnn.vmap(gradient)(ks), np.stack(list(map(gradient, ks))), slack=100)
    check_derivatives(gradient, K, order=1)


def test_a_file_holds_reverse_mode(tmp_path):
    gradient = ccvnn.grad(growth)
    ccvnn.export(tmp_path / "growth.safetensors", {"slopes": (gradient, [K, XS])})
    stored = ccvnn.Bundle(tmp_path / "growth.safetensors")["slopes"]
    assert_same(stored(K, XS), gradient(K, XS), slack=100)


def test_a_short_loop_over_a_large_state_keeps_no_steps():
    def loss(rate, u):
        def step(u, _):
            u = u.copy()
            u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
            return u, None

        return np.sum(ccvnn.scan(step, u, length=100)[0] ** 2)

    u, gradient = np.random.default_rng(0).random(20_000), ccvnn.grad(loss)
    assert gradient.program(0.2, u).arena_bytes < 10 * u.nbytes
    above, below = (ccvnn.jit(loss)(0.2 + h, u) for h in (1e-5, -1e-5))
    assert gradient(0.2, u) == pytest.approx((above - below) / 2e-5, rel=1e-6)
