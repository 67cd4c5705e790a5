"""Work that is one long loop: Adam steps of a neural ODE and a GRU, and a tiny recurrence."""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Job, Row
from benchmarks.training.problems import RATE, STEPS

UNROLLS = (1, 4)  # of JAX's scan
# Has XLA compile larger loops as single kernels. It made no difference to the ODE or the GRU.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"


class Problem(NamedTuple):
    params: list[Any]  # weights are [out, in]
    batch: tuple[Any, ...]


def _problem(shapes, *batch):
    rng = np.random.default_rng(0)
    params = [rng.standard_normal(shape, "float32") / shape[-1] ** 0.5 for shape in shapes]
    return Problem(params, tuple(rng.standard_normal(shape, "float32") for shape in batch))


def _trainer(model, problem, loss, values=None):
    from ccvnn import nn, optim

    for parameter, value in zip(model.parameters().values(), values or problem.params, strict=True):
        parameter[...] = value
    return Job(partial(nn.Trainer(model, loss, optim.Adam(RATE)).step, *problem.batch))


def _jax_adam(problem, loss, unroll):
    import jax

    from benchmarks.training.with_jax import adam_job

    scan = partial(jax.lax.scan, unroll=unroll)
    return adam_job(partial(loss, jax, scan), problem, scan=True)


def _torch_adam(problem, loss):
    import torch

    params = [torch.tensor(a, requires_grad=True) for a in problem.params]
    batch = [torch.tensor(a) for a in problem.batch]
    optimizer = torch.optim.Adam(params, RATE, fused=True)

    def run():
        optimizer.zero_grad()
        value = loss(params, *batch)
        value.backward()
        optimizer.step()
        return value.detach()

    return Job(run)


# A neural ODE, integrated over one unit of time and compared with a path at every step.


def _ode(size, width, steps, rows):
    shapes = (width, size), (width,), (size, width), (size,)
    return _problem(shapes, (rows, size), (steps, rows, size))


def _runge_kutta(field, y, h):
    a = field(y)
    b = field(y + h / 2 * a)
    c = field(y + h / 2 * b)
    return y + h / 6 * (a + 2 * (b + c) + field(y + h * c))


def _ode_loss(scan, field, y0, path):
    def step(y, _):
        y = _runge_kutta(field, y, 1 / len(path))
        return y, y

    return ((scan(step, y0, length=len(path))[1] - path) ** 2).mean()


def _ode_ccvnn(problem):
    from ccvnn import nn, scan

    width, size = problem.params[0].shape
    field = nn.Sequential([nn.Dense(width), nn.Tanh(), nn.Dense(size)]).build(problem.batch[0])
    return _trainer(field, problem, partial(_ode_loss, scan, field))


def _ode_jax(jax, scan, params, *batch):
    w, b, v, c = params
    return _ode_loss(scan, lambda y: jax.numpy.tanh(y @ w.T + b) @ v.T + c, *batch)


def _ode_torch(problem, compile):
    """torch.compile gets one step of the loop, which it would otherwise unroll."""
    import torch
    from torch.nn.functional import linear

    @torch.compile(disable=not compile)
    def step(y, h, w, b, v, c):
        return _runge_kutta(lambda y: linear(linear(y, w, b).tanh(), v, c), y, h)

    def loss(params, y, path):
        ys = [y := step(y, 1 / len(path), *params) for _ in range(len(path))]
        return ((torch.stack(ys) - path) ** 2).mean()

    return _torch_adam(problem, loss)


# A GRU whose inputs are as wide as its state, and a dense layer on its last state.


def _gru(width, length, rows):
    gates = 3 * width
    shapes = (gates, width), (gates, width), (gates,), (gates,), (1, width), (1,)
    return _problem(shapes, (rows, length, width), (rows, 1))


def _gru_ccvnn(problem):
    from ccvnn import nn

    w, u, a, b, *head = problem.params
    model = nn.Sequential([nn.GRU(u.shape[1]), nn.Dense(1)]).build(problem.batch[0])
    values = np.hstack([w, u]), np.stack([a, b]), *head
    return _trainer(model, problem, lambda x, y: nn.losses.mse(model(x), y), values)


def _gru_cell(sigmoid, tanh, h, a, b):
    n = h.shape[1]
    r, z = sigmoid(a[:, :n] + b[:, :n]), sigmoid(a[:, n : 2 * n] + b[:, n : 2 * n])
    new = tanh(a[:, 2 * n :] + r * b[:, 2 * n :])
    return new + z * (h - new)


