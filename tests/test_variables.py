"""Variables are updated in place, all or nothing."""

import random

import numpy as np
import pytest

import ccvnn
from ccvnn.trace import Variable
from tests.checks import assert_same

pytestmark = pytest.mark.kernels

RULES = [
    lambda a, b, x: a + x,
    lambda a, b, x: b,
    lambda a, b, x: a.T + a,
    lambda a, b, x: np.sin(a * 1e6),
    lambda a, b, x: a - b[::-1],
    lambda a, b, x: a - a.mean(0),
    lambda a, b, x: a + np.tanh(x @ b),
    lambda a, b, x: a + x.T @ a / 100,
    lambda a, b, x: 0.9 * a + np.sin(b) * x,
    lambda a, b, x: np.concatenate([a[1:], b[:1]]),
]


@pytest.mark.parametrize("n", [3, 150])
@pytest.mark.parametrize("seed", range(25))
def test_every_rule_sees_the_old_values(seed, n, threads):
    pick = random.Random(seed)
    x, *old = np.random.default_rng(seed).standard_normal((4, n, n))
    variables = [Variable(value) for value in old]
    rules = [(pick.choice(RULES), pick.randrange(3)) for _ in variables]

    def new(values, x):
        return [rule(value, values[j], x) for value, (rule, j) in zip(values, rules, strict=True)]

    @ccvnn.jit
    def step(x):
        values = [variable.read() for variable in variables]
        for variable, value in zip(variables, new(values, x), strict=True):
            variable.write(value)
        return values[0] * 2

    aliased = seed % 3 == 0
    assert_same(step(variables[1].array.T if aliased else x), old[0] * 2)
    assert_same([variable.array for variable in variables], new(old, old[1].T if aliased else x))


@pytest.mark.parametrize("n", [3, 300_000])
def test_a_call_that_fails_changes_nothing(n, threads):
    variable = Variable(np.zeros(n))

    @ccvnn.jit
    def step(x, i):
        variable.write(variable.read() + 1)
        return np.sin(x - x.mean())[i]

    with pytest.raises(IndexError):
        step(np.ones(n), n)
    assert not variable.array.any()
    step(np.ones(n), -1)
    assert (variable.array == 1).all()


def test_an_update_needs_no_copy():
    variable = Variable(np.zeros(100_000))
    program = ccvnn.jit(lambda g: variable.write(variable.read() - 0.1 * g)).program(
        np.ones(100_000)
    )
    assert program.arena_bytes == 0
