"""The element-wise commands, forward and backward, against NumPy and PyTorch.

There are too many cells for a process each, so one process times all of a library's.
"""

import itertools
from functools import lru_cache, partial

import numpy as np

from benchmarks.harness import Job, Row, Sweep, geometric_mean

SIZES = (100, 10_007, 1_000_000, 10_000_000)
LAYOUTS = ("contiguous", "sliced", "transposed", "broadcast")

# The number of inputs; then forward and backward, as one would write them by hand in `xp`.
COMMANDS = {
    "add": (2, lambda xp, a, b: a + b, lambda xp, g, a, b: (g + 0, g + 0)),
    "multiply": (2, lambda xp, a, b: a * b, lambda xp, g, a, b: (g * b, g * a)),
    "divide": (2, lambda xp, a, b: a / b, lambda xp, g, a, b: (d := g / b, -d * a / b)),
    "reciprocal": (1, lambda xp, x: xp.reciprocal(x), lambda xp, g, x: (-g / (x * x),)),
    "exp": (1, lambda xp, x: xp.exp(x), lambda xp, g, x: (g * xp.exp(x),)),
    "softplus": (1, lambda xp, x: _softplus(xp, x), lambda xp, g, x: (g * _sigmoid(xp, x),)),
    "power": (1, lambda xp, x: x**1.7, lambda xp, g, x: (g * 1.7 * x**0.7,)),
    "log": (1, lambda xp, x: xp.log(x), lambda xp, g, x: (g / x,)),
    "sqrt": (1, lambda xp, x: xp.sqrt(x), lambda xp, g, x: (g / (2 * xp.sqrt(x)),)),
    "sin": (1, lambda xp, x: xp.sin(x), lambda xp, g, x: (g * xp.cos(x),)),
    "cos": (1, lambda xp, x: xp.cos(x), lambda xp, g, x: (-g * xp.sin(x),)),
    "abs": (1, lambda xp, x: xp.abs(x), lambda xp, g, x: (g * xp.sign(x),)),
    "clip": (1, lambda xp, x: x.clip(1, 2), lambda xp, g, x: (g * ((x >= 1) & (x <= 2)),)),
}
SETTINGS = {"power": (1.7,), "clip": (1.0, 2.0)}


def _softplus(xp, x):
    return np.logaddexp(x, 0) if xp is np else xp.nn.functional.softplus(x)


def _sigmoid(xp, x):
    return 1 / (1 + np.exp(-x)) if xp is np else xp.sigmoid(x)


@lru_cache(1)
def _arrays(size, dtype, layout):
    rng = np.random.default_rng(0)
    columns = 10 if size == 100 else 97 if size < 1e5 else 1000
    shape = size // columns, columns
    if layout == "sliced":
        shape = shape[0], 2 * columns
    arrays = [rng.random(shape, dtype) * 2 + 0.5 for _ in range(3)]
    if layout == "broadcast":
        arrays[-1] = arrays[-1][0]
    return [{"sliced": x[..., ::2], "transposed": x.T}.get(layout, x) for x in arrays]


def _job(library, name, backward, arrays):
    return Job(library(name, *arrays[: 1 + COMMANDS[name][0]])[backward])


def _cells():
    for size, dtype, layout in itertools.product(SIZES, ("float32", "float64"), LAYOUTS):
        for (name, (count, _, _)), backward in itertools.product(COMMANDS.items(), (False, True)):
            if layout != "broadcast" or count == 2:
                ours, numpy, torch = (
                    partial(_job, each, name, backward)
                    for each in (_ours, partial(_peer, np), _torch)
                )
                cell = f"{name}{' backward' * backward}, {size:,} {dtype} {layout}"
                problem, peers = (
                    partial(_arrays, size, dtype, layout),
                    {"NumPy": numpy, "PyTorch": torch},
                )
                yield Row(cell, 0.9, problem, {"ops": ours}, peers, tolerance=1e-3)


def _ours(name, g, *xs):
    from ccvnn import ops

    command, args = getattr(ops, name), (*xs, *SETTINGS.get(name, ()))
    return partial(command, *args), partial(command.backward, g, *args)


def _peer(xp, name, g, *xs):
    _, forward, backward = COMMANDS[name]

    def gradients():
        pairs = zip(backward(xp, g, *xs), xs, strict=True)
        return [d if d.shape == x.shape else d.sum(0) for d, x in pairs]

    return partial(forward, xp, *xs), gradients


def _torch(name, *arrays):
    import torch

    return _peer(torch, name, *map(torch.from_numpy, arrays))


def _summary(cells):
    """Given {cell: {contender: seconds}}, yield (what, ratio, target)."""
    ratios = {c: min(t["NumPy"], t["PyTorch"]) / t["ops"] for c, t in cells.items()}
    large = {cell: ratio for cell, ratio in ratios.items() if " 100 " not in cell}
    small = {c: t["NumPy"] / t["ops"] for c, t in cells.items() if c not in large}
    yield "geometric mean from 10,000 elements up", geometric_mean(large.values()), 2
    for size in SIZES[1:]:
        chosen = {cell: ratio for cell, ratio in large.items() if f" {size:,} " in cell}
        yield f"geometric mean at {size:,}", geometric_mean(chosen.values()), None
    worst = min(large, key=large.get)
    behind = sum(ratio < 0.9 for ratio in large.values())
    yield f"worst of {len(large)} cells ({worst}); {behind} are below 0.9x", large[worst], 0.9
    worst = min(small, key=small.get)
    yield f"worst call on 100 elements against NumPy ({worst})", small[worst], 0.5


ROWS = [Sweep("Element-wise commands", list(_cells()), _summary)]