def _gru_jax(jax, scan, params, x, y):
    w, u, a, b, v, c = params
    cell = partial(_gru_cell, jax.nn.sigmoid, jax.numpy.tanh)
    first, inputs = jax.numpy.zeros_like(x[:, 0]), x.swapaxes(0, 1) @ w.T + a
    h, _ = scan(lambda h, each: (cell(h, each, h @ u.T + b), None), first, inputs)
    return ((h @ v.T + c - y) ** 2).mean()


def _gru_torch(problem, compile):
    """Eager PyTorch uses the op behind its nn.GRU, which torch.compile does not take."""
    import torch
    from torch.nn.functional import linear

    @torch.compile(disable=not compile)
    def step(h, from_input, u, b):
        return _gru_cell(torch.sigmoid, torch.tanh, h, from_input, linear(h, u, b))

    def loss(params, x, y):
        w, u, a, b, v, c = params
        h = torch.zeros_like(x[:, 0])
        if compile:
            for from_input in linear(x.swapaxes(0, 1), w, a).unbind():
                h = step(h, from_input, u, b)
        else:
            h = torch.gru(x, h[None], params[:4], True, 1, 0.0, True, False, True)[1][0]
        return ((linear(h, v, c) - y) ** 2).mean()

    return _torch_adam(problem, loss)


# A small matrix that is driven by a long signal.


def _recurrence(size, steps):
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 1, (size, size)) / size, np.eye(size), rng.standard_normal(steps)


def _energy(xp, scan, a, first, signal):
    def step(state, u):
        state = xp.tanh(a @ state + u * first)
        return state, xp.sum(state * state)

    return xp.mean(scan(step, first, signal)[1])


def _recurrence_ccvnn(problem, gradient):
    import ccvnn

    energy = partial(_energy, np, ccvnn.scan)
    return Job(partial((ccvnn.value_and_grad if gradient else ccvnn.jit)(energy), *problem))


def _recurrence_jax(problem, gradient, unroll, flags):
    """By reverse mode, since forward mode took over three times as long."""
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()
    import jax

    jax.config.update("jax_enable_x64", True)
    energy = partial(_energy, jax.numpy, partial(jax.lax.scan, unroll=unroll))
    f = jax.jit(jax.value_and_grad(energy) if gradient else energy)
    args = [jax.numpy.array(each) for each in problem]
    return Job(lambda: jax.block_until_ready(f(*args)))


def _training_row(name, target, problem, ours, jax_loss, torch):
    peers = {f"JAX, unroll {n}": partial(_jax_adam, loss=jax_loss, unroll=n) for n in UNROLLS}
    peers["PyTorch"] = partial(torch, compile=False)
    peers["torch.compile"] = partial(torch, compile=True)
    return Row(name, target, problem, {"Trainer": ours}, peers, checked_units=STEPS, tolerance=1e-3)


def _ode_row(size, width, steps, rows):
    name = f"Neural ODE {size}-{width}-{size}, {steps} RK4 steps, batch {rows}"
    problem = partial(_ode, size, width, steps, rows)
    return _training_row(name, 5, problem, _ode_ccvnn, _ode_jax, _ode_torch)


def _gru_row(width, length, rows):
    name = f"GRU, width {width}, length {length}, batch {rows}"
    problem = partial(_gru, width, length, rows)
    return _training_row(name, 2, problem, _gru_ccvnn, _gru_jax, _gru_torch)


def _recurrence_row(size, steps, gradient):
    name = f"Scalar loop{' and its gradient' * gradient}, {size} x {size}, {steps:,} steps"
    peers = {
        f"JAX, unroll {n}{how}": partial(_recurrence_jax, gradient=gradient, unroll=n, flags=flags)
        for n in UNROLLS
        for how, flags in (("", ""), (", XLA tuned", WHOLE_LOOPS))
    }
    ours = {"scan": partial(_recurrence_ccvnn, gradient=gradient)}
    return Row(name, 2, partial(_recurrence, size, steps), ours, peers, tolerance=1e-9)


ROWS = [
    _ode_row(2, 50, 100, 20),
    _ode_row(3, 37, 83, 29),
    _gru_row(64, 64, 32),
    _gru_row(76, 47, 29),
    *[
        _recurrence_row(size, steps, gradient)
        for size, steps in ((3, 100_000), (5, 61_337))
        for gradient in (False, True)
    ],
]
