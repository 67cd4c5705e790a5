"""Random programs give NumPy's values however the compiler is made to tile them."""

import random

import numpy as np
import pytest

import ccvnn
from ccvnn.compiler import schedule
from ccvnn.compiler.program import Region
from ccvnn.cpu import tiling as cpu_tiling
from tests.checks import assert_same, check_derivatives

pytestmark = pytest.mark.kernels


def steps(pick):
    """Return functions of two values. Many fail on a given pair of shapes, and are passed over."""
    axis, start = pick.randrange(3), pick.randrange(2)
    return [
        lambda a, b: np.tanh(a),
        lambda a, b: np.sin(a) * b,
        lambda a, b: a + b,
        lambda a, b: a - b.T,
        lambda a, b: a / (2 + b * b),
        lambda a, b: np.where(b > 0.1234, a, -b),
        lambda a, b: a @ b / 4,
        lambda a, b: np.tanh(a @ b + b[0]),
        lambda a, b: a.T @ b / 8,
        lambda a, b: (a @ b.T + a @ a.T) / 8,
        lambda a, b: a.sum(axis) / 8,
        lambda a, b: b - a.mean(axis, keepdims=True),
        lambda a, b: a.max(axis),
        lambda a, b: a.T,
        lambda a, b: a.transpose(1, 0, 2),
        lambda a, b: a[:, None] * b[..., None],
        lambda a, b: a.reshape(-1, a.shape[-1]),
        lambda a, b: a.reshape(a.shape[0], -1),
        lambda a, b: a.reshape(b.shape),
        lambda a, b: a.reshape(-1, 2, a.shape[-1]),
        lambda a, b: a[(slice(None),) * axis + (slice(start, None, 2),)],
        lambda a, b: a[(slice(None),) * axis + (slice(None, None, -1),)],
        lambda a, b: a[..., 0],
        lambda a, b: np.take(a, [0, -1, 0], axis),
        lambda a, b: np.concatenate([a, b], axis),
        lambda a, b: np.broadcast_to(a, b.shape),
    ]


def random_program(seed, dtype):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    rows = pick.choice([1, 6, 37, 64, 131])
    width = pick.choice([rows, rows, 3, 20])
    shapes = [(rows, width), (rows, width), (width, width), (width,), (rows, 1), (rows, 2, width)]
    args = [rng.standard_normal(shape).astype(dtype, order=pick.choice("CCCF")) for shape in shapes]
    values, program = list(args), []
    while len(program) < 14:
        step = pick.choice(steps(pick))
        i, j = (
            pick.choice([len(values) - 1, pick.randrange(len(values))]),
            pick.randrange(len(values)),
        )
        a, b = values[i], values[j]
        if a.size * b.size < 1e6 or (a.ndim == b.ndim == 2):
            try:
                result = step(a, b)
            except (ValueError, IndexError):
                continue
            if 0 < result.size < 40_000 and 0 < result.ndim < 5:
                values.append(result)
                program.append((step, i, j))
    kept = [*pick.sample(range(len(values)), 3), len(values) - 1]

    def function(*args):
        values = list(args)
        for step, i, j in program:
            values.append(step(values[i], values[j]))
        return [values[k] for k in kept]

    return function, args


@pytest.fixture(params=["chosen", "random tiles", "random rows and tiles"])
def tiling(request, monkeypatch, threads):
    pick = random.Random(request.node.name)

    def random_region(group, *_):
        tile = min(group.rows, pick.choice([1, 2, 5, 16, 48]))
        parts = min(pick.choice([1, 2, 3, 5]), -(-group.rows // tile))
        return Region(group.rows, tile, parts, rows_in_lanes=pick.random() < 0.5)

    def random_rows(tasks, *_):
        for task in tasks:
            task.row = pick.choice([None, *task.divisible, *task.divisible[:1] * 3])

    if request.param != "chosen":
        monkeypatch.setattr(cpu_tiling, "plan_region", random_region)
    if request.param == "random rows and tiles":
        monkeypatch.setattr(schedule, "choose_rows", random_rows)


@pytest.mark.parametrize("batch", range(3))
def test_values(tiling, batch):
    for seed in range(25 * batch, 25 * batch + 25):
        function, args = random_program(seed, ["float64", "float32"][seed % 2])
        expected = function(*[x.astype(float) for x in args])
        for actual, each in zip(ccvnn.jit(function)(*args), expected, strict=True):
            # Values can cancel to nothing, so compare them on the scale of the inputs.
            assert_same(actual + 10, each.astype(actual.dtype) + 10, slack=20)


def test_derivatives(tiling):
    for seed in range(100, 112):
        function, args = random_program(seed, "float64")
        check_derivatives(function, *args, order=1, step=1e-7, tolerance=1e-4)
