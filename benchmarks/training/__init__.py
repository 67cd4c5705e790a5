"""Adam steps of MLPs and of a physics-informed network."""

import importlib
from functools import partial

from benchmarks.harness import Row
from benchmarks.training.problems import STEPS, burgers, regression


def _contender(library, function, **options):
    def start(problem):
        module = importlib.import_module(f"benchmarks.training.with_{library}")
        return getattr(module, function)(problem, **options)

    return start


def _row(name, target, problem, modes=("",)):
    ours, peers = {}, {}
    for mode in modes:
        by = f", by {mode}" if mode else ""
        ours[f"jit{by}"] = _contender("ccvnn", "plain", mode=mode)
        ours[f"Trainer{by}"] = _contender("ccvnn", "trainer", mode=mode)
        peers[f"PyTorch{by}"] = _contender("torch", "eager", mode=mode)
        peers[f"torch.compile{by}"] = _contender("torch", "compiled", mode=mode)
        peers[f"JAX{by}"] = _contender("jax", "stepped", mode=mode)
        peers[f"JAX scan{by}"] = _contender("jax", "scanned", mode=mode)
    return Row(name, target, problem, ours, peers, checked_units=STEPS, tolerance=1e-3)


def _mlp(kind, target, widths, activation, rows, dtype="float32"):
    name = f"{kind} MLP {'-'.join(map(str, widths))} {activation}, {rows:,} rows"
    name += ", float64" if dtype == "float64" else ""
    return _row(name, target, partial(regression, widths, activation, rows, dtype))


def _pinn(width, depth, points):
    name = f"Burgers PINN 2-[{width} x {depth}]-1, {points:,} points"
    return _row(name, 5, partial(burgers, width, depth, points), modes=("grad", "jvp"))


ROWS = [
    _mlp("Small", 2.5, (16, 64, 64, 1), "tanh", 64),
    _mlp("Small", 2.5, (13, 51, 77, 3), "tanh", 59),
    _mlp("Medium", 2, (2, 128, 128, 128, 1), "sin", 4096),
    _mlp("Medium", 2, (3, 111, 139, 97, 2), "sin", 3001),
    _mlp("Medium", 2, (8, 100, 100, 100, 4), "tanh", 512, "float64"),
    _mlp("Medium", 2, (7, 83, 121, 91, 5), "tanh", 601, "float64"),
    _pinn(20, 8, 10_000),
    _pinn(27, 5, 7_919),
]
