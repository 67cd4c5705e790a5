"""Ten small functions, written as their fields write them, each with example arguments.

Each returns a number, and can be differentiated by its first argument.
"""

from scipy.special import gammaln, ndtr, xlogy

import ccvnn.numpy as np


def lennard_jones(positions, box=6.0, cutoff=2.5):
    """The energy of atoms in a periodic box, truncated and shifted."""
    delta = positions[:, None, :] - positions[None, :, :]
    delta -= box * np.round(delta / box)
    r = np.linalg.norm(delta, axis=-1)
    r = r[np.triu(np.ones((len(r), len(r)), dtype=bool), k=1)]
    energy = 4 * (r**-12 - r**-6) - 4 * (cutoff**-12 - cutoff**-6)
    energy[r > cutoff] = 0.0
    return energy.sum()


def gaussian_process(theta, X, y):
    """The negative log marginal likelihood, with a Matérn 3/2 kernel."""
    length, amplitude, noise = np.exp(theta)
    d = np.sqrt(3) * np.sqrt(((X[:, None] - X[None]) ** 2).sum(-1)) / length
    K = amplitude**2 * (1 + d) * np.exp(-d)
    K[np.diag_indices_from(K)] += noise**2
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, y))
    return 0.5 * y.dot(alpha) + np.log(np.diag(L)).sum() + len(y) / 2 * np.log(2 * np.pi)


def kalman_filter(params, observations, dt=0.1):
    """The log likelihood of a constant-velocity model."""
    q, r = params
    F = np.array([[1, dt], [0, 1]])
    Q = q * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    H, R = np.array([[1.0, 0.0]]), np.array([[r]])
    x, P, total = np.zeros(2), np.eye(2), 0.0
    for z in observations:
        x, P = F @ x, F @ P @ F.T + Q
        residual, S = z - H @ x, H @ P @ H.T + R
        gain = P @ H.T @ np.linalg.inv(S)
        x += gain @ residual
        P = (np.eye(2) - gain @ H) @ P
        total -= 0.5 * (residual @ np.linalg.solve(S, residual) + np.linalg.slogdet(S)[1])
    return total


def heat_equation(conductivity, initial, target, steps=10):
    """The misfit after some explicit steps, with one hot wall and one insulated."""
    u = initial.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += conductivity[1:-1, 1:-1] * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0, :] = 1.0
        u[:, -1] = u[:, -2]
    return np.mean((u - target) ** 2)


def gaussian_mixture(params, X):
    """The log likelihood of a mixture with full covariances."""
    n, d = X.shape
    weights = np.exp(params["logits"]) / np.exp(params["logits"]).sum()
    log_p = np.empty((n, len(weights)))
    for k, (mean, factor) in enumerate(zip(params["means"], params["factors"], strict=True)):
        cov = factor @ factor.T + 0.1 * np.identity(d)
        distance = np.einsum("ni,ij,nj->n", X - mean, np.linalg.inv(cov), X - mean)
        log_p[:, k] = np.log(weights[k]) - distance / 2
        log_p[:, k] -= np.log(np.linalg.det(2 * np.pi * cov)) / 2
    return np.logaddexp.reduce(log_p, axis=1).sum()


def epidemic(rates, cases, population=1000.0, h=0.5):
    """The Poisson log likelihood of an SIR model, integrated by Runge-Kutta."""
    beta, gamma = rates

    def slope(state):
        S, infected, _ = state
        new = beta * S * infected / population
        return np.array([-new, new - gamma * infected, gamma * infected])

    y = np.zeros((len(cases) + 1, 3))
    y[0] = population - 5, 5, 0
    for t in range(len(cases)):
        k1 = slope(y[t])
        k2 = slope(y[t] + h / 2 * k1)
        k3 = slope(y[t] + h / 2 * k2)
        k4 = slope(y[t] + h * k3)
        y[t + 1] = y[t] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    expected = -np.diff(y[:, 0])
    return np.sum(xlogy(cases, expected) - expected - gammaln(cases + 1))


