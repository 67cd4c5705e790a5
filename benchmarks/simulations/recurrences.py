"""Long loops over a few numbers, from eleven fields."""

import math

import numpy as np

from benchmarks.simulations.programs import Program

LOG_TWO_PI = math.log(2 * math.pi)
OSCILLATOR_STEP = 0.01
STRING_DAMPING = 0.999
WEATHER_STEP, ORBIT_STEP, MEMBRANE_STEP = 0.002, 0.001, 0.01


def garch(lib, params, returns):
    """The log-likelihood of returns whose volatility follows GARCH(1, 1)."""
    mean, omega, alpha, beta = params

    def day(variance, observed):
        shock = observed - mean
        term = -0.5 * (LOG_TWO_PI + lib.xp.log(variance) + shock**2 / variance)
        return omega + alpha * shock**2 + beta * variance, term

    return lib.scan(day, omega / (1 - alpha - beta), returns)[1].sum()


def garch_arguments(steps):
    return np.array([0.02, 0.05, 0.08, 0.9]), np.random.default_rng(0).standard_t(6, steps)


def kalman(lib, noise, transition, sensor, fixes):
    """The log-likelihood of a track, by a Kalman filter. `noise` holds both kinds of variance."""
    xp, states = lib.xp, len(transition)
    process_noise, sensor_noise = xp.diag(noise[:states]), xp.diag(noise[states:])

    def step(belief, fix):
        mean, covariance = belief
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + process_noise
        innovation = fix - sensor @ mean
        spread = sensor @ covariance @ sensor.T + sensor_noise
        gain = lib.solve(spread, sensor @ covariance).T
        distance = innovation @ lib.solve(spread, innovation)
        term = -0.5 * (len(fix) * LOG_TWO_PI + xp.log(lib.det(spread)) + distance)
        return (mean + gain @ innovation, covariance - gain @ spread @ gain.T), term

    return lib.scan(step, (xp.zeros(states), xp.eye(states)), fixes)[1].sum()


def kalman_arguments(steps):
    """A target in a plane, whose position is measured and whose velocity wanders."""
    rng = np.random.default_rng(0)
    transition = np.diag([1, 1, 0.98, 0.98]) + 0.1 * np.eye(4, k=2)
    fixes = rng.normal(0, 0.1, (steps, 2)).cumsum(axis=0) + rng.normal(0, 0.5, (steps, 2))
    return np.array([0.01, 0.02, 0.05, 0.04, 0.3, 0.2]), transition, np.eye(2, 4), fixes


def tridiagonal(lib, diagonal, lower, upper, right):
    """The solution of a tridiagonal system, by the Thomas algorithm."""

    def eliminate(above, row):
        (c_above, d_above), (a, b, c, d) = above, row
        pivot = b - a * c_above
        reduced = c / pivot, (d - a * d_above) / pivot
        return reduced, reduced

    def substitute(below, row):
        c, d = row
        x = d - c * below
        return x, x

    _, rows = lib.scan(eliminate, (0.0, 0.0), (lower, diagonal, upper, right))
    return lib.scan(substitute, 0.0, rows, reverse=True)[1]


def tridiagonal_arguments(rows):
    rng = np.random.default_rng(0)
    return rng.uniform(2.5, 4, rows), *rng.uniform(-1, 1, (3, rows))


def catchment(lib, params, rain, temperature, demand, gauged):
    """The mean squared error in a river's flow, by a model like HBV: snow, soil and two stores."""
    xp = lib.xp
    freezing, melt_rate, capacity, wilting, percolation, brim, flood, quick, slow = params

    def day(stores, weather):
        (snow, soil, upper, lower), (rain, temperature, demand) = stores, weather

        def thaw():
            melt = xp.minimum(snow, melt_rate * (temperature - freezing))
            return snow - melt, rain + melt

        snow, water = lib.cond(temperature > freezing, thaw, lambda: (snow + rain, 0.0))
        recharge = water * (soil / capacity) ** 2
        soil = soil + water - recharge
        soil = soil - xp.where(soil > wilting, demand, demand * soil / wilting)
        seepage = xp.minimum(percolation, upper + recharge)
        upper, lower = upper + recharge - seepage, lower + seepage
        runoff = lib.cond(
            upper > brim, lambda: quick * upper + flood * (upper - brim), lambda: quick * upper
        )
        baseflow = slow * lower
        return (snow, soil, upper - runoff, lower - baseflow), runoff + baseflow

    _, flow = lib.scan(day, (0.0, 100.0, 0.0, 20.0), (rain, temperature, demand))
    return xp.mean((flow - gauged) ** 2)


