"""Each family is a grid of cells. All are in float32."""

import importlib
import itertools
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.formulas import formula_row, normal
from benchmarks.harness import Job, Row
from benchmarks.training.problems import adam_step, initial_state, objective, regression


class Family(NamedTuple):
    name: str
    down: list[str]
    across: list[str]
    cells: dict[tuple[int, int], Row]


def _family(name, cell, down: dict[str, Any], across: dict[str, Any]):
    """`cell` takes a name and a value from each axis, and returns a row or None."""
    cells = {
        (i, j): row
        for i, a in enumerate(down)
        for j, b in enumerate(across)
        if (row := cell(f"{name}: {a}, {b}", down[a], across[b]))
    }
    return Family(name, list(down), list(across), cells)


def _axis(label, *values):
    return {f"{label} {value:,}": {label: value} for value in values}


def _shapes(*shapes):
    return {" x ".join(f"{n:,}" for n in shape): shape for shape in shapes}


# An Adam step of an MLP with 8 inputs, `depth` hidden layers and one output.

MOST_MULTIPLY_ADDS = 7e10  # beyond these a peer needs over a second, or over 2 GB
MOST_BYTES = 2e9


def _trained_by(library, function, problem):
    module = importlib.import_module(f"benchmarks.training.with_{library}")
    return getattr(module, function)(problem, mode="")


def _jax_steps(steps, problem):
    import jax

    loss = partial(objective, jax.numpy, jax, "", problem.activation)
    step = jax.jit(partial(adam_step, jax.numpy, jax, loss), donate_argnums=0)
    state, batch = jax.tree.map(jax.numpy.array, (initial_state(problem), problem.batch))

    def run():
        nonlocal state
        for _ in range(steps):
            state, value = step(state, *batch)
        return value.block_until_ready()

    return Job(run, steps)


def _mlp(name, down, across):
    sizes = {"width": 32, "batch": 256, "depth": 2} | down | across
    width, batch, depth = sizes.values()
    widths = 8, *[width] * depth, 1
    weights = sum(m * n for m, n in itertools.pairwise(widths))
    memory = 16 * weights + 16 * batch * sum(widths)
    if 3 * weights * batch > MOST_MULTIPLY_ADDS or memory > MOST_BYTES:
        return None
    steps = 10 if (weights + 30 * sum(widths)) * (batch + 30) < 2e7 else 1  # JAX overlaps them
    ours = {"Trainer": partial(_trained_by, "ccvnn", "trainer")}
    peers = {"PyTorch": partial(_trained_by, "torch", "eager"), "JAX": partial(_jax_steps, steps)}
    problem = partial(regression, widths, "tanh", batch, "float32")
    return Row(name, 0.9, problem, ours, peers, checked_units=steps, tolerance=1e-2)


WIDTHS = _axis("width", 1, 3, 16, 61, 128, 509, 2048)
BATCHES = _axis("batch", 1, 7, 64, 1009, 10_000, 100_000)
DEPTHS = _axis("depth", 1, 4, 13, 50)

# Operands that are stored the other way round.

TRANSPOSED = {
    "a @ b": (lambda f, a, b: a @ b, "mk", "kn"),
    "a.T @ b": (lambda f, a, b: a.T @ b, "km", "kn"),
    "a @ b.T": (lambda f, a, b: a @ b.T, "mk", "nk"),
    "a.T @ b.T": (lambda f, a, b: a.T @ b.T, "km", "nk"),
    "a + b.T": (lambda f, a, b: a + b.T, "mk", "km"),
    "a.T.ravel() * 2": (lambda f, a: a.T.reshape(-1) * 2, "mk"),
}


def _transposed(name, form, sizes):
    lengths = dict(zip("mkn", sizes, strict=True))
    shapes = [[lengths[letter] for letter in letters] for letters in form[1:]]
    return formula_row(name, form[0], partial(normal, *shapes))


# einsum. Capitals are long axes and the others short.

EINSUMS = (
    *("Bij,Bjk->Bik", "Bij,Bj->Bi", "Bi,Bi->B", "Bi,ij,Bj->B", "Bi,Bj->Bij", "Bi,Bj,Bk->ijk"),
    *("Bii->B", "Bij,kj->Bki", "iBj,kBj->ik"),
)


def _einsum(name, how, sizes):
    shapes = [[sizes[x.islower()] for x in part] for part in how.split("->")[0].split(",")]
    return formula_row(name, lambda f, *xs: f.einsum(how, *xs), partial(normal, *shapes))


# Gathers and scatters: `count` look-ups in a table.

INDEXING = {
    "look up rows": (lambda f, x, i, v: f.take(x, i, 0), "rows", False),
    "look up rows, gradient": (lambda f, x, i, v: f.take(x, i, 0), "rows", True),
    "sum of looked-up rows": (lambda f, x, i, v: (f.take(x, i, 0) * v).sum(1), "rows", False),
    "add at rows": (lambda f, x, i, v: f.add_at(x, i, v), "rows", False),
    "assign to rows": (lambda f, x, i, v: f.put_at(x, i, v), "distinct", False),
    "pick columns": (lambda f, x, i, v: f.take(x, i, 1), "columns", False),
    "pick columns, gradient": (lambda f, x, i, v: f.take(x, i, 1), "columns", True),
    "take along rows": (lambda f, x, i, v: f.take_along_axis(x, i, 1), "each", False),
    "take along rows, gradient": (lambda f, x, i, v: f.take_along_axis(x, i, 1), "each", True),
}


