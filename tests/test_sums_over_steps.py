"""What a mapped loop returns only to be summed is added up as the loop runs."""

import numpy as np
import pytest

import ccvnn
from tests.checks import assert_same, check_derivatives

ROWS, STEPS = 300, 200
DATA = np.random.default_rng(0).standard_normal((STEPS, 2))


def trajectory(rate, drives, reverse=False):
    def step(state, drive):
        state = state * rate + drive
        return state, state

    return ccvnn.scan(step, np.zeros(2, drives.dtype), drives, reverse=reverse)


def by_python(rate, drives, reverse=False):
    states = [np.zeros(2, drives.dtype)]
    for drive in drives[:: -1 if reverse else 1]:
        states.append(states[-1] * rate + drive)
    return states[-1], np.array(states[1:])[:: -1 if reverse else 1]


LOSSES = {
    "squares": (lambda last, xs, rate: np.mean(xs**2), True),
    "against data": (lambda last, xs, rate: np.sum((xs - DATA) ** 2 * rate, 0) + last, True),
    "transposed": (lambda last, xs, rate: (xs.T * DATA[:, 0]).sum(1) / np.abs(xs).sum(), True),
    "a share": (lambda last, xs, rate: (xs[:, None] > DATA[:3]).mean((0, 2)), True),
    "integers": (lambda last, xs, rate: (xs > 1).sum(), False),
    "centred": (lambda last, xs, rate: np.sum((xs - xs.mean(0)) ** 2), False),
    "against the last": (lambda last, xs, rate: np.sum((xs - last) ** 2), False),
    "step by step": (lambda last, xs, rate: np.sum(xs @ xs.T) + xs.sum(), False),
    "kept too": (lambda last, xs, rate: xs / xs.sum(), False),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", "df")
@pytest.mark.parametrize("name", LOSSES)
def test_values_and_memory(name, dtype, reverse):
    (loss, is_summed), drives = LOSSES[name], DATA.astype(dtype) + 1
    rates = np.linspace(0.1, 0.9, ROWS, dtype=dtype)
    mapped = ccvnn.vmap(lambda rate: loss(*trajectory(rate, drives, reverse), rate))
    some = [loss(*by_python(rate, drives, reverse), rate) for rate in rates[::23]]
    assert_same(mapped(rates)[::23].astype(dtype), np.array(some, dtype))
    if is_summed:
        assert mapped.program(rates).arena_bytes < ROWS * STEPS * 2


def test_derivatives():
    def loss(rate):
        return np.sum((trajectory(rate, DATA[:40])[1] - DATA[40:80]) ** 2)

    check_derivatives(ccvnn.vmap(loss), np.linspace(0.1, 0.9, 40), order=1)


def _added(total, term):
    return total + term.astype(float)


def _by_scan(term):
    return lambda p, x: ccvnn.scan(lambda s, e: (_added(s, term(p, e, s)), None), 0.0, x)[0]


def _by_while(p, x):
    def step(state):
        return state[0] + 1, _added(state[1], p[0] * x[state[0]])

    return ccvnn.while_loop(lambda state: state[0] < len(x), step, (0, 0.0))[1]


def _by_two_scans(p, x):
    def row(total, xs):
        return total + _by_scan(lambda p, e, s: p[(s < 0).astype(int)] * e)(p, xs), None

    return ccvnn.scan(row, 0.0, x.reshape(-1, 4))[0]


READS = {
    "plain": _by_scan(lambda p, e, s: p[0] * e),
    "in a branch": _by_scan(lambda p, e, s: ccvnn.cond(s >= 0, lambda: p[0] * e, lambda: e)),
    "at an index": _by_scan(lambda p, e, s: p[(s < 0).astype(int)] * e),
    "in a product": _by_scan(lambda p, e, s: p @ np.where(np.arange(len(p)) > s, e, e)),
    "with no loop": lambda p, x: (p[:2][(x < 0).astype(int)] * x).astype(float).sum(),
    "in a while loop": _by_while,
    "in an inner loop": _by_two_scans,
}


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize(("dtype", "steps"), [("e", 8000), ("f", 100_000)])
@pytest.mark.parametrize("name", READS)
def test_a_narrow_parameters_gradient_is_summed_in_float64(name, dtype, steps, size):
    x = np.full(steps, 0.1, dtype)
    slope = ccvnn.grad(READS[name])(np.ones(size, dtype), x)[0]
    assert float(slope) == pytest.approx(x.sum(dtype=float), rel=float(np.finfo(dtype).eps))