def catchment_arguments(days):
    rng = np.random.default_rng(0)
    summer = np.sin(2 * np.pi * np.arange(days) / 365.25)
    rain = rng.exponential(7, days) * (rng.random(days) < 0.45)
    weather = rain, 5 + 11 * summer + rng.normal(0, 4, days), 1.5 + 1.3 * summer
    params = np.array([0.5, 3, 220, 160, 1.5, 15, 0.3, 0.1, 0.03])
    return params, *weather, rng.gamma(2, 0.8, days)


def oscillator(lib, params, force):
    """The mean squared displacement of a driven Duffing oscillator, by Runge-Kutta steps."""
    damping, stiffness, hardening = params
    h = OSCILLATOR_STEP

    def step(state, f):
        def slope(x, v):
            return v, f - damping * v - stiffness * x - hardening * x**3

        x, v = state
        dx1, dv1 = slope(x, v)
        dx2, dv2 = slope(x + h / 2 * dx1, v + h / 2 * dv1)
        dx3, dv3 = slope(x + h / 2 * dx2, v + h / 2 * dv2)
        dx4, dv4 = slope(x + h * dx3, v + h * dv3)
        x = x + h / 6 * (dx1 + 2 * dx2 + 2 * dx3 + dx4)
        v = v + h / 6 * (dv1 + 2 * dv2 + 2 * dv3 + dv4)
        return (x, v), x

    return lib.xp.mean(lib.scan(step, (1.0, 0.0), force)[1] ** 2)


def oscillator_arguments(steps):
    return np.array([0.3, 1.0, 0.4]), 0.5 * np.cos(1.2 * OSCILLATOR_STEP * np.arange(steps))


def wave(lib, courant, source):
    """What is heard near one end of a damped, uneven string that is shaken near the other."""

    def step(state, push):
        before, now = state
        bend = now[2:] - 2 * now[1:-1] + now[:-2]
        after = now + STRING_DAMPING * (now - before)
        after = lib.add_to(after, np.s_[1:-1], courant[1:-1] ** 2 * bend)
        after = lib.add_to(after, 1, push)
        return (now, after), after[-2]

    rest = lib.xp.zeros(len(courant))
    return lib.scan(step, (rest, rest), source)[1]


def wave_arguments(points, steps):
    rng = np.random.default_rng(0)
    return rng.uniform(0.5, 0.9, points), rng.standard_normal(steps)


def holt_winters(lib, rates, seasons, sales):
    """The mean squared error of forecasts from a smoothed level, trend and season."""
    alpha, beta, gamma = rates

    def step(state, observation):
        (level, trend, seasons), (t, sold) = state, observation
        season = t % len(seasons)
        error = sold - (level + trend + seasons[season])
        seasons = lib.add_to(seasons.copy(), season, gamma * error)
        return (level + trend + alpha * error, trend + beta * error, seasons), error

    _, errors = lib.scan(step, (sales[0], 0.0, seasons), (lib.xp.arange(len(sales)), sales))
    return lib.xp.mean(errors**2)


def holt_winters_arguments(period, steps):
    rng = np.random.default_rng(0)
    cycle = 10 * np.sin(2 * np.pi * np.arange(steps) / period)
    sales = 100 + cycle + rng.normal(0, 0.3, steps).cumsum() + rng.standard_normal(steps)
    return np.array([0.2, 0.001, 0.1]), np.zeros(period), sales


def hidden_markov(lib, means, transition, signal):
    """The log-likelihood of a signal that hops between levels, by the forward algorithm."""
    xp = lib.xp

    def step(belief, observed):
        joint = (belief @ transition) * xp.exp(-0.5 * (observed - means) ** 2)
        evidence = joint.sum()
        return joint / evidence, xp.log(evidence)

    return lib.scan(step, xp.ones(len(means)) / len(means), signal)[1].sum()


def hidden_markov_arguments(states, steps):
    rng, means = np.random.default_rng(0), np.linspace(-3, 3, states)
    transition = 0.9 * np.eye(states) + 0.1 * rng.dirichlet(np.ones(states), states)
    return means, transition, rng.choice(means, steps) + rng.standard_normal(steps)


