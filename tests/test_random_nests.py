"""Random nests of control flow, against the same nests run by Python."""

import functools
import types

import numpy as np
import pytest

import ccvnn
from tests.checks import assert_same, check_derivatives


def python_while(keep_going, body, state):
    while keep_going(state):
        state = body(state)
    return state


def python_scan(body, state, xs, reverse=False):
    ys = []
    for x in xs[::-1] if reverse else xs:
        state, y = body(state, x)
        ys.append(y)
    return state, np.stack(ys[::-1] if reverse else ys)


PYTHON = types.SimpleNamespace(
    cond=lambda pred, a, b, *xs: a(*xs) if pred else b(*xs),
    switch=lambda i, branches, *xs: branches[i](*xs),
    while_loop=python_while,
    scan=python_scan,
    checkpoint=lambda f: f,
)

PLAIN = [
    lambda x, y, w: np.tanh(x @ w + y),
    lambda x, y, w: np.sin(x * y) + w[0],
    lambda x, y, w: x / (1 + np.sum(y * y)) + 0.3,
    lambda x, y, w: np.where(x > 0, np.sqrt(1 + x), y[..., ::-1]),
    lambda x, y, w: y,
]


def nest(rng, depth, flow):
    """Return a function of (x, y, w). Inner functions capture some of those from outer ones."""
    kind = rng.choice(["cond", "switch", "while", "scan", "chain", "checkpoint"]) if depth else ""
    if not kind:
        return PLAIN[rng.integers(len(PLAIN))]
    f, g, h = (nest(rng, rng.integers(depth) if i else depth - 1, flow) for i in range(3))
    reverse = bool(rng.integers(2))

    def function(x, y, w):
        first = x.ravel()[0]
        if kind == "cond":
            return flow.cond(first > 0.1, lambda x: f(x, y, w), lambda x: g(y, x, w), x)
        if kind == "switch":
            branches = [functools.partial(each, y=y, w=w) for each in (f, g, h)]
            return flow.switch(np.floor(first * 7 + 0.01).astype(int) % 3, branches, x)
        if kind == "while":

            def body(s):
                return {"t": s["t"] + 0.6 + np.cos(s["x"].sum()) ** 2, "x": f(s["x"], y, w)}

            last = flow.while_loop(
                lambda s: s["t"] < 1.1, body, {"t": np.sin(first * 9) * 1.5, "x": x}
            )
            return last["x"] * np.cos(last["t"])
        if kind == "scan":

            def step(state, row):
                return (state[1], f(state[0] + row, state[1], w)), np.cos(state[0])

            (a, b), ys = flow.scan(step, (x, y), w, reverse=reverse)
            return (a + b) / 2 + ys[1] * ys[2]
        return (flow.checkpoint(f) if kind == "checkpoint" else f)(g(x, y, w), x, w)

    return function


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_a_random_nest(seed):
    ours, python = (
        nest(np.random.default_rng(seed), 1 + seed % 3, each) for each in (ccvnn, PYTHON)
    )
    rng = np.random.default_rng(seed)
    (xs, ys), w = (
        rng.uniform(-0.9, 0.9, (2, 5, *[40] * (seed % 4 == 3), 3)),
        rng.uniform(-1, 1, (3, 3)),
    )
    with np.errstate(invalid="ignore"):
        expected = np.stack([python(x, y, w) for x, y in zip(xs, ys, strict=True)])
    compiled, batched = ccvnn.jit(ours), ccvnn.vmap(ours, (0, 0, None))
    assert_same(np.stack([compiled(x, y, w) for x, y in zip(xs, ys, strict=True)]), expected, 100)
    assert_same(batched(xs, ys, w), expected, 100)
    check_derivatives(compiled, xs[0], ys[0], w, order=2 if seed % 3 < 2 else 1, step=1e-7)
    check_derivatives(batched, xs, ys, w, order=2 if seed % 3 < 1 else 1, step=1e-7)
    gradient = ccvnn.grad(lambda *args: np.sum(ours(*args)), (0, 2))
    each = [gradient(x, y, w) for x, y in zip(xs, ys, strict=True)]
    stacked = [np.stack(column) for column in zip(*each, strict=True)]
    assert_same(ccvnn.vmap(gradient, (0, 0, None))(xs, ys, w), stacked, 1000)
