"""Masks that are known to be all true are dropped, and the others still keep NaNs out."""

import random
from functools import partial

import numpy as np
import pytest

import ccvnn
from ccvnn import primitives as p
from ccvnn.compiler import masks
from ccvnn.graph import postorder
from tests.cases.table import assigned
from tests.checks import assert_same, check_derivatives
from tests.test_keeping import loops_of, stacked
from tests.test_random_nests import python_scan

rng = np.random.default_rng(0)


def masks_in(loop):
    return [x for x in postorder(loop.params.body.outputs) if x.dtype == bool]


def volatility(rates, returns, reverse=False):
    def day(variance, shock):
        return rates[0] + rates[1] * shock**2 + rates[2] * variance, shock**2 / variance

    return ccvnn.scan(day, rates[0], returns, reverse=reverse)[1].sum()


def string(speeds, pushes):
    def step(state, push):
        before, now = state
        after = 1.9 * now - 0.95 * before
        after[1:-1] += speeds[1:-1] * (now[2:] - 2 * now[1:-1] + now[:-2])
        after[1] += push
        return (now, after), after[-2]

    return np.sum(ccvnn.scan(step, (0 * speeds, 0 * speeds), pushes)[1] ** 2)


def rod(rates, heats):
    def step(u, heat):
        return assigned(u, np.s_[1:-1], rates[1:-1] * (u[2:] + u[:-2]) + heat), None

    return np.sum(ccvnn.scan(step, rates, heats)[0] ** 2)


@pytest.mark.parametrize(
    ("function", "lengths"),
    [
        (volatility, [2, 19_998]),
        (partial(volatility, reverse=True), [2, 19_998]),
        (string, [11, 19_989]),
        (rod, [20_000]),
    ],
)
def test_most_steps_run_without_masks(function, lengths):
    args = rng.uniform(0.1, 0.45, 12), rng.standard_normal(20_000)
    _, *backward = loops_of(ccvnn.grad(function), *args)
    assert [x.params.length for x in backward] == lengths
    assert not masks_in(backward[-1])
    check_derivatives(ccvnn.jit(lambda x: function(x, args[1])), args[0], order=1, step=1e-7)


def test_what_is_stacked_is_joined_in_order():
    args = rng.uniform(0.1, 0.45, 12), rng.standard_normal(20_000)
    assert len(loops_of(ccvnn.grad(string, (0, 1)), *args)) == 3
    check_derivatives(ccvnn.jit(string), *args, order=1, step=1e-7)


def test_a_nan_in_the_last_steps_stays_out():
    returns = rng.standard_normal(20_000)

    def total(rates, sizes):
        def day(variance, size):
            return rates[0] * size + rates[1] * variance + rates[2] * size * variance, variance

        return ccvnn.scan(day, 1.0, sizes)[1].sum()

    rates = rng.uniform(0.1, 0.3, 12)
    assert len(loops_of(ccvnn.grad(total), rates, returns)) == 3
    assert_same(
        ccvnn.grad(total)(rates, assigned(returns, -1, np.nan)), ccvnn.grad(total)(rates, returns)
    )


def test_a_mask_that_never_fills_is_computed_once():
    def total(rates, u):
        def step(u, _):
            u = u.copy()
            u[:-2] += rates[:-2] * u[1:-1]
            return u * rates, None

        return ccvnn.scan(step, u, length=5000)[0][:-1].sum()

    args = assigned(np.full(20, 0.618), -1, np.nan), rng.random(20) * 1e-3
    *_, backward = loops_of(ccvnn.grad(total, (0, 1)), *args)
    assert not any(x.inputs and x.op.form != "view" for x in masks_in(backward))
    for gradient in ccvnn.grad(total, (0, 1))(*args):
        assert np.isfinite(gradient).all()
        assert gradient[-1] == 0


def test_an_index_into_known_booleans_is_still_checked():
    def count(places):
        def step(seen, i):
            return assigned(seen, 0, True), seen[i]

        return ccvnn.scan(step, ccvnn.numpy.ones(3, bool), places)[1].sum()

    assert ccvnn.jit(count)(np.array([0, 2])) == 2
    with pytest.raises(IndexError, match="index 3"):
        ccvnn.jit(count)(np.array([0, 3]))


def test_only_costly_work_leaves_a_long_loop():
    def total(last, xs):
        return ccvnn.scan(lambda s, x: (s / 2 + x * x, last(s * x)), 1.0, xs)[1]

    xs = rng.random(5000)
    (cheap,), (costly,) = (loops_of(ccvnn.jit(partial(total, f)), xs) for f in (np.abs, np.log))
    assert [x.op for x in stacked(cheap)] == [p.absolute]
    assert [x.op for x in stacked(costly)] == [p.placeholder]


def random_stencil(seed, loop):
    """Return a loss that reads only some of the cells and the steps of a simulation."""
    pick = random.Random(seed)

    def windows():
        length = pick.randint(1, 10)
        return [np.s_[i : i + length] for i in pick.choices(range(11 - length), k=2)]

    statements = [(pick.randrange(4), *pick.choices([0, 1], k=2), *windows()) for _ in range(2)]
    last, heard = windows()

    def loss(rates, u, v, xs):
        def step(fields, x):
            fields = list(fields)
            for kind, i, j, to, source in statements:
                moved = np.sin(fields[j][source]) * rates[to] * x
                fields[i] = [
                    assigned(fields[i], to, moved),
                    assigned(fields[i], to, fields[i][to] + moved),
                    np.where(fields[j] > 0, np.sin(fields[j] * rates), fields[i]),
                    fields[j],
                ][kind]
            return tuple(fields), fields[0][heard] * x

        fields, ys = loop(step, (np.sin(u), np.sin(v)), np.sin(xs), reverse=seed % 2 == 1)
        return np.sum(ys[1:-2] ** 2) if seed % 3 else np.sum(fields[0][last] ** 2)

    return ccvnn.grad(loss, (0, 1, 2, 3))


@pytest.mark.parametrize("seed", range(12))
def test_a_split_loop_lets_through_the_same_nans_as_its_unrolled_steps(seed, monkeypatch):
    monkeypatch.setattr(masks, "SHORT_SHARE", 2)
    monkeypatch.setattr(masks, "_is_worth_splitting", lambda *_: True)
    ours, unrolled = (random_stencil(seed, loop) for loop in (ccvnn.scan, python_scan))
    clean = np.random.default_rng(seed).normal(size=(4, 10))
    for place in np.ndindex(clean.shape):
        args = assigned(clean, place, np.nan)
        np.testing.assert_allclose(ours(*args), unrolled(*args), rtol=1e-9, atol=1e-12)