def lorenz_96(lib, start, forcing):
    """Lorenz's ring of weather, by the midpoint rule, forced too gently to be chaotic."""
    xp = lib.xp

    def step(x, force):
        def slope(x):
            return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + force

        return x + WEATHER_STEP * slope(x + WEATHER_STEP / 2 * slope(x)), None

    return lib.scan(step, start, forcing)[0]


def lorenz_96_arguments(sites, steps):
    return np.random.default_rng(0).standard_normal(sites), np.linspace(0.8, 1.2, steps)


def orbits(lib, masses, places, speeds, steps):
    """Where a few softened bodies end up under their gravity."""
    xp = lib.xp

    def step(state, h):
        x, v = state
        gaps = x[None] - x[:, None]
        squares = xp.sum(gaps**2, axis=-1) + 1
        v = v + h * xp.sum(gaps * (masses / (squares * xp.sqrt(squares)))[..., None], axis=1)
        return (x + h * v, v), None

    return lib.scan(step, (places, speeds), steps)[0][0]


def orbits_arguments(bodies, steps):
    rng = np.random.default_rng(0)
    places, speeds = rng.standard_normal((2, bodies, 3))
    return rng.uniform(0.5, 1, bodies), places, 0.3 * speeds, np.full(steps, ORBIT_STEP)


def membrane(lib, conductances, current):
    """The mean squared voltage of Hodgkin and Huxley's axon."""
    exp, h = lib.xp.exp, MEMBRANE_STEP
    sodium, potassium, leak = conductances

    def step(state, drive):
        v, m, s, n = state
        flow = sodium * m**3 * s * (v - 115) + potassium * (n * n) ** 2 * (v + 12) + leak * (v - 11)
        m += h * (0.1 * (25 - v) / (exp(2.5 - 0.1 * v) - 1) * (1 - m) - 4 * exp(-v / 18) * m)
        s += h * (0.07 * exp(-v / 20) * (1 - s) - s / (exp(3 - 0.1 * v) + 1))
        n += h * (0.01 * (10 - v) / (exp(1 - 0.1 * v) - 1) * (1 - n) - 0.125 * exp(-v / 80) * n)
        v += h * (drive - flow)
        return (v, m, s, n), v

    return lib.xp.mean(lib.scan(step, (0.0, 0.05, 0.6, 0.32), current)[1] ** 2)


def membrane_arguments(steps):
    return np.array([120, 36, 0.3]), 10 + np.sin(0.002 * np.arange(steps))


PROGRAMS = [
    Program("GARCH", garch, garch_arguments, [(100_000,), (61_337,)], (300,)),
    Program("Kalman filter", kalman, kalman_arguments, [(10_000,), (13_337,)], (300,)),
    Program("tridiagonal", tridiagonal, tridiagonal_arguments, [(100_000,), (61_337,)], (300,)),
    Program("catchment", catchment, catchment_arguments, [(36_500,), (13_337,)], (800,)),
    Program("oscillator", oscillator, oscillator_arguments, [(100_000,), (61_337,)], (300,)),
    Program(
        "wave",
        wave,
        wave_arguments,
        [(50, 10_000), (37, 13_337)],
        (11, 300),
        "{} points, {:,} steps",
    ),
    Program(
        "Holt-Winters",
        holt_winters,
        holt_winters_arguments,
        [(24, 100_000), (7, 61_337)],
        (5, 300),
        "period {}, {:,} steps",
    ),
    Program(
        "hidden Markov model",
        hidden_markov,
        hidden_markov_arguments,
        [(8, 50_000), (5, 31_337)],
        (3, 300),
        "{} states, {:,} steps",
    ),
    Program(
        "Lorenz 96",
        lorenz_96,
        lorenz_96_arguments,
        [(40, 10_000), (93, 13_337)],
        (7, 300),
        "{} sites, {:,} steps",
    ),
    Program(
        "orbits",
        orbits,
        orbits_arguments,
        [(5, 10_000), (9, 13_337)],
        (3, 300),
        "{} bodies, {:,} steps",
    ),
    Program("Hodgkin-Huxley", membrane, membrane_arguments, [(50_000,), (31_337,)], (300,)),
]