def _indexing(name, form, sizes):
    (formula, kind, gradient), (rows, width, count) = form, sizes

    def problem():
        rng = np.random.default_rng(0)
        indices = {
            "rows": lambda: rng.integers(0, rows, count),
            "distinct": lambda: rng.permutation(rows)[:count],
            "columns": lambda: rng.integers(0, width, width // 2 + 1),
            "each": lambda: rng.integers(0, width, (rows, width // 8 + 1)),
        }[kind]()
        table, values = normal((rows, width), (len(indices), width))
        return table, indices, values

    return formula_row(name, formula, problem, gradient)


# Reductions and softmax, over each axis.


def _over(name, form, shape):
    function, axis, gradient = form

    def formula(f, x):
        return getattr(f, function)(x.reshape(-1) if axis is None else x, axis or 0)

    return formula_row(name, formula, lambda: [normal(shape)[0] + 1], gradient)


def _axes(functions, axes, gradients=(False,)):
    return {
        f"{function}, axis {axis}{', gradient' * gradient}": (function, axis, gradient)
        for function, gradient, axis in itertools.product(functions, gradients, axes)
    }


MATRICES = _shapes((101, 103), (1000, 1000), (300_007, 3), (3, 300_007), (20_011, 50))

# A normalisation between dense layers, and the gradients of all the parameters.


def _normalized(name, kind, sizes):
    batch, width = sizes

    def formula(f, params, x):
        for weight, scale, bias in (params[0:3], params[3:6]):
            x = f.tanh(getattr(f, kind)(x @ weight, scale, bias))
        return x @ params[6]

    def problem():
        shapes = 2 * [(width, width), width, width]
        *params, x = normal(*shapes, (width, 1), (batch, width))
        return [p / width**0.5 if p.ndim == 2 else p for p in params], x

    return formula_row(name, formula, problem, gradient=True)


# Values that go subnormal. JAX flushes them to zero, so each result is of a normal size.


def _fading(f, x, w):
    for _ in range(3):
        x = (x * 1e-14) @ w
    return x + 1


SUBNORMAL = {
    "products": (lambda f, x, w: x * 1e-20 * 1e-20 * x + x, False),
    "exp": (lambda f, x, w: f.exp(x - 95) + x, False),
    "tanh and sqrt": (lambda f, x, w: f.tanh(x * 1e-20 * 1e-20) + f.sqrt(x * x * 1e-37) + x, False),
    "matmuls": (_fading, False),
    "sharp softmax": (lambda f, x, w: f.softmax(x * 40, 1) @ w, False),
    "saturated sigmoid, gradient": (lambda f, x, w: f.sigmoid(x * 40) @ w, True),
}


def _subnormal(name, form, shape):
    return formula_row(name, form[0], partial(normal, shape, (shape[1], shape[1])), form[1])


FAMILIES = [
    _family("MLP step at depth 2", _mlp, WIDTHS, BATCHES),
    _family("MLP step at batch 256", _mlp, WIDTHS, DEPTHS),
    _family("MLP step at width 32", _mlp, BATCHES, DEPTHS),
    _family(
        "Transposed (m x k x n)",
        _transposed,
        TRANSPOSED,
        _shapes(
            (64, 64, 64),
            (257, 263, 251),
            (1024, 1024, 1024),
            (20_011, 31, 7),
            (9, 50_021, 13),
            (1, 2003, 1999),
        ),
    ),
    _family(
        "einsum (B x the others)",
        _einsum,
        {how: how for how in EINSUMS},
        _shapes((100_003, 3), (5003, 11), (256, 32), (23, 127)),
    ),
    _family(
        "Gather and scatter (table x look-ups)",
        _indexing,
        INDEXING,
        _shapes((100_003, 1, 200_000), (1009, 7, 50_000), (1000, 64, 4096), (30_011, 129, 2003)),
    ),
    _family(
        "Reductions",
        _over,
        _axes(("sum", "max", "mean", "var", "argmax", "cumsum"), (0, 1, None)),
        MATRICES,
    ),
    _family(
        "Reductions in three dimensions",
        _over,
        _axes(("sum", "max", "var", "argmax", "cumsum"), (1,)),
        _shapes((101, 103, 97), (10_007, 31, 3), (7, 5, 30_011)),
    ),
    _family("Softmax", _over, _axes(("softmax",), (0, 1), (False, True)), MATRICES),
    _family(
        "Norm in the middle, gradient (batch x width)",
        _normalized,
        {"batch norm": "batch_norm", "layer norm": "layer_norm"},
        _shapes((32, 16), (257, 61), (4096, 128), (50_021, 7), (128, 1024)),
    ),
    _family("Subnormal values", _subnormal, SUBNORMAL, _shapes((257, 61), (4096, 128))),
]
