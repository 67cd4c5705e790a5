"""Models, transforms, control flow, solvers and files, through each way of calling them."""

import importlib
import itertools
import os
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.files import _new_path
from benchmarks.formulas import jax_job, normal
from benchmarks.harness import Job, Row
from benchmarks.training.problems import mlp, regression

NETWORKS = {"small": ((5, 19, 19, 2), 9), "large": ((21, 101, 101, 7), 5003)}
POINTS = {"small": 31, "large": 20_011}


def _net(xp, params, x):
    return mlp(xp, list(zip(params[::2], params[1::2], strict=True)), "tanh", x)


def _loss(xp, params, x, y):
    return xp.mean((_net(xp, params, x) - y) ** 2)


def _model(problem):
    from ccvnn import nn

    layers = [each for b in problem.params[1::2] for each in (nn.Dense(len(b)), nn.Tanh())]
    model = nn.Sequential(layers[:-1]).build(problem.batch[0])
    for parameter, value in zip(model.parameters().values(), problem.params, strict=True):
        parameter[...] = value.T
    return model


def _bundled(problem):
    import ccvnn

    x, path = problem.batch[0], _new_path()
    ccvnn.export(path, {"f": (_model(problem), [ccvnn.Spec((None, x.shape[1]), x.dtype)])})
    return Job(partial(ccvnn.Bundle(path)["f"], x))


def _forward_rows(name, problem):
    def jitted(problem):
        import ccvnn

        return Job(partial(ccvnn.jit(partial(_net, np)), problem.params, problem.batch[0]))

    def with_jax(problem):
        import jax

        return jax_job(partial(_net, jax.numpy), (problem.params, problem.batch[0]))

    ours = {
        "jit": jitted,
        "layer": lambda p: Job(partial(_model(p), p.batch[0])),
        "predict": lambda p: Job(partial(_model(p).predict, p.batch[0])),
        "Bundle": _bundled,
    }
    peers = {"NumPy": lambda p: Job(partial(_net, np, p.params, p.batch[0])), "JAX": with_jax}
    yield Row(f"Model: forward, {name}", 1, problem, ours, peers, tolerance=1e-2)


# Training. A job's result is the loss before its first step, or after its last.


def _trainer(optimizer, problem):
    from ccvnn import nn, optim

    model, rule = _model(problem), getattr(optim, optimizer)(1e-3)
    trainer = nn.Trainer(model, lambda x, y: nn.losses.mse(model(x), y), rule)
    return Job(partial(trainer.step, *problem.batch))


def _fit(problem):
    from ccvnn import optim

    model, (x, y) = _model(problem), problem.batch
    options = {"loss": "mse", "optimizer": optim.Adam(1e-3), "batch_size": len(x), "epochs": 10}
    return Job(lambda: model.fit(x, y, **options)["loss"][-1], 10)


def _lbfgs(problem):
    from ccvnn import nn

    model = _model(problem)
    solver, start = nn.LBFGS(model, lambda x, y: nn.losses.mse(model(x), y)), _model(problem)

    def run():
        model.copy_from(start)
        return solver.minimize(*problem.batch, iterations=10).losses[0]

    return Job(run)


def _with_torch(optimizer, problem):
    import torch

    start, batch = ([torch.tensor(x) for x in each] for each in (problem.params, problem.batch))
    params = [x.clone().requires_grad_() for x in start]

    def closure():
        for x in params:
            x.grad = None
        value = _loss(torch, params, *batch)
        value.backward()
        return value.detach()

    def lbfgs():
        for x, value in zip(params, start, strict=True):
            x.data.copy_(value)
        return torch.optim.LBFGS(
            params, max_iter=10, max_eval=99, line_search_fn="strong_wolfe"
        ).step(closure)

    if optimizer == "LBFGS":
        return Job(lbfgs)
    options = {"foreach": True} if optimizer == "RMSProp" else {"fused": True}
    rule = getattr(torch.optim, optimizer.replace("Prop", "prop"))(params, 1e-3, **options)
    return Job(partial(rule.step, closure))


def _training_rows(name, problem):
    ways = {
        rule: {"Trainer": partial(_trainer, rule)} for rule in ("SGD", "RMSProp", "Adam", "AdamW")
    }
    ways["Adam"]["fit"] = _fit
    ways["LBFGS"] = {"LBFGS": _lbfgs}
    for rule, ours in ways.items():
        peers, units = {"PyTorch": partial(_with_torch, rule)}, 10 if "fit" in ours else 1
        yield Row(f"Model: {rule}, {name}", 1, problem, ours, peers, units, tolerance=1e-2)


# Transforms and control flow. `t` holds them. Ours are called bare, and JAX's under its jit.


def _energy(xp, r):
    return xp.sum(xp.sin(r) * r[::-1]) / xp.sqrt(1 + xp.sum(r * r))


def _newton(xp, t, a):
    def improve(x):
        return (x + (1 + a * a) / x) / 2

    return t.while_loop(lambda x: xp.max(abs(x * x - 1 - a * a)) > 1e-3, improve, 1 + a * a)


def _smoothed(xp, t, x):
    return t.scan(lambda s, row: (s := 0.9 * s + xp.tanh(row), s), x[0], x)[1]


