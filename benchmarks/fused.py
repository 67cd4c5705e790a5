"""Fused expressions in float64: their values alone, and with their gradients."""

import math
from functools import partial

import numpy as np

from benchmarks.harness import Job, Row

RATE = 0.02
COMPONENTS = 4


def options(n):
    rng = np.random.default_rng(0)
    return tuple(rng.uniform(*bounds, n) for bounds in [(5, 30), (0.1, 0.5), (1, 100), (0.25, 10)])


def black_scholes(xp, erf, spot, volatility, strike, years):
    """The prices of European calls."""
    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (RATE + 0.5 * volatility**2) * years) / spread
    n1, n2 = (0.5 + 0.5 * erf(d * 0.5**0.5) for d in (d1, d1 - spread))
    return spot * n1 - strike * xp.exp(-RATE * years) * n2


def samples(n):
    rng = np.random.default_rng(0)
    return np.linspace(-2, 2, COMPONENTS), rng.uniform(0.5, 1.5, COMPONENTS), rng.normal(0, 2, n)


def mixture(xp, erf, means, scales, x):
    """The log-likelihood of an evenly weighted mixture of Gaussians."""
    z = (x[:, None] - means) / scales
    density = xp.exp(-0.5 * z**2) / (scales * (2 * math.pi) ** 0.5 * COMPONENTS)
    return xp.sum(xp.log(xp.sum(density, axis=1)))


def _with_gradient(xp, grad, function):
    """The gradients of the sum by the first two arguments, then the value."""

    def both(*args):
        gradients, value = grad(lambda *a: (xp.sum(y := function(*a)), y), (0, 1), True)(*args)
        return (*gradients, value)

    return both


def ours(formula, gradient, args):
    from scipy.special import erf

    import ccvnn

    function = partial(formula, np, erf)
    function = _with_gradient(np, ccvnn.grad, function) if gradient else function
    return Job(partial(ccvnn.jit(function), *args))


def with_jax(formula, gradient, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    function = partial(formula, jax.numpy, jax.scipy.special.erf)
    function = jax.jit(_with_gradient(jax.numpy, jax.grad, function) if gradient else function)
    args = [jax.numpy.array(x) for x in args]
    return Job(lambda: jax.block_until_ready(function(*args)))


def with_torch(formula, gradient, args):
    import torch

    function = partial(formula, torch, torch.erf)
    function = _with_gradient(torch, torch.func.grad, function) if gradient else function
    return Job(partial(torch.compile(function), *map(torch.from_numpy, args)))


def with_numexpr(args):
    """numexpr has no erf and no gradients, so it only runs the mixture's value."""
    import numexpr

    means, scales, x = args
    weights = 1 / (scales * (2 * math.pi) ** 0.5 * COMPONENTS)
    terms = map("{} * exp(-0.5 * ((x - {}) / {}) ** 2)".format, weights, means, scales)
    expression = f"log({' + '.join(terms)})"
    return Job(lambda: numexpr.evaluate(expression, {"x": x}).sum())


def _priced(numba, gradient):
    """Numba has no gradients, so these loops have them worked out by hand."""

    def loop(spot, volatility, strike, years):
        n = len(spot)
        price, delta, vega = np.empty(n), np.empty(n * gradient), np.empty(n * gradient)
        for i in numba.prange(n):
            root = math.sqrt(years[i])
            spread = volatility[i] * root
            d1 = (math.log(spot[i] / strike[i]) + RATE * years[i]) / spread + 0.5 * spread
            n1 = 0.5 + 0.5 * math.erf(d1 * 0.5**0.5)
            n2 = 0.5 + 0.5 * math.erf((d1 - spread) * 0.5**0.5)
            price[i] = spot[i] * n1 - strike[i] * math.exp(-RATE * years[i]) * n2
            if gradient:
                delta[i] = n1
                vega[i] = spot[i] * root * math.exp(-0.5 * d1 * d1) / (2 * math.pi) ** 0.5
        return delta, vega, price

    return loop


def _likelihood(numba, gradient):
    def loop(means, scales, x):
        chunks = 8
        totals = np.zeros((chunks, 4 * COMPONENTS))
        weights = 1 / (scales * (2 * math.pi) ** 0.5 * COMPONENTS)
        for chunk in numba.prange(chunks):
            z, p, total = np.empty(COMPONENTS), np.empty(COMPONENTS), totals[chunk]
            for i in range(len(x) * chunk // chunks, len(x) * (chunk + 1) // chunks):
                density = 0.0
                for k in range(COMPONENTS):
                    z[k] = (x[i] - means[k]) / scales[k]
                    p[k] = weights[k] * math.exp(-0.5 * z[k] * z[k])
                    density += p[k]
                total[2 * COMPONENTS] += math.log(density)
                for k in range(COMPONENTS * gradient):
                    share = p[k] / (density * scales[k])
                    total[k] += share * z[k]
                    total[COMPONENTS + k] += share * (z[k] * z[k] - 1)
        sums = totals.sum(0)
        return sums[:COMPONENTS], sums[COMPONENTS : 2 * COMPONENTS], sums[2 * COMPONENTS]

    return loop


def with_numba(formula, gradient, parallel, args):
    import numba

    loop = {black_scholes: _priced, mixture: _likelihood}[formula](numba, int(gradient))
    compiled = numba.njit(loop, parallel=parallel, error_model="numpy")
    return Job(lambda: compiled(*args)[0 if gradient else 2 :])


def _row(title, formula, problem, n, gradient):
    peers = {
        "JAX": partial(with_jax, formula, gradient),
        "torch.compile": partial(with_torch, formula, gradient),
        "Numba": partial(with_numba, formula, gradient, n > 10_000),
    }
    if formula is mixture and not gradient:
        peers["numexpr"] = with_numexpr
    name = f"{title}{' and its gradient' * gradient}, {n:,} points"
    return Row(name, 2, partial(problem, n), {"jit": partial(ours, formula, gradient)}, peers)


ROWS = [
    _row(title, formula, problem, n, gradient)
    for title, formula, problem in [
        ("Black-Scholes", black_scholes, options),
        ("Gaussian mixture", mixture, samples),
    ]
    for gradient in (False, True)
    for n in (1_000, 31_013, 1_000_000)
]