def option_book(volatilities, tenors, strikes, expiries, spot=100.0, rate=0.03):
    """The Black-Scholes value of some calls, on an interpolated volatility curve."""
    sigma = np.interp(expiries, tenors, volatilities)
    d1 = (np.log(spot / strikes) + (rate + sigma**2 / 2) * expiries) / (sigma * np.sqrt(expiries))
    d2 = d1 - sigma * np.sqrt(expiries)
    return np.sum(spot * ndtr(d1) - strikes * np.exp(-rate * expiries) * ndtr(d2))


def quantum_well(coefficients, n=40):
    """The dipole matrix element between the two lowest states of a polynomial potential."""
    x, dx = np.linspace(-3, 3, n, retstep=True)
    H = np.diag(np.polyval(coefficients, x) + 1 / dx**2)
    H -= (np.eye(n, k=1) + np.eye(n, k=-1)) / (2 * dx**2)
    energies, states = np.linalg.eigh(H)
    return (energies[1] - energies[0]) * np.trapezoid(states[:, 0] * x * states[:, 1] / dx, x) ** 2


def truss(areas, nodes, bars, load):
    """The compliance of a plane truss whose first two nodes are pinned."""
    K = np.zeros((2 * len(nodes), 2 * len(nodes)))
    for area, (i, j) in zip(areas, bars, strict=True):
        d = nodes[j] - nodes[i]
        length = np.hypot(*d)
        b = np.concatenate([-d, d]) / length
        dofs = np.array([2 * i, 2 * i + 1, 2 * j, 2 * j + 1])
        K[np.ix_(dofs, dofs)] += area / length * np.outer(b, b)
    u = np.zeros_like(load)
    u[4:] = np.linalg.solve(K[4:, 4:], load[4:])
    return load @ u


def radial_velocity(orbit, t, observed):
    """The chi-square of a star's Keplerian wobble."""
    period, e, omega, K = orbit
    M = np.mod(2 * np.pi * t / period, 2 * np.pi)
    E = M.copy()
    for _ in range(6):
        E -= (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
    nu = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
    residual = observed - K * (np.cos(nu + omega) + e * np.cos(omega))
    return np.sum((residual - np.median(residual)) ** 2)


def examples():
    """Return each function with arguments for it."""
    rng = np.random.default_rng(0)
    lattice = 1.5 * np.indices((4, 4, 4)).reshape(3, -1).T
    mixture = {
        "logits": rng.normal(size=3),
        "means": rng.normal(size=(3, 2)),
        "factors": rng.normal(size=(3, 2, 2)),
    }
    nodes = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1], [2, 0]])
    bars = np.array([[0, 2], [1, 3], [1, 2], [2, 3], [2, 4], [3, 4]])
    book = np.linspace(0.1, 2, 5), rng.uniform(80, 120, 200), rng.uniform(0.1, 2, 200)
    return {
        lennard_jones: (lattice + rng.normal(0, 0.05, lattice.shape),),
        gaussian_process: (np.array([0.1, 0.2, -1]), rng.normal(size=(40, 2)), rng.normal(size=40)),
        kalman_filter: (np.array([0.5, 0.2]), rng.normal(size=(12, 1)).cumsum(0)),
        heat_equation: (rng.uniform(0.1, 0.2, (32, 32)), *rng.random((2, 32, 32))),
        gaussian_mixture: (mixture, rng.normal(size=(200, 2))),
        epidemic: (np.array([0.9, 0.3]), rng.poisson(5, 10)),
        option_book: (rng.uniform(0.15, 0.3, 5), *book),
        quantum_well: (np.array([0.5, 0.1, -1.0, 0.2, 0.0]),),
        truss: (rng.uniform(1, 2, 6), nodes, bars, -np.eye(10)[9]),
        radial_velocity: (
            np.array([11.0, 0.3, 1, 5]),
            rng.uniform(0, 99, 101),
            rng.normal(size=101),
        ),
    }
