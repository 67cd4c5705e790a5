"""The physics-informed network of Raissi, Perdikaris and Karniadakis (2019) for Burgers' equation.

    u_t + u u_x = (0.01 / pi) u_xx,   u(x, 0) = -sin(pi x),   u(-1, t) = u(1, t) = 0

As in the paper, 8 layers of 20 see 100 initial and boundary values and 10,000 collocation points.
Adam starts, and L-BFGS finishes. The exact solution serves only to measure the error.
"""

import argparse
import time

import numpy as np
from matplotlib import pyplot
from scipy.stats import qmc

import ccvnn
from ccvnn import nn, optim

VISCOSITY = 0.01 / np.pi

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--points", type=int, default=10_000)
parser.add_argument("--adam", type=int, default=1000, help="steps")
parser.add_argument("--lbfgs", type=int, default=3500, help="iterations")
parser.add_argument("--plot", default="burgers.png")
options = parser.parse_args()
rng = np.random.default_rng(options.seed)


def exact(x, t):
    """The Cole-Hopf solution, its two integrals taken by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angles = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes)
    heat = weights * np.exp(-np.cos(angles) / (2 * np.pi * VISCOSITY))
    return -np.sum(np.sin(angles) * heat, -1) / np.sum(heat, -1)


def columns(*arrays):
    return [np.float32(array).reshape(-1, 1) for array in arrays]


inside = qmc.LatinHypercube(2, rng=rng).random(options.points)
x0, walls = rng.uniform(-1, 1, 50), np.repeat([-1, 1], 25)
known = np.r_[x0, walls], np.r_[0 * x0, rng.random(50)], np.r_[-np.sin(np.pi * x0), 0 * walls]
data = columns(2 * inside[:, 0] - 1, inside[:, 1], *known)

net = nn.Sequential([*(each for _ in range(8) for each in (nn.Dense(20), nn.Tanh())), nn.Dense(1)])
net.build(np.zeros((1, 2), np.float32), rng=rng)
for weight in net.parameters(select="weight").values():  # to the paper's, which are Glorot's
    weight *= np.sqrt(weight.shape[1] / sum(weight.shape))


def u(x, t):
    return net(np.concatenate([x, 2 * t - 1], axis=1))


def loss(x, t, known_x, known_t, known_u):
    def with_slope(x):
        return ccvnn.jvp(lambda x: u(x, t), (x,), (np.ones_like(x),))

    (value, u_x), (_, u_xx) = ccvnn.jvp(with_slope, (x,), (np.ones_like(x),))
    _, u_t = ccvnn.jvp(lambda t: u(x, t), (t,), (np.ones_like(t),))
    residual = u_t + value * u_x - VISCOSITY * u_xx
    return np.mean(residual**2) + nn.losses.mse(u(known_x, known_t), known_u)


start = time.perf_counter()
trainer = nn.Trainer(net, loss, optim.Adam(2e-3))
adam_losses = [trainer.step(*data) for _ in range(options.adam)]
progress = nn.LBFGS(net, loss, memory=100).minimize(*data, iterations=options.lbfgs)
seconds = time.perf_counter() - start

x, t = np.meshgrid(np.linspace(-1, 1, 256), np.arange(100) / 100, indexing="ij")  # the paper's grid
found, expected = u(*columns(x, t)).reshape(x.shape), exact(x, t)
error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
print(f"{options.adam} Adam steps and {progress.iterations} of L-BFGS took {seconds:.1f} s")
print(f"loss: {progress.loss:.2e}, relative L2 error: {error:.2e}")

figure = pyplot.figure(figsize=(11, 6.5), layout="constrained")
top, bottom = figure.subfigures(2)
panels = top.subplot_mosaic("AB") | bottom.subplot_mosaic("CDE")
for name, values, title in (
    ("A", found, "Network"),
    ("B", found - expected, "Network minus exact"),
):
    limit = abs(values).max()
    top.colorbar(panels[name].pcolormesh(t, x, values, cmap="RdBu_r", vmin=-limit, vmax=limit))
    panels[name].set(xlabel="t", ylabel="x", title=title)
for name, i in (("C", 25), ("D", 75)):
    panels[name].plot(x[:, i], expected[:, i], color="0.75", linewidth=4, label="exact")
    panels[name].plot(x[:, i], found[:, i], label="network")
    panels[name].set(xlabel="x", ylabel="u", title=f"t = {t[0, i]}")
panels["E"].semilogy(adam_losses, color="C1", label="Adam")
panels["E"].semilogy(
    options.adam + np.arange(len(progress.losses)), progress.losses, label="L-BFGS"
)
panels["E"].set(xlabel="iteration", ylabel="loss", title="Training")
for name in "CE":
    panels[name].legend(frameon=False, loc="upper right")
figure.suptitle(f"Burgers' equation: relative L2 error {error:.1e}")
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
