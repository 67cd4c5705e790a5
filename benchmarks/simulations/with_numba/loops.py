"""The recurrences and the ensembles. No step allocates, and helpers compile into their callers."""

import math

import numpy as np
from numba import prange
from numba.extending import register_jitable

from benchmarks.simulations.ensembles import NEURON_STEP, ODE_TOLERANCE
from benchmarks.simulations.recurrences import (
    LOG_TWO_PI,
    MEMBRANE_STEP,
    OSCILLATOR_STEP,
    STRING_DAMPING,
    WEATHER_STEP,
)

STATES, SENSORS = 4, 2  # of the Kalman filter; as constants, they let LLVM unroll its loops


def garch(params, returns):
    mean, omega, alpha, beta = params
    variance, total = omega / (1 - alpha - beta), 0.0
    for t in range(len(returns)):
        shock = returns[t] - mean
        total -= 0.5 * (LOG_TWO_PI + math.log(variance) + shock**2 / variance)
        variance = omega + alpha * shock**2 + beta * variance
    return total


@register_jitable(forceinline=True)
def _dot(a, i, b, j, length):
    """Row `i` of one matrix times row `j` of another."""
    total = a[i, 0] * b[j, 0]
    for k in range(1, length):
        total += a[i, k] * b[j, k]
    return total


def kalman(noise, transition, sensor, fixes):
    """The covariance is symmetric, so that every product can be one of rows with rows."""
    mean, predicted = np.zeros((1, STATES)), np.empty((1, STATES))
    covariance, moved = np.eye(STATES), np.empty((STATES, STATES))
    seen, total = np.empty((SENSORS, STATES)), 0.0
    for t in range(len(fixes)):
        for i in range(STATES):
            predicted[0, i] = _dot(transition, i, mean, 0, STATES)
            for j in range(STATES):
                moved[i, j] = _dot(transition, i, covariance, j, STATES)
        for i in range(STATES):
            for j in range(STATES):
                covariance[i, j] = _dot(moved, i, transition, j, STATES)
            covariance[i, i] += noise[i]
        for i in range(SENSORS):
            for j in range(STATES):
                seen[i, j] = _dot(sensor, i, covariance, j, STATES)
        e0 = fixes[t, 0] - _dot(sensor, 0, predicted, 0, STATES)
        e1 = fixes[t, 1] - _dot(sensor, 1, predicted, 0, STATES)
        s00 = _dot(seen, 0, sensor, 0, STATES) + noise[STATES]
        s01 = _dot(seen, 0, sensor, 1, STATES)
        s11 = _dot(seen, 1, sensor, 1, STATES) + noise[STATES + 1]
        det = s00 * s11 - s01 * s01
        for i in range(STATES):
            gain0 = (s11 * seen[0, i] - s01 * seen[1, i]) / det
            gain1 = (s00 * seen[1, i] - s01 * seen[0, i]) / det
            mean[0, i] = predicted[0, i] + gain0 * e0 + gain1 * e1
            for j in range(STATES):
                covariance[i, j] -= gain0 * seen[0, j] + gain1 * seen[1, j]
        distance = (s11 * e0 * e0 - 2 * s01 * e0 * e1 + s00 * e1 * e1) / det
        total -= 0.5 * (SENSORS * LOG_TWO_PI + math.log(det) + distance)
    return total


def tridiagonal(diagonal, lower, upper, right):
    n = len(diagonal)
    ratios, x = np.empty(n), np.empty(n)
    c = d = below = 0.0
    for i in range(n):
        pivot = diagonal[i] - lower[i] * c
        c, d = upper[i] / pivot, (right[i] - lower[i] * d) / pivot
        ratios[i], x[i] = c, d
    for i in range(n - 1, -1, -1):
        below = x[i] - ratios[i] * below
        x[i] = below
    return x


