"""Adam steps of MLPs, a physics-informed network, CNNs and a transformer."""

import importlib
from functools import partial

from benchmarks.harness import Row
from benchmarks.training.networks import image_cnn, signal_cnn, transformer, wide_mlp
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
        if mode != "jvp":  # that had not compiled after eight minutes
            peers[f"torch.compile{by}"] = _contender("torch", "compiled", mode=mode)
        peers[f"JAX{by}"] = _contender("jax", "plain", mode=mode, scan=False)
        peers[f"JAX scan{by}"] = _contender("jax", "plain", mode=mode, scan=True)
    return Row(name, target, problem, ours, peers, checked_units=STEPS, tolerance=1e-3)


def _mlp(kind, target, widths, activation, rows, dtype="float32"):
    name = f"{kind} MLP {'-'.join(map(str, widths))} {activation}, {rows:,} rows"
    name += ", float64" if dtype == "float64" else ""
    row = _row(name, target, partial(regression, widths, activation, rows, dtype))
    if kind == "Small":  # where the cost of a call shows, which JAX's scan avoids
        row.ours["scan"] = _contender("ccvnn", "scanned", mode="")
    return row


def _pinn(width, depth, points):
    name = f"Burgers PINN 2-[{width} x {depth}]-1, {points:,} points"
    return _row(name, 5, partial(burgers, width, depth, points), modes=("grad", "jvp"))


def _classifier(name, target, *problem):
    peers = {
        "PyTorch": _contender("torch", "classifier", compile=False),
        "torch.compile": _contender("torch", "classifier", compile=True),
        "JAX": _contender("jax", "classifier"),
    }
    ours = {"Trainer": _contender("ccvnn", "classifier")}
    return Row(name, target, partial(*problem), ours, peers, checked_units=STEPS, tolerance=2e-2)


ROWS = [
    _mlp("Small", 2.5, (16, 64, 64, 1), "tanh", 64),
    _mlp("Small", 2.5, (13, 51, 77, 3), "tanh", 59),
    _mlp("Medium", 2, (2, 128, 128, 128, 1), "sin", 4096),
    _mlp("Medium", 2, (3, 111, 139, 97, 2), "sin", 3001),
    _mlp("Medium", 2, (8, 100, 100, 100, 4), "tanh", 512, "float64"),
    _mlp("Medium", 2, (7, 83, 121, 91, 5), "tanh", 601, "float64"),
    _pinn(20, 8, 10_000),
    _pinn(27, 5, 7_919),
    _classifier("CNN 32-64 on 28 x 28, batch 128", 2, image_cnn, 28, 32, 64, 128),
    _classifier("CNN 24-40 on 31 x 31, batch 101", 2, image_cnn, 31, 24, 40, 101),
    _classifier("CNN of three Conv1D 25 on length 40, batch 100", 2, signal_cnn, 40, 25, 100),
    _classifier("CNN of three Conv1D 37 on length 53, batch 67", 2, signal_cnn, 53, 37, 67),
    _classifier("Transformer, width 64, length 64, batch 32", 2, transformer, 64, 64, 32),
    _classifier("Transformer, width 76, length 47, batch 29", 2, transformer, 76, 47, 29),
    _classifier("Matmul-bound 784-256-10, batch 128", 1.2, wide_mlp, (784, 256, 10), 128),
    _classifier("Matmul-bound 601-333-7, batch 149", 1.2, wide_mlp, (601, 333, 7), 149),
    _classifier(
        "Matmul-bound 6-512-512-512-2507, batch 1,024",
        1.2,
        wide_mlp,
        (6, 512, 512, 512, 2507),
        1024,
    ),
    _classifier("Matmul-bound 9-451-623-1999, batch 877", 1.2, wide_mlp, (9, 451, 623, 1999), 877),
]
