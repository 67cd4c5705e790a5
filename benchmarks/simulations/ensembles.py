"""Thousands of independent simulations, each written for one and mapped by `vmap`."""

import numpy as np

from benchmarks.simulations.programs import Program
from benchmarks.simulations.recurrences import oscillator, oscillator_arguments

ODE_TOLERANCE = 1e-6
NEURON_STEP = 0.25  # milliseconds


def oscillators(lib, params, force):
    """The responses of many structures to one force."""
    return lib.vmap(lambda each: oscillator(lib, each, force))(params)


def oscillators_arguments(count, steps):
    typical, force = oscillator_arguments(steps)
    return typical * np.random.default_rng(0).uniform(0.5, 1.5, (count, 3)), force


def van_der_pol(lib, mu, end):
    """The state at time `end`, by Bogacki and Shampine's pair with an adaptive step."""
    xp = lib.xp

    def slope(y):
        return xp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    def attempt(state):
        t, h, y, k1 = state
        h = xp.minimum(h, end - t)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + 3 / 4 * h * k2)
        new = y + h * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
        k4 = slope(new)
        error = h * (-5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 1 / 8 * k4)
        size = xp.sqrt(xp.mean((error / (ODE_TOLERANCE * (1 + abs(y)))) ** 2))
        t, y, k1 = lib.cond(size <= 1, lambda: (t + h, new, k4), lambda: (t, y, k1))
        return t, h * xp.clip(0.9 * size ** (-1 / 3), 0.2, 5), y, k1

    start = xp.array([2.0, 0.0])
    return lib.while_loop(lambda state: state[0] < end, attempt, (0.0, 0.01, start, slope(start)))[
        2
    ]


def adaptive_odes(lib, mus, end):
    return lib.vmap(lambda mu: van_der_pol(lib, mu, end))(mus)


def adaptive_odes_arguments(count, end):
    return np.random.default_rng(0).uniform(0.2, 5, count), np.array(float(end))


def neuron(lib, params, current):
    """The last voltage of Izhikevich's neuron, and how many times it fired."""
    recovery, coupling, reset, jump, gain = params

    def step(state, drive):
        v, u, spikes = state

        def fire():
            return reset, u + jump, spikes + 1

        def integrate():
            dv = 0.04 * v**2 + 5 * v + 140 - u + gain * drive
            du = recovery * (coupling * v - u)
            return v + NEURON_STEP * dv, u + NEURON_STEP * du, spikes

        return lib.cond(v >= 30, fire, integrate), None

    (v, _, spikes), _ = lib.scan(step, (-65.0, -65 * coupling, 0), current)
    return v, spikes


def neurons(lib, params, current):
    return lib.vmap(lambda each: neuron(lib, each, current))(params)


def neurons_arguments(count, steps):
    rng = np.random.default_rng(0)
    params = rng.uniform([0.02, 0.2, -65, 2, 0.5], [0.1, 0.25, -50, 8, 1.5], (count, 5))
    return params, rng.normal(8, 5, steps)


PROGRAMS = [
    Program(
        "oscillators",
        oscillators,
        oscillators_arguments,
        [(4096, 1000), (3001, 1337)],
        (19, 100),
        "{:,} of {:,} steps",
    ),
    Program(
        "adaptive ODEs",
        adaptive_odes,
        adaptive_odes_arguments,
        [(4096, 10), (3001, 13)],
        (19, 2),
        "{:,} to time {}",
    ),
    Program(
        "branching neurons",
        neurons,
        neurons_arguments,
        [(4096, 1000), (3001, 1337)],
        (19, 200),
        "{:,} of {:,} steps",
    ),
]