def catchment(params, rain, temperature, demand, gauged):
    freezing, melt_rate, capacity, wilting, percolation, brim, flood, quick, slow = params
    snow, soil, upper, lower, total = 0.0, 100.0, 0.0, 20.0, 0.0
    for t in range(len(rain)):
        if temperature[t] > freezing:
            melt = min(snow, melt_rate * (temperature[t] - freezing))
            snow, water = snow - melt, rain[t] + melt
        else:
            snow, water = snow + rain[t], 0.0
        recharge = water * (soil / capacity) ** 2
        soil = soil + water - recharge
        soil -= demand[t] if soil > wilting else demand[t] * soil / wilting
        seepage = min(percolation, upper + recharge)
        upper, lower = upper + recharge - seepage, lower + seepage
        runoff, baseflow = quick * upper, slow * lower
        if upper > brim:
            runoff += flood * (upper - brim)
        upper, lower = upper - runoff, lower - baseflow
        total += (runoff + baseflow - gauged[t]) ** 2
    return total / len(rain)


@register_jitable(inline="always")
def oscillator(params, force):
    damping, stiffness, hardening = params[0], params[1], params[2]
    h, x, v, total = OSCILLATOR_STEP, 1.0, 0.0, 0.0
    for t in range(len(force)):
        a1 = force[t] - damping * v - stiffness * x - hardening * x**3
        x2, v2 = x + h / 2 * v, v + h / 2 * a1
        a2 = force[t] - damping * v2 - stiffness * x2 - hardening * x2**3
        x3, v3 = x + h / 2 * v2, v + h / 2 * a2
        a3 = force[t] - damping * v3 - stiffness * x3 - hardening * x3**3
        x4, v4 = x + h * v3, v + h * a3
        a4 = force[t] - damping * v4 - stiffness * x4 - hardening * x4**3
        x += h / 6 * (v + 2 * v2 + 2 * v3 + v4)
        v += h / 6 * (a1 + 2 * a2 + 2 * a3 + a4)
        total += x**2
    return total / len(force)


def wave(courant, source):
    """The two times share one array, since swapping arrays costs Numba their reference counts."""
    squared, heard = courant**2, np.empty(len(source))
    u = np.zeros((2, len(courant)))
    for t in range(len(source)):
        now, other = t & 1, 1 - (t & 1)
        for i in range(1, len(courant) - 1):
            bend = u[now, i + 1] - 2 * u[now, i] + u[now, i - 1]
            drift = STRING_DAMPING * (u[now, i] - u[other, i])
            u[other, i] = u[now, i] + drift + squared[i] * bend
        u[other, 1] += source[t]
        heard[t] = u[other, -2]
    return heard


def holt_winters(rates, seasons, sales):
    alpha, beta, gamma = rates
    level, trend, seasons, season, total = sales[0], 0.0, seasons.copy(), 0, 0.0
    for t in range(len(sales)):
        error = sales[t] - (level + trend + seasons[season])
        seasons[season] += gamma * error
        level, trend = level + trend + alpha * error, trend + beta * error
        season = season + 1 if season + 1 < len(seasons) else 0
        total += error**2
    return total / len(sales)


def hidden_markov(means, transition, signal):
    n, total = len(means), 0.0
    belief, joint = np.full(n, 1 / n), np.empty(n)
    for t in range(len(signal)):
        evidence = 0.0
        for j in range(n):
            prior = 0.0
            for i in range(n):
                prior += belief[i] * transition[i, j]
            joint[j] = prior * math.exp(-0.5 * (signal[t] - means[j]) ** 2)
            evidence += joint[j]
        for j in range(n):
            belief[j] = joint[j] / evidence
        total += math.log(evidence)
    return total


@register_jitable(inline="always")
def _advance_ring(out, start, x, force, h):
    """Each array has two sites of the ring's end before it, and one of its start after it."""
    n = len(x) - 3
    x[0], x[1], x[n + 2] = x[n], x[n + 1], x[2]
    for i in range(n):
        out[i + 2] = start[i + 2] + h * ((x[i + 3] - x[i]) * x[i + 1] - x[i + 2] + force)


def lorenz_96(start, forcing):
    x, middle = np.zeros(len(start) + 3), np.zeros(len(start) + 3)
    x[2:-1] = start
    for t in range(len(forcing)):
        _advance_ring(middle, x, x, forcing[t], WEATHER_STEP / 2)
        _advance_ring(x, x, middle, forcing[t], WEATHER_STEP)
    return x[2:-1]


