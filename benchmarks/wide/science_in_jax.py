"""The ten scientific functions as JAX's users would write them: with `scan`, `vmap` and `.at`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp, ndtr, xlogy


def lennard_jones(positions, box=6.0, cutoff=2.5):
    i, j = np.triu_indices(len(positions), 1)
    delta = positions[i] - positions[j]
    r = jnp.linalg.norm(delta - box * jnp.round(delta / box), axis=-1)
    return jnp.where(r > cutoff, 0, 4 * (r**-12 - r**-6) - 4 * (cutoff**-12 - cutoff**-6)).sum()


def gaussian_process(theta, X, y):
    length, amplitude, noise = jnp.exp(theta)
    d = jnp.sqrt(3 * ((X[:, None] - X[None]) ** 2).sum(-1)) / length
    L = jnp.linalg.cholesky(amplitude**2 * (1 + d) * jnp.exp(-d) + noise**2 * jnp.eye(len(y)))
    alpha = jnp.linalg.solve(L.T, jnp.linalg.solve(L, y))
    return 0.5 * y @ alpha + jnp.log(jnp.diag(L)).sum() + len(y) / 2 * np.log(2 * np.pi)


def kalman_filter(params, observations, dt=0.1):
    F, H = np.array([[1, dt], [0, 1]]), np.array([[1.0, 0.0]])
    Q = params[0] * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])

    def step(state, z):
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        residual, S = z - H @ x, H @ P @ H.T + params[1]
        gain = P @ H.T @ jnp.linalg.inv(S)
        surprise = residual @ jnp.linalg.solve(S, residual) + jnp.linalg.slogdet(S)[1]
        return (x + gain @ residual, (jnp.eye(2) - gain @ H) @ P), surprise

    return -0.5 * jax.lax.scan(step, (jnp.zeros(2), jnp.eye(2)), observations)[1].sum()


def heat_equation(conductivity, u, target, steps=10):
    def step(u, _):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u = u.at[1:-1, 1:-1].add(conductivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1]))
        u = u.at[0].set(1.0)
        return u.at[:, -1].set(u[:, -2]), None

    return jnp.mean((jax.lax.scan(step, u, length=steps)[0] - target) ** 2)


def gaussian_mixture(params, X):
    def log_density(mean, factor):
        cov = factor @ factor.T + 0.1 * jnp.eye(X.shape[1])
        distance = jnp.einsum("ni,ij,nj->n", X - mean, jnp.linalg.inv(cov), X - mean)
        return -(distance + jnp.log(jnp.linalg.det(2 * np.pi * cov))) / 2

    log_p = jax.vmap(log_density)(params["means"], params["factors"])
    return logsumexp(log_p + jax.nn.log_softmax(params["logits"])[:, None], axis=0).sum()


def epidemic(rates, cases, population=1000.0, h=0.5):
    def slope(y):
        new, recovered = rates[0] * y[0] * y[1] / population, rates[1] * y[1]
        return jnp.array([-new, new - recovered, recovered])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        after = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
        return after, y[0] - after[0]

    _, expected = jax.lax.scan(step, jnp.array([population - 5, 5, 0]), length=len(cases))
    return jnp.sum(xlogy(1.0 * cases, expected) - expected - gammaln(cases + 1.0))


def option_book(volatilities, tenors, strikes, expiries, spot=100.0, rate=0.03):
    sigma = jnp.interp(expiries, tenors, volatilities)
    spread = sigma * jnp.sqrt(expiries)
    d1 = (jnp.log(spot / strikes) + (rate + sigma**2 / 2) * expiries) / spread
    return jnp.sum(spot * ndtr(d1) - strikes * jnp.exp(-rate * expiries) * ndtr(d1 - spread))


def quantum_well(coefficients, n=40):
    x, dx = np.linspace(-3, 3, n, retstep=True)
    hopping = (np.eye(n, k=1) + np.eye(n, k=-1)) / (2 * dx**2)
    energies, states = jnp.linalg.eigh(jnp.diag(jnp.polyval(coefficients, x) + dx**-2) - hopping)
    return (energies[1] - energies[0]) * jnp.trapezoid(states[:, 0] * x * states[:, 1] / dx, x) ** 2


def truss(areas, nodes, bars, load):
    d = nodes[bars[:, 1]] - nodes[bars[:, 0]]
    length = jnp.hypot(*d.T)
    b = jnp.hstack([-d, d]) / length[:, None]
    dofs = (2 * bars[:, :, None] + jnp.arange(2)).reshape(-1, 4)
    blocks = (areas / length)[:, None, None] * b[:, :, None] * b[:, None]
    K = jnp.zeros((len(load), len(load))).at[dofs[:, :, None], dofs[:, None]].add(blocks)
    return load[4:] @ jnp.linalg.solve(K[4:, 4:], load[4:])


def radial_velocity(orbit, t, observed):
    period, e, omega, K = orbit
    E = M = jnp.mod(2 * np.pi * t / period, 2 * np.pi)
    for _ in range(6):
        E -= (E - e * jnp.sin(E) - M) / (1 - e * jnp.cos(E))
    nu = 2 * jnp.arctan2(jnp.sqrt(1 + e) * jnp.sin(E / 2), jnp.sqrt(1 - e) * jnp.cos(E / 2))
    residual = observed - K * (jnp.cos(nu + omega) + e * jnp.cos(omega))
    return jnp.sum((residual - jnp.median(residual)) ** 2)