def _branches(xp, t, x):
    y = t.cond(x[0, 0] > 0, xp.sin, xp.cos, x)
    return t.switch((x[0, 1] > 0).astype("int32"), [xp.exp, xp.tanh, xp.square], y)


def _deep(xp, t, x):
    for _ in range(4):
        x = t.checkpoint(lambda x: xp.sin(xp.tanh(x) * x))(x)
    return x.sum()


TRANSFORMS = {
    "vmap": lambda xp, t: t.vmap(partial(_energy, xp)),
    "vmap of grad": lambda xp, t: t.vmap(t.grad(partial(_energy, xp))),
    "vmap of hessian": lambda xp, t: t.vmap(t.hessian(partial(_energy, xp))),
    "jacobian": lambda xp, t: t.jacobian(lambda x: xp.tanh(x).T @ x[:, 0]),
    "jvp": lambda xp, t: partial(lambda f, x: t.jvp(f, (x,), (x,)), partial(_energy, xp)),
    "vjp": lambda xp, t: partial(lambda f, x: t.vjp(f, x)[1](x), lambda x: xp.tanh(x) * x),
    "grad made at each call": lambda xp, t: partial(
        lambda f, x: t.grad(f)(x), partial(_energy, xp)
    ),
    "scan": lambda xp, t: t.jit(partial(_smoothed, xp, t)),
    "grad of scan": lambda xp, t: t.grad(lambda x: (_smoothed(xp, t, x) ** 2).sum()),
    "while_loop": lambda xp, t: t.jit(partial(_newton, xp, t)),
    "vmap of while_loop": lambda xp, t: t.vmap(partial(_newton, xp, t)),
    "cond and switch": lambda xp, t: t.jit(partial(_branches, xp, t)),
    "grad of checkpoint": lambda xp, t: t.grad(partial(_deep, xp, t)),
}


def _transform_rows(name, points, dtype):
    def with_ccvnn(make, args):
        import ccvnn

        return Job(partial(make(np, ccvnn), *args))

    def with_jax(make, args):
        import jax

        return jax_job(make(jax.numpy, SimpleNamespace(**vars(jax.lax) | vars(jax))), args)

    for what, make in TRANSFORMS.items():
        problem = partial(normal, (points, 5), dtype=dtype)
        ours, peers = {"transform": partial(with_ccvnn, make)}, {"JAX": partial(with_jax, make)}
        yield Row(f"Transform: {what}, {name}", 1, problem, ours, peers, tolerance=1e-2)


# Solvers, beside SciPy's on plain NumPy functions, and files, beside NumPy's own.


def _peak(t, height, centre, width, floor):
    return height * np.exp(-0.5 * ((t - centre) / width) ** 2) + floor


def _misfit(p, t, y):
    return np.mean(np.log1p((_peak(t, *p) - y) ** 2))


def _spectrum(points, dtype):
    t = np.linspace(-4, 4, points, dtype=dtype)
    return t, _peak(t, 3, 0.5, 0.8, 1) + 0.05 * normal(points, dtype=dtype)[0]


def _solve(module, what, problem):
    solver, start = getattr(importlib.import_module(module), what), np.array([2, 0, 1, 0.5])
    if what == "curve_fit":
        return Job(lambda: solver(_peak, *problem, start)[0])
    return Job(lambda: solver(_misfit, start, problem).x)


def _file(with_numpy, reads, arrays):
    import ccvnn

    path, tensors = _new_path().with_suffix(".npz"), {f"t{i}": x for i, x in enumerate(arrays)}

    def save():
        path.unlink(missing_ok=True)
        if not with_numpy:
            return ccvnn.save(path, tensors) or 0
        with path.open("wb") as file:
            np.savez(file, **tensors)
            file.flush()
            return os.fsync(file) or 0

    def load():
        return dict(np.load(path)) if with_numpy else ccvnn.load(path)

    save()
    return Job(load if reads else save)


def _other_rows(name, points, dtype):
    for what in ("curve_fit", "minimize"):
        ours, scipy = (partial(_solve, module, what) for module in ("ccvnn", "scipy.optimize"))
        problem = partial(_spectrum, points, dtype)
        yield Row(
            f"Solver: {what}, {name}", 1, problem, {"solver": ours}, {"NumPy": scipy}, 1, 1e-2
        )
    for what in ("save", "load"):
        ours, numpy = (partial(_file, each, what == "load") for each in (False, True))
        problem = partial(normal, *[(points, 11)] * 10, dtype=dtype)
        yield Row(f"File: {what} ten arrays, {name}", 1, problem, {"file": ours}, {"NumPy": numpy})


def _rows():
    for size, dtype in itertools.product(NETWORKS, ("float32", "float64")):
        name, (widths, rows) = f"{size}, {dtype}", NETWORKS[size]
        problem = partial(regression, widths, "tanh", rows, dtype)
        yield from _forward_rows(name, problem)
        yield from _training_rows(name, problem)
        yield from _transform_rows(name, POINTS[size], dtype)
        yield from _other_rows(name, POINTS[size], dtype)


ROWS = list(_rows())