def orbits(masses, places, speeds, steps):
    x, v = places.copy(), speeds.copy()
    for h in steps:
        for i in range(len(x)):
            ax = ay = az = 0.0
            for j in range(len(x)):
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                square = dx**2 + dy**2 + dz**2 + 1
                pull = masses[j] / (square * math.sqrt(square))
                ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
            v[i, 0], v[i, 1], v[i, 2] = v[i, 0] + h * ax, v[i, 1] + h * ay, v[i, 2] + h * az
        for i in range(len(x)):
            for k in range(3):
                x[i, k] += h * v[i, k]
    return x


def membrane(conductances, current):
    sodium, potassium, leak = conductances
    h, exp = MEMBRANE_STEP, math.exp
    v, m, s, n, total = 0.0, 0.05, 0.6, 0.32, 0.0
    for t in range(len(current)):
        flow = sodium * m**3 * s * (v - 115) + potassium * (n * n) ** 2 * (v + 12) + leak * (v - 11)
        m += h * (0.1 * (25 - v) / (exp(2.5 - 0.1 * v) - 1) * (1 - m) - 4 * exp(-v / 18) * m)
        s += h * (0.07 * exp(-v / 20) * (1 - s) - s / (exp(3 - 0.1 * v) + 1))
        n += h * (0.01 * (10 - v) / (exp(1 - 0.1 * v) - 1) * (1 - n) - 0.125 * exp(-v / 80) * n)
        v += h * (current[t] - flow)
        total += v**2
    return total / len(current)


def oscillators(params, force):
    responses = np.empty(len(params))
    for n in prange(len(params)):
        responses[n] = oscillator(params[n], force)
    return responses


@register_jitable(inline="always")
def _van_der_pol(mu, x, v):
    return mu * (1 - x**2) * v - x


def adaptive_odes(mus, end):
    last, stop = np.empty((len(mus), 2)), end.item()
    for n in prange(len(mus)):
        mu, t, h, x, v = mus[n], 0.0, 0.01, 2.0, 0.0
        a = _van_der_pol(mu, x, v)
        while t < stop:
            h = min(h, stop - t)
            v2 = v + h / 2 * a
            a2 = _van_der_pol(mu, x + h / 2 * v, v2)
            v3 = v + 3 / 4 * h * a2
            a3 = _van_der_pol(mu, x + 3 / 4 * h * v2, v3)
            x4 = x + h * (2 / 9 * v + 1 / 3 * v2 + 4 / 9 * v3)
            v4 = v + h * (2 / 9 * a + 1 / 3 * a2 + 4 / 9 * a3)
            a4 = _van_der_pol(mu, x4, v4)
            x_error = h * (-5 / 72 * v + 1 / 12 * v2 + 1 / 9 * v3 - 1 / 8 * v4)
            v_error = h * (-5 / 72 * a + 1 / 12 * a2 + 1 / 9 * a3 - 1 / 8 * a4)
            x_error /= ODE_TOLERANCE * (1 + abs(x))
            v_error /= ODE_TOLERANCE * (1 + abs(v))
            size = math.sqrt((x_error**2 + v_error**2) / 2)
            if size <= 1:
                t, x, v, a = t + h, x4, v4, a4
            h *= min(max(0.9 * size ** (-1 / 3), 0.2), 5.0)
        last[n, 0], last[n, 1] = x, v
    return last


def neurons(params, current):
    voltages, counts = np.empty(len(params)), np.empty(len(params), np.int64)
    for n in prange(len(params)):
        recovery, coupling, reset, jump, gain = params[n]
        v, u, spikes = -65.0, -65 * coupling, 0
        for t in range(len(current)):
            if v >= 30:
                v, u, spikes = reset, u + jump, spikes + 1
            else:
                dv = 0.04 * v**2 + 5 * v + 140 - u + gain * current[t]
                du = recovery * (coupling * v - u)
                v, u = v + NEURON_STEP * dv, u + NEURON_STEP * du
        voltages[n], counts[n] = v, spikes
    return voltages, counts
