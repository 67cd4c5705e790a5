"""Functions with weights, free axes and graphs within graphs, and the specs of their arguments."""

import numpy as np

import ccvnn
from ccvnn import Spec, nn
from ccvnn.trace.tree import flatten

ROWS = Spec((None, 3), "float64")
W = np.sin(np.arange(9.0)).reshape(3, 3)


@ccvnn.custom_vjp
def damped(x):
    return np.tanh(x @ W)


damped.defvjp(lambda x: (np.tanh(x @ W), x), lambda x, g: (0.5 * g @ W.T + x,))

CNN = nn.Sequential([nn.Conv1D(4, 3, 2, 1), nn.BatchNorm(), nn.MaxPool1D(2), nn.Flatten()])
CNN.build(np.ones((1, 8, 3)), rng=0)


def relaxed(row):
    """Iterate to a fixed point, in a number of steps that depends on the row."""

    def step(state):
        return ccvnn.cond(row.sum() > 0, np.tanh, damped, 0.2 * state[0] @ W + row), state[0]

    return ccvnn.while_loop(lambda s: np.abs(s[0] - s[1]).max() > 0.01, step, (row, row + 1), 99)[0]


def filtered(x):
    """Scan along the free axis, whose size the body uses."""

    def step(state, row):
        branches = [np.sin, ccvnn.checkpoint(lambda s: np.cos(s @ W)), lambda s: s / x.shape[0]]
        state = ccvnn.switch(row.argmax(), branches, state + row)
        return state, state * x.mean(0)

    return ccvnn.scan(step, np.zeros(3), x, reverse=True)


def squared(x):
    """Run each row until it is large, for as many steps at most as there are rows and 9 more."""
    grow = lambda row: ccvnn.while_loop(  # noqa: E731
        lambda r: r @ r < 9, lambda r: r * r + 1, row, x.shape[0] + 9
    )
    return ccvnn.vmap(grow)(x)


def slope(function):
    return ccvnn.grad(lambda x: sum(np.sum(y * y) for y in flatten(function(x))[0]))


PROGRAMS = {
    "rows": (ccvnn.vmap(relaxed), [ROWS]),
    "scan": (filtered, [ROWS]),
    "slope of a scan": (slope(filtered), [ROWS]),
    "slope of rows": (slope(squared), [ROWS]),
    "curvature of a loop": (
        slope(slope(lambda x: ccvnn.while_loop(lambda x: x @ x < 9, lambda x: x * x + 1, x))),
        [Spec((3,), "float64")],
    ),
    "custom": (lambda x: damped(x[1:]) - x[:-1] / x.shape[0], [ROWS]),
    "convolution": (
        lambda x: (CNN(x), ccvnn.grad(lambda x: np.sum(CNN(x) ** 2))(x)),
        [Spec((None, 8, 3), "float64")],
    ),
}
