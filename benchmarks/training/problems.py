"""Data, starting weights, and the losses and optimizer as anyone would write them in NumPy."""

import itertools
from typing import Any, NamedTuple

import numpy as np

STEPS = 20  # the loss at this step is compared, and JAX's scan takes this many at a time
RATE = 1e-3
VISCOSITY = 0.01 / np.pi


class Problem(NamedTuple):
    params: list[Any]  # each layer's weight [in, out], then its bias
    activation: str
    batch: tuple[Any, ...]


def _layers(rng, widths, dtype):
    return [
        array.astype(dtype)
        for m, n in itertools.pairwise(widths)
        for array in (rng.standard_normal((m, n)) / m**0.5, np.zeros(n))
    ]


def regression(widths, activation, rows, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, widths[0])).astype(dtype)
    y = rng.standard_normal((rows, widths[-1])).astype(dtype)
    return Problem(_layers(rng, widths, dtype), activation, (x, y))


def burgers(width, depth, points):
    """Collocation points, and 100 points of the initial condition u(x, 0) = -sin(pi x)."""
    rng = np.random.default_rng(0)
    x, t = rng.uniform(-1, 1, (points, 1)), rng.uniform(0, 1, (points, 1))
    x0 = rng.uniform(-1, 1, (100, 1))
    batch = tuple(a.astype("float32") for a in (x, t, x0, 0 * x0, -np.sin(np.pi * x0)))
    return Problem(_layers(rng, (2, *[width] * depth, 1), "float32"), "tanh", batch)


# `xp` below is numpy, jax.numpy or torch, and `ad` has grad and jvp.


def mlp(xp, layers, activation, x):
    for weight, bias in layers[:-1]:
        x = getattr(xp, activation)(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(xp, ad, mode, net, *batch):
    """The squared error, or with a `mode` the PINN's loss, its derivatives taken in that way."""
    if not mode:
        x, y = batch
        return xp.mean((net(x) - y) ** 2)

    def u(x, t):
        return net(xp.concatenate([x, t], axis=1))

    x, t, x0, t0, u0 = batch
    value, u_t, u_x, u_xx = {"grad": _by_grad, "jvp": _by_jvp}[mode](xp, ad, u, x, t)
    residual = u_t + value * u_x - VISCOSITY * u_xx
    return xp.mean(residual**2) + xp.mean((u(x0, t0) - u0) ** 2)


def _by_grad(xp, ad, u, x, t):
    def first(x):
        (u_x, u_t), value = ad.grad(lambda x, t: (xp.sum(y := u(x, t)), y), (0, 1), True)(x, t)
        return xp.sum(u_x), (value, u_t, u_x)

    u_xx, (value, u_t, u_x) = ad.grad(first, 0, True)(x)
    return value, u_t, u_x, u_xx


def _by_jvp(xp, ad, u, x, t):
    ones = xp.ones_like(x)
    _, u_t = ad.jvp(lambda t: u(x, t), (t,), (ones,))
    (value, u_x), (_, u_xx) = ad.jvp(
        lambda x: ad.jvp(lambda x: u(x, t), (x,), (ones,)), (x,), (ones,)
    )
    return value, u_t, u_x, u_xx


def objective(xp, ad, mode, activation, params, *batch):
    layers = list(zip(params[::2], params[1::2], strict=True))
    return loss(xp, ad, mode, lambda x: mlp(xp, layers, activation, x), *batch)


def adam_step(xp, ad, objective, state, *batch):
    """Return the next state, and the loss before the step."""
    params, means, squares, step = state
    value, grads = ad.value_and_grad(objective)(params, *batch)
    step = step + 1
    means = [0.9 * m + 0.1 * g for m, g in zip(means, grads, strict=True)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, grads, strict=True)]
    params = [
        p - RATE * (m / (1 - 0.9**step)) / (xp.sqrt(v / (1 - 0.999**step)) + 1e-8)
        for p, m, v in zip(params, means, squares, strict=True)
    ]
    return (params, means, squares, step), value


def initial_state(problem):
    params = problem.params
    return params, [0 * p for p in params], [0 * p for p in params], 0
