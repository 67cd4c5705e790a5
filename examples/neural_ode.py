"""Learn a damped pendulum's equation of motion from short, noisy stretches of its swing.

A network stands for the unknown right-hand side, and is trained through the adaptive solver. It is
then asked for a path that starts elsewhere and lasts ten times as long as any that it has seen.
"""

import argparse
import time

import numpy as np
from matplotlib import pyplot

import ccvnn
from ccvnn import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=3000)
parser.add_argument("--plot", default="neural_ode.png")
options = parser.parse_args()
rng = np.random.default_rng(0)


def pendulum(y, t):
    angle, speed = y[..., 0], y[..., 1]
    return np.stack([speed, -np.sin(angle) - 0.15 * speed], axis=-1)


times = np.linspace(0, 2, 11)
starts = rng.uniform([-2.8, -1.2], [2.8, 1.2], (200, 2))
paths = np.float32(rng.normal(ccvnn.odeint(pendulum, starts, times), 0.02))  # [time, path, 2]

net = nn.Sequential([nn.Dense(50), nn.Tanh(), nn.Dense(2)]).build(paths[0], rng=rng)


def learnt(y, t):
    return net(y)


def loss(paths):
    return nn.losses.mse(ccvnn.odeint(learnt, paths[0], times, rtol=1e-4, atol=1e-4), paths)


trainer = nn.Trainer(net, loss, optim.Adam(2e-2, schedule=optim.CosineDecay(options.steps)))
start = time.perf_counter()
losses = [trainer.step(paths[:, rng.integers(200, size=20)]) for _ in range(options.steps)]
print(f"{options.steps} steps took {time.perf_counter() - start:.1f} s")

t, y0 = np.linspace(0, 20, 400), np.float32([2.5, 0])
expected, found = ccvnn.odeint(pendulum, y0, t), ccvnn.odeint(learnt, y0, t)
print(f"largest error on the new path: {abs(found - expected).max():.3f}")

figure, (plane, swing, training) = pyplot.subplots(1, 3, figsize=(13, 4), layout="constrained")
plane.plot(*paths[:, :60].transpose(2, 0, 1), color="C1", linewidth=0.6, alpha=0.5)
plane.lines[0].set_label("some training paths")
for path, label, colour, width in ((expected, "true", "0.75", 4), (found, "network", "C0", 1.5)):
    plane.plot(*path.T, color=colour, linewidth=width, label=label)
    swing.plot(t, path[:, 0], color=colour, linewidth=width)
plane.set(xlabel="angle", ylabel="angular speed", title="Phase plane")
swing.set(xlabel="time", ylabel="angle", title="A new swing")
training.semilogy(losses, linewidth=0.6)
training.set(xlabel="step", ylabel="mean squared error", title="Training")
figure.legend(frameon=False, loc="outside lower center", ncols=3)
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
